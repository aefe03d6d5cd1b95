"""Closing a window: from a journal range and the previous window to a committed folder."""
