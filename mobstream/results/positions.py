"""The `positions` table: a Parquet file for each UTC day, plus the batches not yet folded in."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.events import DAY_MS, Array, run_starts
from mobstream.files import replacing
from mobstream.journal import Journal
from mobstream.names import pseudonym
from mobstream.results import parquet
from mobstream.results.progress import SOURCES, Progress
from mobstream.results.tables import SCHEMAS, table, text

_EPOCH = date(1970, 1, 1)


def named(ids: Array, journal: Journal, unnamed: Callable[[int], str | None]) -> pa.Array:
    """Ids as a text column."""
    values, codes = np.unique(ids, return_inverse=True)
    names = journal.names(values.tolist())
    return text(codes, [names.get(value) or unnamed(value) for value in values.tolist()])


def positions_table(rows: Array, journal: Journal) -> pa.Table:
    """`POSITION` rows with their names."""
    return table(
        "positions",
        **{name: rows[name] for name in ("ts", "x", "y", "lat", "lon", "error_m")},
        **{name: named(rows[name], journal, lambda _: None) for name in ("floor", "building")},
        device=named(rows["device"], journal, pseudonym),
        source=text(rows["source"], list(SOURCES)),
    )


class Positions:
    def __init__(self, folder: Path, progress: Progress, journal: Journal) -> None:
        self._folder, self._progress, self._journal = folder, progress, journal

    def fold(self, before: int) -> None:
        """Move the batches of the days that end by `before` into their files."""
        for day in self._progress.position_days():
            if (day + 1) * DAY_MS <= before:
                batches, rows = self._progress.positions_of(day, settled=True)
                if batches:
                    with replacing(self.file(day)) as draft:
                        parquet.write(draft, "positions", [self._merged(day, rows)])
                    self._progress.drop_positions(batches)

    def between(self, start: int, end: int) -> Iterator[pa.Table]:
        # Batches are read before their file, so a fold in between repeats rows and hides none.
        for day in self._progress.all_position_days():
            if start // DAY_MS <= day <= (end - 1) // DAY_MS:
                whole = self._merged(day, self._progress.positions_of(day)[1])
                first, stop = whole["ts"].cast(pa.int64()).to_numpy().searchsorted([start, end])
                for offset in range(first, stop, parquet.BATCH_ROWS):
                    yield whole.slice(offset, min(parquet.BATCH_ROWS, stop - offset))

    def file(self, day: int) -> Path:
        return self._folder / f"{_EPOCH + timedelta(day)}.parquet"

    def _merged(self, day: int, rows: Array) -> pa.Table:
        """One row for each time, device and source, in that order. The latest to arrive wins."""
        parts = list(parquet.read(self.file(day), "positions")) if self.file(day).exists() else []
        if len(rows):
            parts.append(positions_table(rows, self._journal))
        whole = pa.concat_tables(parts or [SCHEMAS["positions"].empty_table()]).combine_chunks()
        if not len(rows):
            return whole
        keys = [whole["ts"].cast(pa.int64()).to_numpy()]
        for name in ("device", "source"):
            column = whole[name].chunk(0)
            keys.append(
                pc.rank(column.dictionary, tiebreaker="dense").take(column.indices).to_numpy()
            )
        order = np.lexsort(keys[::-1])
        return whole.take(order[np.roll(run_starts(*(key[order] for key in keys)), -1)])
