"""The nouns that every other part shares: events, ids, the calendar, the inventory and alerts."""
