"""The `alerts` analysis, from a window's scene to its alerts."""

from mobstream.closing.alerts.day import analyse
from mobstream.closing.alerts.sights import gather

__all__ = ["analyse", "gather"]
