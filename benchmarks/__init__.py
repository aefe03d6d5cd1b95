"""Without this file, a folder of the same name that trackintel installs hides the benchmarks."""
