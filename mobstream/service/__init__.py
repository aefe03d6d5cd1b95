"""A running site: its intake, its closing worker and its outbox."""
