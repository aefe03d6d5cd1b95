"""Forwarding utilities for delay-tolerant networks, and a simulator to judge them by."""
