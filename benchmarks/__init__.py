"""Benchmarks, each beside its peer. Without this file, a folder that trackintel installs hides them."""
