"""Sorting more events than fit in memory by time."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from mobstream.model.events import (
    DAY_MS,
    KINDS,
    MINUTE_MS,
    Array,
    EventRows,
    Events,
    by_time,
    concatenate,
    run_starts,
)

# These sizes are set by hand, to bound memory.
RUN_ROWS = 1 << 19  # Rows that are sorted at once.
SLICE_ROWS = 1 << 17  # About as many rows as `in_order` gives at once.
CROWDED_ROWS = 1 << 20
"""A minute with more rows is not merged, but given a run at a time."""
HELD_BYTES = 192 << 20
"""The first runs stay in memory, up to this much."""


@dataclass(frozen=True)
class Run:
    """Sorted rows. `minutes[i]` starts at row `rows[i]`."""

    kind: str
    stored: EventRows | tuple[int, int]
    """The rows themselves, or the descriptor of a spill file and their offset in it."""
    minutes: Array
    rows: Array


class Sorter:
    """Takes batches in any order. Rows with equal times keep their order."""

    def __init__(self, spill: IO[bytes], held_bytes: int = HELD_BYTES) -> None:
        self._spill, self._held_bytes = spill, held_bytes
        self._runs: list[Run] = []
        self._waiting: dict[str, list[EventRows]] = {kind: [] for kind in KINDS}
        self._waiting_rows = self._sorted_bytes = 0

    def add(self, events: Events) -> None:
        """Take events in any order. Once `RUN_ROWS` are waiting, they are written out."""
        for kind, rows in events.items():
            self._waiting[kind].append(rows)
            self._waiting_rows += len(rows)
        if self._waiting_rows >= RUN_ROWS:
            self._write_runs()

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back all that is added from now on."""
        runs, rows = len(self._runs), self._waiting_rows
        waiting = {kind: list(parts) for kind, parts in self._waiting.items()}

        def roll_back() -> None:
            del self._runs[runs:]
            self._waiting = {kind: list(parts) for kind, parts in waiting.items()}
            self._waiting_rows = rows

        return roll_back

    def runs(self) -> list[Run]:
        """All that has been added, sorted in pieces."""
        self._write_runs()
        self._spill.flush()
        return self._runs

    def extend(self, runs: list[Run]) -> None:
        """Add another sorter's runs, after all that is here."""
        self.runs().extend(runs)

    def in_order(self) -> Iterator[Events]:
        """Consecutive stretches of time, each sorted and within one UTC day.

        Only the stretches of one crowded minute overlap.
        """
        if not self.runs():
            return
        minutes, which = np.unique(
            np.concatenate([run.minutes for run in self._runs]), return_inverse=True
        )
        sizes = np.bincount(which, np.concatenate([np.diff(run.rows) for run in self._runs]))
        firsts = run_starts(minutes * MINUTE_MS // DAY_MS, (sizes.cumsum() - sizes) // SLICE_ROWS)
        firsts |= sizes > CROWDED_ROWS
        cuts = np.append(minutes[firsts], minutes[-1] + 1)
        edges = np.array([run.rows[run.minutes.searchsorted(cuts)] for run in self._runs])
        crowded = sizes[firsts] > CROWDED_ROWS
        for begins, stops, apart in zip(edges.T, edges.T[1:], crowded, strict=False):
            runs = np.flatnonzero(stops > begins)
            for together in runs[:, None] if apart else [runs]:
                yield self._merged(together, begins, stops)

    def _merged(self, runs: Array, begins: Array, stops: Array) -> Events:
        parts: dict[str, list[EventRows]] = {}
        for index in runs:
            run = self._runs[index]
            parts.setdefault(run.kind, []).append(self._read(run, begins[index], stops[index]))
        return {kind: _sorted(parts[kind]) for kind in KINDS if kind in parts}

    def _write_runs(self) -> None:
        for kind, parts in self._waiting.items():
            if parts:
                rows = _sorted(parts)
                minutes = rows["ts"] // MINUTE_MS
                firsts = np.flatnonzero(run_starts(minutes))
                index = np.append(firsts, len(rows))
                self._sorted_bytes += rows.nbytes
                stored = rows if self._sorted_bytes <= self._held_bytes else self._spilled(rows)
                self._runs.append(Run(kind, stored, minutes[firsts], index))
                parts.clear()
        self._waiting_rows = 0

    def _spilled(self, rows: EventRows) -> tuple[int, int]:
        offset = self._spill.tell()
        self._spill.write(rows.view("u1").data)
        return self._spill.fileno(), offset

    def _read(self, run: Run, begin: int, stop: int) -> EventRows:
        if isinstance(run.stored, np.ndarray):
            return run.stored[begin:stop]
        dtype, (descriptor, offset) = KINDS[run.kind], run.stored
        size, offset = (stop - begin) * dtype.itemsize, offset + begin * dtype.itemsize
        return np.frombuffer(os.pread(descriptor, size, offset), dtype)


def _sorted(parts: list[EventRows]) -> EventRows:
    return by_time(concatenate(parts, parts[0].dtype) if len(parts) > 1 else parts[0])
