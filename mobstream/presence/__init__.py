"""Who was where, and with whom: windows, stays and the contact graph."""
