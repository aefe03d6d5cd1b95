"""The errors that a user can mend."""


class UserError(Exception):
    """A mistake in the input or the set-up. The message is one line and names the cause."""
