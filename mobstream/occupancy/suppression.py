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

from mobstream.journal.config import ConfigSnapshot
from mobstream.model.events import HOUR_MS, Array, run_starts
from mobstream.model.inventory import Inventory
from mobstream.model.tables import WHOLE_ROW, table_specs
from mobstream.occupancy import utilisation
from mobstream.occupancy.disclosure import Hierarchy, Place, crossed_floors, enclosing_places
from mobstream.occupancy.places import AP, BUILDING, LEVELS, MAX_APS
from mobstream.occupancy.store import LiveOccupancy
from mobstream.occupancy.tables import OCCUPANCY, final_instants
from mobstream.results.archive import Archive
from mobstream.results.query import milliseconds
from mobstream.results.tables import table

_COUNTS = OCCUPANCY.small_counts
_MEANS = ("usual", "usual_people")
"""They are rounded, or a sum would complete the shown counts."""
_NESTED = ("occupancy", "forecast")


def shown_group_size(devices: Array, min_count: int) -> Array:
    """Rounded down. The exact size of a group that keeps to one place would complete its count."""
    return np.asarray(devices // min_count * min_count)


class Suppression:
    """Applies `privacy.min_count` to the tables of one site. At 1, nothing is withheld."""

    def __init__(self, min_count: int, archive: Archive) -> None:
        self._min_count, self._journal = min_count, archive.journal
        self._live, self._store = archive.of(LiveOccupancy), archive.store

    def table(self, name: str, rows: pa.Table) -> pa.Table:
        """The rows that may be shown. Those of nested places must be whole instants, in order."""
        if self._min_count == 1 or not len(rows):
            return rows
        if name in _NESTED:
            return self.occupancy(rows)
        if name == "utilisation":
            rows = self._utilisation(rows)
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
        if name == "group_places":
            sizes = shown_group_size(rows["devices"].to_numpy(), self._min_count)
            rows = _replaced(rows, "devices", pa.array(sizes))
        if name == "aps":
            rows = self._aps(rows)
        return self._flows(rows) if name == "flows" else rows

    def occupancy(
        self, rows: pa.Table, wanted: Callable[[pa.Table], Array] | None = None
    ) -> pa.Table:
        """As `table`. `wanted` marks the rows to return, judging by time, level and place."""
        kept = wanted(rows) if wanted else np.ones(len(rows), bool)
        if self._min_count == 1 or not kept.any():
            return rows.filter(kept)
        grid = _Grid.of(rows)
        devices = grid.spread(rows["devices"]) if "devices" in rows.column_names else None
        if not (layout := self._layout(grid.places, devices)):
            return self.occupancy(rows.filter(_is_building_or_site(rows)), wanted)
        # Each instant is treated by itself, so those with no wanted row are passed over.
        needed = grid.rows_at(kept)
        rows, kept = rows.slice(needed.start, needed.stop - needed.start), kept[needed]
        grid = grid.part(needed)
        names = [name for name in (*_COUNTS, *_MEANS) if name in rows.column_names]
        counts = {name: grid.spread(rows[name]) for name in names}
        place, instant = grid.place[kept], grid.instant[kept]
        rows = rows if kept.all() else rows.take(np.flatnonzero(kept))
        # An AP that is not listed has a row only because someone came to it.
        visible = ~layout.unlisted[place]
        for name, values in counts.items():
            values[layout.crossed] = np.nan
            shown = layout.hierarchy.shown(values, self._min_count)
            figures = shown.counts[place, instant].round()
            withheld = np.isnan(figures)
            visible |= ~withheld & (name in _COUNTS or "devices" not in counts)
            rows = _replaced(rows, name, pa.array(figures, mask=withheld))
            for column in _COUNTS.get(name, ()):
                allowed = shown.exact[place, instant] & ~withheld
                rows = _replaced(rows, column, pc.if_else(allowed, rows[column], None))
        if "unusual" in rows.column_names:
            # Every count under the minimum has the same mark, and that is never `high`.
            marks = rows["unusual"].combine_chunks()
            high = np.asarray(pc.equal(marks, "high").fill_null(False))
            hidden = layout.crossed[place] | (high & np.asarray(rows["people"].is_null()))
            codes = pc.if_else(hidden, None, marks.indices)
            rows = _replaced(
                rows, "unusual", pa.DictionaryArray.from_arrays(codes, marks.dictionary)
            )
        return rows if visible.all() else rows.filter(visible)

    def _utilisation(self, rows: pa.Table) -> pa.Table:
        """A window's figures are made again from its shown counts, for as long as those are kept.

        The true ones would tell when a lone visitor came, and for how long.
        """
        window = self._store.at(int(milliseconds(rows["window"])[0]))
        columns = ["ts", "level", "place", "devices", "people"]
        if window and (parts := list(window.parts("occupancy", columns))):
            counts = pa.concat_tables(parts)
            grid = _Grid.of(counts)
            people = grid.spread(counts["people"])
            if layout := self._layout(grid.places, grid.spread(counts["devices"])):
                people[layout.crossed] = np.nan
                people = np.nan_to_num(layout.hierarchy.shown(people, self._min_count).counts)
            else:
                people[:] = 0
            number = {place: row for row, place in enumerate(grid.places)}
            named = zip(rows["level"].to_pylist(), rows["place"].to_pylist(), strict=True)
            people = people[[number[LEVELS.index(level), name] for level, name in named]]
            instants = final_instants(window.start, window.manifest["end"])
            figures = utilisation.figures(instants, people.T, rows["capacity"].to_numpy())
            same = {name: rows[name] for name in ("window", "level", "place", "capacity")}
            rows = table("utilisation", **same, **figures)
        return _replaced(rows, "mean_people", pc.round(rows["mean_people"]))

    def _aps(self, rows: pa.Table) -> pa.Table:
        """Of an AP whose peak is withheld, all that is told is that it is dead, and since when."""
        zone = ConfigSnapshot.latest(self._journal).settings.zone
        finding = rows["finding"].cast(pa.string())
        told = pc.or_(rows["peak_devices"].is_valid(), pc.equal(finding, "dead").fill_null(False))
        # To the minute, it would time the last person's going.
        local = rows["last_heard"].cast(pa.timestamp("ms", zone))
        # Where the clocks change at midnight, a day's start may be skipped or come twice.
        midnight = pc.floor_temporal(pc.local_timestamp(local), unit="day")
        day = pc.assume_timezone(midnight, zone, ambiguous="earliest", nonexistent="latest")
        rows = _replaced(rows, "last_heard", pc.if_else(told, day, None))
        rows = _replaced(rows, "finding", pc.if_else(told, finding, None))
        record = self._journal.latest("inventory")
        aps = Inventory.from_bytes(record.body).aps if record else []
        listed = pa.array([ap.name for ap in aps], pa.string())
        return rows.filter(pc.or_(told, pc.is_in(rows["ap"].cast(pa.string()), listed)))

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

    def _layout(self, places: tuple[Place, ...], devices: Array | None) -> "_Layout | None":
        """By the newest inventory that these counts can have been made with, if there is one.

        Without one, buildings and the site alone can still be laid out.
        """
        if places[0][0] >= BUILDING:
            return _layout_of(places, b"[]")
        nearest, devices = None, np.empty((len(places), 0)) if devices is None else devices
        inventories = (record.body for record in self._journal.history("inventory"))
        for inventory in chain(inventories, [b"[]"]):
            layout = _layout_of(places, inventory)
            surplus = layout.hierarchy.surplus(devices * ~layout.crossed[:, None])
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

    def rows_at(self, marked: Array) -> slice:
        """The rows of the instants from that of the first marked row to that of the last."""
        first, last = self.instant[[marked.argmax(), -1 - marked[::-1].argmax()]]
        return slice(*self.instant.searchsorted([first, last + 1]).tolist())

    def part(self, rows: slice) -> "_Grid":
        instant = self.instant[rows]
        return _Grid(self.places, self.place[rows], instant - instant[0])

    def spread(self, column: pa.ChunkedArray) -> Array:
        cells = np.full((len(self.places), self.instant[-1] + 1), np.nan, np.float32)
        cells[self.place, self.instant] = column.to_numpy()
        return cells


class _Layout(NamedTuple):
    hierarchy: Hierarchy
    unlisted: Array
    """Marks the APs that the inventory lacks."""
    crossed: Array
    """Marks the floors that share a room with another."""
    covers: bool
    """Whether the inventory has all the other places."""
    complete: bool
    """Whether it has no more."""


@lru_cache(16)
def _layout_of(places: tuple[Place, ...], inventory: bytes) -> _Layout:
    aps = Inventory.from_bytes(inventory).aps
    enclosing, floors = enclosing_places(aps), crossed_floors(aps)
    crossed = np.array([place in floors for place in places])
    unknown = np.array([place not in enclosing for place in places]) & ~crossed
    unlisted = unknown & [level == AP for level, _ in places]
    covers, complete = not (unknown & ~unlisted)[:-1].any(), enclosing.keys() <= set(places)
    return _Layout(Hierarchy(places, enclosing), unlisted, crossed, covers, complete)


def _is_building_or_site(rows: pa.Table) -> Array:
    levels = rows["level"].combine_chunks()
    outer = np.isin(levels.dictionary.to_pylist(), LEVELS[BUILDING:])
    return np.asarray(outer.take(levels.indices.to_numpy()))


def _replaced(rows: pa.Table, column: str, values: pa.Array) -> pa.Table:
    kind = rows.schema.field(column).type
    return rows.set_column(rows.column_names.index(column), column, values.cast(kind, safe=False))
