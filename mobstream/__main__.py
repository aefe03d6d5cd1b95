"""`python -m mobstream`."""

from mobstream.cli.main import main

if __name__ == "__main__":
    main()
