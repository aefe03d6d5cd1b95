"""The log lines of access points and their controllers."""
