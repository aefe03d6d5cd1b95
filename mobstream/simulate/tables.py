"""Writing the simulator's files, with a bad path reported as the user's mistake."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mobstream.errors import UserError
from mobstream.events import Array

_ROWS_A_BLOCK = 65_536


@contextmanager
def writing(path: Path, mode: str = "w") -> Iterator[IO[str]]:
    """Open a text file, making its folder first."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def start_table(path: Path, header: Sequence[str]) -> None:
    """Replace a CSV file by its header."""
    with writing(path) as file:
        file.write(",".join(header) + "\n")


def append_rows(path: Path, *columns: Array) -> None:
    """Add columns of equal length to a CSV file."""
    with writing(path, "a") as file:
        writer = csv.writer(file, lineterminator="\n")
        for at in range(0, len(columns[0]), _ROWS_A_BLOCK):
            block = (column[at : at + _ROWS_A_BLOCK].tolist() for column in columns)
            writer.writerows(zip(*block, strict=True))
