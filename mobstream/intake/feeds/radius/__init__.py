"""RADIUS accounting, as FreeRADIUS writes it."""
