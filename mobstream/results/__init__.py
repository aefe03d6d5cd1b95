"""Results at rest and on their way out: store, outbox and export."""
