"""One simulated day: its events, and the truth behind them."""

import datetime as dt
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from mobstream.errors import UserError
from mobstream.events import Array
from mobstream.simulate.rendering import Renderer

_EVENTS_A_BLOCK = 16_384


@dataclass(frozen=True, eq=False)
class Day:
    """The local day from `start_s`, inclusive, to `end_s`, exclusive, in epoch seconds.

    Arrays name devices, APs and buildings by their index in `Simulation.device_names`,
    `.ap_names` and `.building_names`. `assoc`, `scans` and `fixes` hold each distinct event once,
    in time order, and `repeats` holds, for each of the three, the rows that are sent twice.
    """

    date: dt.date
    start_s: int
    end_s: int
    stays: Array
    """`movement.STAY` rows, by device and time."""
    membership: Array
    """A `population.MEMBERSHIP` row for each device."""
    movers: Array
    """The devices for which this day is the first in a new group."""
    assoc: Array
    scans: Array
    fixes: Array
    repeats: tuple[Array, ...]
    renderer: Renderer = field(repr=False)

    @property
    def groups(self) -> Array:
        """The group of each device."""
        return self.membership["group"]

    @property
    def distinct_count(self) -> int:
        """The number of events, not counting repeats."""
        return len(self.assoc) + len(self.scans) + len(self.fixes)

    @property
    def event_count(self) -> int:
        """The number of lines that `json_lines` gives, repeats included."""
        return self.distinct_count + sum(map(len, self.repeats))

    def json_lines(self, batch: int) -> Iterator[bytes]:
        """Chunks of `batch` lines in time order. The last may be shorter, but is never empty."""
        if batch < 1:
            raise UserError(f"batch must be 1 or more, not {batch}")
        return self._chunks(batch)

    def _chunks(self, batch: int) -> Iterator[bytes]:
        pending: list[bytes] = []
        for lines in self._blocks():
            pending += lines
            whole = len(pending) - len(pending) % batch
            for at in range(0, whole, batch):
                yield b"".join(pending[at : at + batch])
            del pending[:whole]
        if pending:
            yield b"".join(pending)

    def _blocks(self) -> Iterator[list[bytes]]:
        """The lines of one stretch of time after another, so the day is never all text at once."""
        kinds = (self.assoc, self.scans, self.fixes)
        renderers = (self.renderer.assoc, self.renderer.scans, self.renderer.fixes)
        blocks = 1 + self.distinct_count // _EVENTS_A_BLOCK
        edges_s = np.linspace(self.start_s, self.end_s, blocks + 1).astype(np.int64).tolist()
        for start_s, end_s in pairwise(edges_s):
            lines: list[bytes] = []
            times = []
            for rows, repeats, render in zip(kinds, self.repeats, renderers, strict=True):
                # `searchsorted` would first copy the whole column out of the records.
                low, high = bisect_left(rows["ts"], start_s), bisect_left(rows["ts"], end_s)
                again = repeats[slice(*np.searchsorted(repeats, [low, high]))]
                sent = rows.take(np.sort(np.concatenate([np.arange(low, high), again])))
                lines += render(sent)
                times.append(sent["ts"])
            order = np.argsort(np.concatenate(times), kind="stable")
            yield np.array(lines, object)[order].tolist()
