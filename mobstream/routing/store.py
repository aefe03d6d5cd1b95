"""A window's routes: as a table, cut up for each node's topic, and whole for look-up."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.errors import DamagedFile
from mobstream.files import replacing
from mobstream.journal.host_clock import Cutoff
from mobstream.model.events import SECOND_MS, Array, run_starts
from mobstream.results import parquet
from mobstream.results.archive import Archive, FeatureStore
from mobstream.results.store import STATE, StoredWindow, read_state, write_state
from mobstream.results.tables import SCHEMAS, device_columns, plain_schema, table, text
from mobstream.routing.packed import PackedRow, packed_row
from mobstream.routing.rule import RouteTable

PLACE, GROUP = "place:", "group:"
"""How the name of a destination begins when it is not a device."""
_ROWS_A_CHUNK = 1 << 17  # Of the table, built at a time. Set by hand, to bound memory.


def routes_table(
    window: int, devices: pa.Array, destinations: list[str], utility: Array
) -> pa.Table:
    """A row for each cell, by device and destination. The chunks share the columns that repeat."""
    if not utility.size:
        return SCHEMAS["routes"].empty_table()
    order, across = pc.sort_indices(devices).to_numpy(), np.argsort(destinations, kind="stable")
    width = len(destinations)
    height = min(max(_ROWS_A_CHUNK // width, 1), len(order))
    repeating = table(
        "routes", window=window, destination=text(np.tile(across, height), destinations)
    )
    chunks = []
    for first in range(0, len(order), height):
        rows = order[first : first + height]
        cells = utility[rows].take(across, axis=1).ravel()
        same = repeating.slice(0, len(cells))
        device = text(np.repeat(rows.astype(np.int32), width), devices)
        columns = [same["window"], device, same["destination"], pa.array(cells)]
        chunks.append(pa.Table.from_arrays(columns, schema=SCHEMAS["routes"]))
    return pa.concat_tables(chunks)


def by_device(
    parts: Iterable[pa.Table], only: Container[str] | None = None
) -> Iterator[tuple[str, pa.Table]]:
    """Each device's topic level and rows. The rows of a device must lie together."""
    for device, runs in groupby(_runs(parts), key=itemgetter(0)):
        if only is None or device in only:
            yield quote(device, safe=":"), pa.concat_tables(rows for _, rows in runs)


def _runs(parts: Iterable[pa.Table]) -> Iterator[tuple[str, pa.Table]]:
    for part in parts:
        devices = part["device"].combine_chunks()
        firsts = np.flatnonzero(run_starts(devices.indices.to_numpy())).tolist()
        for first, stop in pairwise([*firsts, len(part)]):
            yield devices[first].as_py(), part.slice(first, stop - first)


class RouteStore(FeatureStore):
    """Keeps the routes that were last refreshed, in one file, and ends all routes in their time."""

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        self.refreshed_file = archive.data.provisional / f"routes{STATE}"

    def keep_refreshed(self, edition: "Edition") -> None:
        """Put these routes in the place of those that were refreshed earlier."""
        self.refreshed_file.parent.mkdir(mode=0o700, exist_ok=True)
        routes = edition.routes
        rest = edition._replace(routes=replace(routes, utility=np.empty(0)))
        notes = np.frombuffer(msgspec.json.encode(rest, enc_hook=list), np.uint8)
        with replacing(self.refreshed_file) as draft:
            write_state(draft, {"notes": notes, "utility": routes.utility})

    def refreshed(self) -> "Edition | None":
        """None if there are none. A damaged file counts as none, since the next replaces it."""
        try:
            state = read_state(self.refreshed_file)
        except DamagedFile:
            return None
        if not state:
            return None
        version, window, as_of, revision, rest = msgspec.json.decode(state["notes"].data)
        routes = Routes(**rest | {"utility": state["utility"]})
        return Edition(version, window, as_of, revision, routes)

    def forget(self, devices: list[int], labels: list[str]) -> Counter[str]:
        self.refreshed_file.unlink(missing_ok=True)
        return Counter()

    def expire(
        self, events: Cutoff, results: Cutoff, old: list[StoredWindow], kept: list[StoredWindow]
    ) -> None:
        with suppress(FileNotFoundError):
            if old or events.passed(self.refreshed_file.stat().st_mtime * SECOND_MS):
                self.refreshed_file.unlink()
        if old:
            drop_departed(kept)


