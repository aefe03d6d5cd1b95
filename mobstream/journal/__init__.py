"""The record of all accepted events and changes of set-up, which determines every result."""
