"""From a window's events to stays, and from stays and positions to the contact graph."""