def drop_departed(windows: list[StoredWindow]) -> None:
    """Routes name absent devices. They must not outlast the last window that those were in.

    `windows` are all that retention keeps.
    """
    recent = pa.array([], pa.string())
    for window in windows:
        recent = pc.unique(pa.concat_arrays([recent, _devices(window, "nodes")]))
    for window in windows:
        known = _devices(window, "relays")
        if len(departed := known.filter(pc.invert(pc.is_in(known, recent)))):
            # `relays` goes last, since it is what shows that there is work to do.
            for name in ("routes", "relays"):
                parts = (_without(part, name, departed) for part in window.parts(name))
                with replacing(window.folder / f"{name}.parquet") as draft:
                    parquet.write(draft, name, parts)


def _devices(window: StoredWindow, name: str) -> pa.Array:
    parts = [part["device"].combine_chunks().cast(pa.string()) for part in window.parts(name)]
    return pa.concat_arrays([pa.array([], pa.string()), *parts])


def _without(rows: pa.Table, name: str, labels: pa.Array) -> pa.Table:
    """By way of plain text, so that no dictionary keeps a label."""
    rows = rows.cast(plain_schema(name, "UTC"))
    for column in device_columns(name):
        rows = rows.filter(pc.invert(pc.is_in(rows[column], labels)))
    return rows.cast(SCHEMAS[name])


@dataclass(frozen=True)
class Routes(RouteTable):
    """A window's routes as they are stored."""

    utility: Array

    @classmethod
    def of(cls, window: StoredWindow) -> "Routes | None":
        """None if routing was off, or failed, or its tables have expired."""
        return cls.of_tables(window.parts("routes"), window.parts("relays"), window.manifest)

    @classmethod
    def of_tables(
        cls, routes: Iterable[pa.Table], ranking: Iterable[pa.Table], slacks: Mapping[str, Any]
    ) -> "Routes | None":
        """From the parts of `routes` and of `relays`, and the row of `windows`."""
        devices: dict[str, int] = {}
        destinations: dict[str, int] = {}
        cells = [
            (
                _numbered(part["device"], devices),
                _numbered(part["destination"], destinations),
                part["utility"].to_numpy(),
            )
            for part in routes
        ]
        utility = np.zeros((len(devices), len(destinations)), np.float32)
        for rows, columns, values in cells:
            utility[rows, columns] = values
        relays = {row["device"]: row["utility"] for part in ranking for row in part.to_pylist()}
        slack = slacks.get("forward_slack")
        if slack is None or not (devices or relays):
            return None
        return cls(devices, destinations, utility, relays, slack, slacks.get("adaptive_slack"))

    def packed(self) -> Iterator[PackedRow]:
        """The rows of `packed_routes`. Destinations come first, in the order of their columns."""
        cells = self.utility.astype("<f4", copy=False)
        for name in dict.fromkeys(chain(self.destinations, self.devices, self.relays)):
            row = self.devices.get(name)
            utilities = None if row is None else cells[row].tobytes()
            yield packed_row(name, name in self.destinations, self.relays.get(name), utilities)

    def between(self, devices: list[str]) -> Array:
        """As `towards`, for each of the devices as a destination (columns)."""
        rows = np.array([self.devices.get(device, -1) for device in devices])
        columns = np.array([self.destinations.get(device, -1) for device in devices])
        found = np.zeros((len(devices),) * 2, np.float32)
        found[:, columns < 0] = [[self.relays.get(device, 0.0)] for device in devices]
        cells = np.ix_(rows[rows >= 0], columns[columns >= 0])
        found[np.ix_(rows >= 0, columns >= 0)] = self.utility[cells]
        np.fill_diagonal(found, 1)
        return found


class Edition(NamedTuple):
    """One publication of routes: those of a closed window, or of the open one so far."""

    version: str
    """It differs from that of any other routes of this data directory."""
    window: int
    as_of: int
    """The time up to which contacts were counted."""
    revision: int
    """0 while the window is open."""
    routes: Routes

    @classmethod
    def of(cls, window: StoredWindow) -> "Edition | None":
        """None if the window has no routes."""
        if not (routes := Routes.of(window)):
            return None
        manifest = window.manifest
        version = f"{window.folder.name}/{manifest['digest'][:8]}"
        return cls(version, window.start, manifest["end"], window.revision, routes)


def _numbered(column: pa.ChunkedArray, numbers: dict[str, int]) -> Array:
    """The number of each cell's label. Labels that are new get the next ones."""
    cells = column.combine_chunks()
    used = cells.indices.dictionary_encode()
    labels = cells.dictionary.take(used.dictionary).to_pylist()
    known = np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.int32)
    return np.asarray(known[used.indices.to_numpy()])
