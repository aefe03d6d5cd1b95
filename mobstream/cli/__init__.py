"""The command line. A command imports its heavy libraries only when it runs."""
