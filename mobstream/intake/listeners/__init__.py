"""The ways in for live events. Each hands bytes to the writer, and learns when they are on disk."""
