"""Every setting, and the places that settings come from."""
