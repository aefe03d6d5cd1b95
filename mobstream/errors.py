"""The errors that a user can mend."""

from pathlib import Path


class UserError(Exception):
    """A mistake in the input or the set-up. The message is one line and names the cause."""


class DamagedFile(UserError):
    """A file of the data directory cannot be read as what it should be."""

    def __init__(self, path: Path, remedy: str = "`run` or `rebuild` will repair it") -> None:
        super().__init__(f"{path} is damaged; {remedy}")
        self.path = path
