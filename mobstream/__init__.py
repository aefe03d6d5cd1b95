"""Contact graphs, mobility, importance and positions from live Wi-Fi and GPS events."""

__version__ = "0.1.0"
