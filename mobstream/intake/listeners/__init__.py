"""The ways in for live events. Each hands bytes to the funnel, and learns when they are on disk."""
