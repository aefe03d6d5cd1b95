"""From bytes to journal: decode, validate, pseudonymise, commit."""
