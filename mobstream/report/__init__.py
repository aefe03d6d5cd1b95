"""The analyses as charts, and as one self-contained page."""
