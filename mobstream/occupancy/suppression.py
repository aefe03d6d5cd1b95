"""Tables as aggregate readers get them: on site topics, over HTTP, in metrics and in the status.

Every such reader must get the same figures, since two versions of a total would give away their
difference. So whole instants pass through here, before any filter.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.events import HOUR_MS, Array, run_starts
from mobstream.model.inventory import Inventory
from mobstream.model.tables import WHOLE_ROW, table_specs
from mobstream.occupancy.disclosure import Hierarchy, Place, enclosing_places
from mobstream.occupancy.places import AP, BUILDING, LEVELS, MAX_APS
from mobstream.occupancy.store import LiveOccupancy
from mobstream.occupancy.tables import OCCUPANCY
from mobstream.results.archive import Archive
from mobstream.results.query import milliseconds

_COUNTS = OCCUPANCY.small_counts
_MEANS = ("usual",)
"""Means of a count over an hour. They are rounded, or a sum would complete the shown minutes."""


class Suppression:
    """Applies `privacy.min_count` to the tables of one site. At 1, nothing is withheld."""

    def __init__(self, min_count: int, archive: Archive) -> None:
        self._min_count, self._journal = min_count, archive.journal
        self._live = archive.of(LiveOccupancy)

    def table(self, name: str, rows: pa.Table) -> pa.Table:
        """The rows that may be shown. Those of `occupancy` must be whole instants, in order."""
        if self._min_count == 1 or not len(rows):
            return rows
        if name == "occupancy":
            return self.occupancy(rows)
        for count, others in table_specs()[name].small_counts.items():
            small = pc.less(rows[count], self._min_count)
            if others == WHOLE_ROW:
                rows = rows.filter(pc.invert(small))
                continue
            for column in (count, *others):
                rows = _replaced(rows, column, pc.if_else(small, None, rows[column]))
        if name == "windows":
            # An AP that is not listed is named there only because someone came to it.
            rows = _replaced(rows, "unknown_aps", pa.nulls(len(rows)))
        return self._flows(rows) if name == "flows" else rows

    def occupancy(
        self, rows: pa.Table, wanted: Callable[[pa.Table], Array] | None = None
    ) -> pa.Table:
        """As `table`. `wanted` marks the rows to return, judging by time, level and place."""
        kept = wanted(rows) if wanted else np.ones(len(rows), bool)
        if self._min_count == 1 or not kept.any():
            return rows.filter(kept)
        grid = _Grid.of(rows)
        counts = {name: grid.spread(rows[name]) for name in (*_COUNTS, *_MEANS)}
        if not (layout := self._layout(grid.places, counts["devices"])):
            return self.occupancy(rows.filter(_is_building_or_site(rows)), wanted)
        place, instant = grid.place[kept], grid.instant[kept]
        rows = rows if kept.all() else rows.take(np.flatnonzero(kept))
        # An AP that is not listed has a row only because someone came to it.
        visible = ~layout.unlisted[place]
        for name, values in counts.items():
            # A mean holds for an hour, so most instants repeat the one before.
            fresh = np.ones(values.shape[1], bool)
            if name in _MEANS:
                fresh[1:] = np.diff(values.view(np.int32)).any(axis=0)
            shown = layout.hierarchy.shown(values.compress(fresh, axis=1), self._min_count)
            cell = place * fresh.sum() + (fresh.cumsum() - 1)[instant]
            figures = shown.counts.take(cell).round()
            withheld = np.isnan(figures)
            visible |= ~withheld & (name in _COUNTS)
            rows = _replaced(rows, name, pa.array(figures, mask=withheld))
            for column in _COUNTS.get(name, ()):
                allowed = shown.exact.take(cell) & ~withheld
                rows = _replaced(rows, column, pc.if_else(allowed, rows[column], None))
        return rows if visible.all() else rows.filter(visible)

    def building_hours(self, rows: pa.Table, occupancy: Iterable[pa.Table]) -> pa.Table:
        """As `table`, given the `occupancy` of the same window.

        An hour's devices less its shown peak are those who were elsewhere in the building, or came
        at another time. If they are few, they are left out.
        """
        rows, parts = self.table("building_hours", rows), list(occupancy)
        if self._min_count == 1 or not (len(rows) and parts):
            return rows
        shown = self.occupancy(pa.concat_tables(parts), _is_building_or_site)
        grid = _Grid.of(shown)
        counts = np.nan_to_num(grid.spread(shown["devices"]))
        counts[-1] -= counts[:-1].sum(axis=0)  # What is in no building.
        of_building = dict(
            zip([*(name for _, name in grid.places[:-1]), None], counts, strict=True)
        )
        ts = np.unique(milliseconds(shown["ts"]))
        hours = milliseconds(rows["ts"])
        spans = map(slice, ts.searchsorted(hours), ts.searchsorted(hours + HOUR_MS))
        peak = np.array(
            [
                of_building.get(name, counts[0] * 0)[span].max(initial=0)
                for name, span in zip(rows["building"].to_pylist(), spans, strict=True)
            ]
        )
        devices = rows["devices"].to_numpy()
        few_more = (peak >= self._min_count) & (devices > peak) & (devices < peak + self._min_count)
        return _replaced(rows, "devices", pa.array(np.where(few_more, peak, devices)))

    def _layout(self, places: tuple[Place, ...], devices: Array) -> "_Layout | None":
        """By the newest inventory that these counts can have been made with, if there is one.

        Without one, buildings and the site alone can still be laid out.
        """
        if places[0][0] >= BUILDING:
            return _layout_of(places, b"[]")
        nearest = None
        inventories = (record.body for record in self._journal.history("inventory"))
        for inventory in chain(inventories, [b"[]"]):
            layout = _layout_of(places, inventory)
            surplus = layout.hierarchy.surplus(devices)
            # Past the limit, some of a floor's APs have no row.
            full = len(places) > MAX_APS and places[MAX_APS - 1][0] == AP
            if layout.covers and not (surplus < 0 if full else surplus).any():
                if layout.complete or full:
                    return layout
                nearest = nearest or layout
        return nearest

    def _flows(self, rows: pa.Table) -> pa.Table:
        """A total that is still growing would time each arrival at a building that is withheld."""
        minute = self._live.newest() or 0
        unfinished = pc.greater(rows["ts"].cast(pa.int64()), minute - HOUR_MS)
        if not (minute and pc.any(unfinished).as_py()):
            return rows
        busy = [
            row["place"]
            for part in self._live.between(minute, minute + 1)
            for row in self.occupancy(part, _is_building_or_site).to_pylist()
            if row["devices"] and row["level"] == LEVELS[BUILDING]
        ]
        to_a_crowd = pc.is_in(rows["target"], pa.array(busy, pa.string()))
        return rows.filter(pc.or_(pc.invert(unfinished), to_a_crowd))


class _Grid(NamedTuple):
    """Rows of `occupancy` as cells of a matrix of places by instants."""

    places: tuple[Place, ...]
    place: Array
    instant: Array

    @classmethod
    def of(cls, rows: pa.Table) -> "_Grid":
        levels, names = (rows[name].combine_chunks() for name in ("level", "place"))
        words = names.dictionary.to_pylist()
        level_of = np.array([LEVELS.index(level) for level in levels.dictionary.to_pylist()])
        code = (level_of * len(words)).take(levels.indices.to_numpy()) + names.indices.to_numpy()
        used = np.zeros(len(LEVELS) * len(words), bool)
        used[code] = True
        places = [(n // len(words), words[n % len(words)]) for n in np.flatnonzero(used).tolist()]
        starts = np.flatnonzero(run_starts(milliseconds(rows["ts"])))
        instant = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
        return cls(tuple(places), (used.cumsum() - 1).take(code), instant)

    def spread(self, column: pa.ChunkedArray) -> Array:
        cells = np.full((len(self.places), self.instant[-1] + 1), np.nan, np.float32)
        cells[self.place, self.instant] = column.to_numpy()
        return cells


class _Layout(NamedTuple):
    hierarchy: Hierarchy
    unlisted: Array
    """Marks the APs that the inventory lacks."""
    covers: bool
    """Whether the inventory has all the other places."""
    complete: bool
    """Whether it has no more."""


@lru_cache(16)
def _layout_of(places: tuple[Place, ...], inventory: bytes) -> _Layout:
    enclosing = enclosing_places(Inventory.from_bytes(inventory).aps)
    unknown = np.array([place not in enclosing for place in places])
    unlisted = unknown & [level == AP for level, _ in places]
    covers = not (unknown & ~unlisted)[:-1].any()
    return _Layout(Hierarchy(places, enclosing), unlisted, covers, enclosing.keys() <= set(places))


def _is_building_or_site(rows: pa.Table) -> Array:
    levels = rows["level"].combine_chunks()
    outer = np.isin(levels.dictionary.to_pylist(), LEVELS[BUILDING:])
    return np.asarray(outer.take(levels.indices.to_numpy()))


def _replaced(rows: pa.Table, column: str, values: pa.Array) -> pa.Table:
    kind = rows.schema.field(column).type
    return rows.set_column(rows.column_names.index(column), column, values.cast(kind, safe=False))
