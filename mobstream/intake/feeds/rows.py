"""For feeds that remember sessions in kernels: names as numbers, and rows that are forgotten."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from mobstream.intake.columns import ColumnBatch, Words
from mobstream.kernels import inner
from mobstream.model.events import Array

# Both are set by hand.
BATCH_EVENTS = 1 << 16  # Validation looks up each name once a batch, so large ones cost less.
FEW_EVENTS = 256  # Fewer are given as records, which are checked along with other messages'.
EVENTS: list[Any] = ["join", "leave", "seen", "concurrent"]
JOIN, LEAVE, SEEN, CONCURRENT = range(4)
TIMED_OUT = [None, True]

Row: TypeAlias = Any


class Names(dict[str, int]):
    """Gives each name its place in `texts`. That of no name is 0.

    >>> names = Names()
    >>> names["wren"], names[""], names["wren"], names.texts
    (1, 0, 1, ['', 'wren'])
    """

    def __init__(self, texts: Iterable[str] = ("",)) -> None:
        self.texts: list[Any] = list(texts)
        super().__init__((text, number) for number, text in enumerate(self.texts))

    def __missing__(self, text: str) -> int:
        self.texts.append(text)
        return self.setdefault(text, len(self))


def row_type(**fields_of: str) -> np.dtype[Any]:
    """From the names of the fields of each type, as in `f8="start end"`."""
    fields = [(name, kind) for kind, names in fields_of.items() for name in names.split()]
    return np.dtype(fields, align=True)


def with_room(rows: Array, size: int) -> Array:
    """The rows, and then zeros."""
    larger = np.zeros(size, rows.dtype)
    larger[: len(rows)].view(np.uint8)[:] = rows.view(np.uint8)
    return larger


def association_columns(events: Array, words: Mapping[str, list[Any]]) -> ColumnBatch:
    """A copy of rows whose fields are those of an `Assoc`. Some are places in their `words`."""
    words = {"event": EVENTS, "timed_out": TIMED_OUT, **words}
    columns: dict[str, Array | Words] = {
        key: Words(words[key], events[key].astype(np.intp)) if key in words else events[key].copy()
        for key in events.dtype.names or ()
    }
    return ColumnBatch("assoc", len(events), columns)


def new_ages(tables: int, size: int) -> Array:
    """For tables that forget as `Recent(size)` does, and whose rows have a `generation`.

    A row is held if it was used in this generation or the one before. A row of zeros is not.
    """
    return np.array([(2, 0, size // 2)] * tables, row_type(i8="generation young half"))


@inner
def use(age: Row, row: Row) -> None:
    """Hold a row that has been written."""
    if age["young"] >= age["half"]:
        age["generation"], age["young"] = age["generation"] + 1, 0
    if row["generation"] != age["generation"]:
        row["generation"] = age["generation"]
        age["young"] += 1


@inner
def recall(age: Row, row: Row) -> bool:
    """Whether the row is still held, in which case it counts as used."""
    if row["generation"] == age["generation"] - 1:
        use(age, row)
    return row["generation"] == age["generation"]  # type: ignore[no-any-return]
