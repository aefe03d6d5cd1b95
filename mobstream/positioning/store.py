"""The `positions` table: a Parquet file for each UTC day, plus the batches not yet folded in."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.errors import DamagedFile
from mobstream.files import replacing
from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import Journal
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, SECOND_MS, Array, involving, run_starts, select
from mobstream.model.ids import pseudonym
from mobstream.positioning.queue import SOURCES, OutOfOrder, PositionQueue, Positions
from mobstream.results import parquet
from mobstream.results.archive import Archive, FeatureStore
from mobstream.results.erasure import erase_from_folder
from mobstream.results.query import RowFilter, milliseconds
from mobstream.results.store import StoredWindow
from mobstream.results.tables import SCHEMAS, named, table, text

_EPOCH = date(1970, 1, 1)
_TIME_BITS = 42  # Enough for epoch milliseconds until the year 2109.


def positions_table(rows: Positions, journal: Journal) -> pa.Table:
    """`POSITION` rows with their names."""
    return table(
        "positions",
        **{name: rows[name] for name in ("ts", "x", "y", "lat", "lon", "error_m")},
        **{name: named(rows[name], journal, lambda _: None) for name in ("floor", "building")},
        device=named(rows["device"], journal, pseudonym),
        source=text(rows["source"], list(SOURCES)),
    )


def within(rows: pa.Table, start: int, end: int) -> pa.Table:
    """Of rows that are in order of `ts`, those from `start` to before `end`."""
    first, stop = milliseconds(rows["ts"]).searchsorted([start, end])
    return rows.slice(first, stop - first)


def _key(device: Array, source: Array, ts: Array) -> Array:
    """Sorts by device, source and time. It is negative for the device -1."""
    return np.asarray((device.astype(np.int64) * len(SOURCES) + source) << _TIME_BITS | ts)


class PositionStore(FeatureStore):
    """The `positions` table. Days are UTC days, counted from 1970."""

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        self._folder, self._journal = archive.data.positions, archive.journal
        self._queue = archive.of(PositionQueue)

    def days(self) -> dict[int, int]:
        """The days that have positions, in order, with when the last of each arrived."""
        in_files = {}
        for file in self._folder.glob("????-??-??.parquet"):
            with suppress(FileNotFoundError):
                day = (date.fromisoformat(file.stem) - _EPOCH).days
                in_files[day] = int(file.stat().st_mtime * SECOND_MS)
        noted = dict(self._db.query("SELECT day, arrived FROM position_days"))
        return dict(sorted((in_files | noted).items()))

    def drop(self, day: int) -> None:
        """Delete a day's positions."""
        self._queue.drop(self._queue.of_day(day).batches)
        self.file(day).unlink(missing_ok=True)
        self._db.change("DELETE FROM position_days WHERE day = ?", (day,))

    def fold(self, before: int) -> None:
        """Move the batches of the days that end by the time `before` into their files."""
        for day in self._queue.days():
            if (day + 1) * DAY_MS <= before:
                queued = self._queue.of_day(day, settled=True)
                if queued.batches:
                    with replacing(self.file(day)) as draft:
                        parquet.write(draft, "positions", [self._merged(day, *queued[1:])])
                    self._queue.drop(queued.batches)

    def forget(self, devices: list[int], labels: list[str]) -> Counter[str]:
        queued = Counter(positions=sum(map(self._queue.erase, devices)))
        return queued + erase_from_folder(self._folder, "positions", labels)

    def expire(
        self, events: Cutoff, results: Cutoff, old: list[StoredWindow], kept: list[StoredWindow]
    ) -> None:
        for day, arrived in self.days().items():
            if results.passed(arrived):
                self.drop(day)
        for name in ("sent_scans", "memories"):
            self._db.change(f"DELETE FROM {name} WHERE {events.sql()}")

    def not_stored(self, out_of_order: OutOfOrder) -> Positions:
        """The rows that are not repeats."""
        rows, slack_ms = out_of_order
        earliest = int((rows["ts"] - slack_ms).min())
        parts = []
        for day in range(earliest // DAY_MS, int(rows["ts"].max()) // DAY_MS + 1):
            recent = self._queue.since(day, earliest)
            parts.append(
                positions_table(select(recent, involving(recent, rows["device"])), self._journal)
            )
            # A repeat that slips through is merged away when the day's file is next written.
            with suppress(FileNotFoundError, DamagedFile):
                parts += parquet.read(self.file(day), "positions", ["ts", "device", "source"])
        asked = positions_table(rows, self._journal)["device"].chunk(0)
        stored = [np.array([-1])]
        for part in filter(len, parts):
            device, source = (part[name].chunk(0) for name in ("device", "source"))
            number = (
                pc.index_in(device.dictionary, asked.dictionary).fill_null(-1).take(device.indices)
            )
            kind = pc.index_in(source.dictionary, pa.array(SOURCES)).take(source.indices)
            ts = milliseconds(part["ts"])
            stored.append(_key(number.to_numpy(), kind.to_numpy(), ts))
        known = np.sort(np.concatenate(stored))
        wanted = _key(asked.indices.to_numpy(), rows["source"], rows["ts"])
        before = known[known.searchsorted(wanted, "right") - 1]
        return select(rows, (before < 0) | (wanted - before > slack_ms))

    def chunks(self, wanted: RowFilter, calendar: Calendar, at: int) -> Iterator[parquet.LazyChunk]:
        """Whole days. For one device, the rows of others may be left out."""
        start, device = max(wanted.span.start, at), wanted.device and wanted.device.id
        for day in self.days():
            if start // DAY_MS <= day <= (wanted.span.end - 1) // DAY_MS:
                # Batches are read before their file, so a fold in between hides no row.
                queued = list(self._queue.of_day(day)[1:])
                if not any(map(len, queued)) and self.file(day).exists():
                    yield from parquet.chunks(self.file(day), "positions", day * DAY_MS)
                    continue
                if isinstance(device, int):
                    queued = [select(rows, rows["device"] == device) for rows in queued]
                yield parquet.LazyChunk.of(day * DAY_MS, self._merged(day, *queued))

    def recent(self, start: int, end: int) -> pa.Table:
        """A short span, without the cost of its whole day. A position may be there twice."""
        parts = [SCHEMAS["positions"].empty_table()]
        for day in range(start // DAY_MS, (end - 1) // DAY_MS + 1):
            rows = self._queue.since(day, start)
            if self.file(day).exists():
                stored = parquet.read(self.file(day), "positions")
                parts += [within(part, start, end) for part in stored]
            if len(rows := select(rows, (rows["ts"] >= start) & (rows["ts"] < end))):
                parts.append(positions_table(rows, self._journal))
        return pa.concat_tables(parts)

    def file(self, day: int) -> Path:
        return self._folder / f"{_EPOCH + timedelta(day)}.parquet"

    def _merged(self, day: int, older: Positions, newer: Positions) -> pa.Table:
        """One row for each time, device and source, in that order. The latest to arrive wins."""
        parts = [positions_table(older, self._journal)] if len(older) else []
        parts += parquet.read(self.file(day), "positions") if self.file(day).exists() else []
        parts += [positions_table(newer, self._journal)] if len(newer) else []
        whole = pa.concat_tables(parts or [SCHEMAS["positions"].empty_table()]).combine_chunks()
        if not (len(older) or len(newer)):
            return whole
        keys = [milliseconds(whole["ts"])]
        for name in ("device", "source"):
            column = whole[name].chunk(0)
            keys.append(
                pc.rank(column.dictionary, tiebreaker="dense").take(column.indices).to_numpy()
            )
        order = np.lexsort(keys[::-1])
        order = order[np.roll(run_starts(*(key[order] for key in keys)), -1)]
        # A coarse position gives way to one from a survey, which a rebuild may have added.
        coarse, surveyed = (_from_source(whole, name)[order] for name in ("ap", "scan"))
        instant = run_starts(keys[0][order], keys[1][order]).cumsum()
        return whole.take(order[~(coarse & np.isin(instant, instant[surveyed]))])


def _from_source(rows: pa.Table, source: str) -> Array:
    cells = rows["source"].chunk(0)
    return np.asarray(pc.equal(cells.dictionary, source).take(cells.indices))
