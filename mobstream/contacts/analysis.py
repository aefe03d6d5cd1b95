"""From a window's observations to where each device was, whom it met, and for how long."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array, csr_array

from mobstream.contacts import timelines
from mobstream.contacts.graph import MEETING, ContactRules, Graph, Presence, contact_graph
from mobstream.contacts.observations import Observations
from mobstream.contacts.proximity import inferred_spans, whereabouts
from mobstream.contacts.stays import ROLES, find_stays, roles
from mobstream.contacts.timelines import GLOBE, Track
from mobstream.journal.config import ConfigSnapshot
from mobstream.model.events import EARTH_RADIUS_M, Array, ends, gather_scans, run_starts
from mobstream.model.inventory import AccessPoint
from mobstream.positioning.tracking import scan_times
from mobstream.settings.declarations import Settings

# From a window's observations to where each device was: stays, tracks and stated meetings.

_READINGS_A_BLOCK = 1 << 19
"""Scans are located in blocks, since that takes some 140 bytes a reading."""


@dataclass(frozen=True)
class DeviceTimelines:
    presence: Presence
    present: Array
    """Which devices of the roll are nodes of this window."""
    roles: Array
    carry: Array


def stays_of(seen: Observations, conditions: ConfigSnapshot) -> tuple[Array, Array]:
    """The window's stays, and what it carries into the next."""
    offsets = seen.devices["assoc"].searchsorted(
        np.arange(len(seen.device_index) + 1, dtype=np.int32)
    )
    return find_stays(
        seen.events["assoc"],
        offsets,
        seen.carry,
        seen.radios,
        seen.ap_of_radio,
        seen.window,
        conditions.settings.timeout_ms,
    )


def nodes_of(seen: Observations, placed: DeviceTimelines) -> tuple[Array, pa.Array, Array]:
    """The ids, labels and roles of the devices that are present."""
    labels = pa.array(seen.labels, pa.string()).filter(placed.present)
    return seen.device_index.ids[placed.present], labels, placed.roles[placed.present]


def listed_ids(pseudonyms: tuple[str, ...]) -> Array:
    """The ids in a list of devices, which `ConfigSnapshot` holds as pseudonyms."""
    return np.array([int(name[1:], 16) for name in pseudonyms], np.int64)


def graph_of(placed: DeviceTimelines, conditions: ConfigSnapshot) -> Graph:
    s = conditions.settings
    routed = tuple(listed_ids(s.members + s.gateways).tolist())
    rules = ContactRules(s.radius_m, s.indoor_radius_m, s.min_duration_ms, s.max_neighbours, routed)
    return contact_graph(_in_graph(placed, s), rules)


def contacts_of(placed: DeviceTimelines, settings: Settings, a: Array, b: Array) -> Array:
    """When some of the graph's pairs were in contact, as `MEETING` rows that may overlap.

    `a` and `b` are numbers of nodes, with `a` the smaller, and so are those of the result.
    """
    presence, on_roll = _in_graph(placed, settings), np.flatnonzero(placed.present).astype(np.int32)
    stated, node, count = presence.meetings.copy(), placed.present.cumsum() - 1, len(on_roll)
    stated["a"], stated["b"] = np.sort([node[stated["a"]], node[stated["b"]]], axis=0)
    stated = stated[np.isin(stated["a"] * np.int64(count) + stated["b"], a * np.int64(count) + b)]
    if not (len(presence.stays) or len(presence.gps.spans) or len(presence.indoor.spans)):
        return stated
    tracks, radii_m = (presence.gps, presence.indoor), (settings.radius_m, settings.indoor_radius_m)
    where = whereabouts(len(presence.ids), presence.stays, *tracks, presence.anchors, radii_m)
    whole = (np.full(len(a), edge, np.int32) for edge in (0, presence.length_ms))
    pair, start, end = inferred_spans(where, on_roll[a], on_roll[b], *whole).T
    inferred = np.stack([a[pair], b[pair], start, end], axis=1, dtype=np.int32)
    return np.append(stated, inferred.view(MEETING))


def only(placed: DeviceTimelines, nodes: Array) -> DeviceTimelines:
    """With the whereabouts of the marked nodes alone. All keep their numbers."""
    if nodes.all():
        return placed
    kept, whole = np.zeros(len(placed.present), bool), placed.presence
    kept[placed.present] = nodes
    gps, indoor = (
        Track(t.spans[kept[t.spans["device"]]], t.points) for t in (whole.gps, whole.indoor)
    )
    meetings = whole.meetings[kept[whole.meetings["a"]] & kept[whole.meetings["b"]]]
    stays = whole.stays[kept[whole.stays["device"]]]
    presence = replace(whole, stays=stays, gps=gps, indoor=indoor, meetings=meetings)
    return replace(placed, presence=presence)


def _in_graph(placed: DeviceTimelines, settings: Settings) -> Presence:
    presence = placed.presence
    if not settings.leave_out:
        return presence
    kept = ~np.isin(placed.roles, [ROLES.index(role) for role in settings.leave_out])
    return replace(presence, stays=presence.stays[kept[presence.stays["device"]]])


def build_timelines(seen: Observations, conditions: ConfigSnapshot) -> DeviceTimelines:
    settings, (start, end) = conditions.settings, seen.window
    stays, carry = stays_of(seen, conditions)
    gps = _outdoor_track(seen, settings.radius_m, settings.hold_ms)
    meetings = _meetings(seen)
    present = np.zeros(len(seen.device_index), bool)
    for devices in (
        stays["device"],
        gps.spans["device"],
        seen.devices["gps"][seen.events["gps"]["ts"] >= start],
        meetings["a"],
        meetings["b"],
    ):
        present[devices] = True
    scanned, ts = seen.devices["scan"], scan_times(seen.events["scan"], settings.gather_ms)
    # An address that is heard once and never associates is a passer-by or a random MAC.
    trusted = present | (np.bincount(scanned[run_starts(scanned, ts)], minlength=len(present)) > 1)
    indoor = _indoor_track(seen, ts, conditions, trusted)
    present[indoor.spans["device"]] = True
    present[scanned[trusted[scanned] & (seen.events["scan"]["ts"] >= start)]] = True
    lasting = meetings[meetings["end"] > meetings["start"]]
    presence = Presence(
        seen.device_index.ids, end - start, stays, gps, indoor, _anchors(seen), lasting
    )
    otherwise_seen = np.zeros(len(present), bool)
    for devices in (seen.devices["gps"], scanned, meetings["a"], meetings["b"]):
        otherwise_seen[devices] = True
    return DeviceTimelines(presence, present, roles(stays, otherwise_seen, end - start), carry)


def _track(seen: Observations, devices: Array, ts: Array, usable: Array, hold_ms: int) -> Array:
    start, end = seen.window
    return timelines.held(devices, ts - start, usable, hold_ms, end - start)


def _outdoor_track(seen: Observations, radius_m: float, hold_ms: int) -> Track:
    used = timelines.sampled(seen.devices["gps"], seen.events["gps"]["ts"], hold_ms)
    fixes = seen.events["gps"].take(used)
    accurate = ~(fixes["accuracy_m"] > radius_m)
    spans = _track(seen, seen.devices["gps"][used], fixes["ts"], accurate, hold_ms)
    return Track(spans, timelines.outdoors(fixes))


def _indoor_track(
    seen: Observations, ts: Array, conditions: ConfigSnapshot, trusted: Array
) -> Track:
    """Each scan is placed alone, since a window must not depend on the order of arrival.

    `ts` is the time of the scan that each reading is in.
    """
    devices, hold_ms = seen.devices["scan"], conditions.settings.hold_ms
    radio_map = conditions.radio_map() if len(ts) else None
    if radio_map is None:
        return Track(np.empty(0, timelines.SPAN), np.empty(0, timelines.POINT))
    firsts = np.flatnonzero(run_starts(devices, ts))
    used = np.isin(firsts, timelines.sampled(devices, ts, hold_ms)) & trusted[devices[firsts]]
    kept = used.repeat(np.diff(firsts, append=len(ts)))
    cuts = [*firsts[run_starts(firsts // _READINGS_A_BLOCK)].tolist(), len(ts)]
    found = []
    for first, stop in pairwise(cuts):
        rows = first + np.flatnonzero(kept[first:stop])
        readings = seen.events["scan"].take(rows)
        readings["device"], readings["ts"] = devices[rows], ts[rows]
        located = radio_map.locate(gather_scans(readings)[1])
        found.append((located.level, located.x, located.y))
    level, x, y = map(np.concatenate, zip(*found, strict=True))
    spans = _track(seen, devices[firsts[used]], ts[firsts[used]], level >= 0, hold_ms)
    return Track(spans, timelines.points(level, x, y))


def _anchors(seen: Observations) -> Array:
    """Each AP's point on the globe and on the plan."""
    rows = [(ap.lat, ap.lon, ap.x, ap.y) for ap in seen.aps]
    lat, lon, x, y = np.array(rows, float).reshape(-1, 4).T
    return np.stack([timelines.on_globe(lat, lon), timelines.points(timelines.PLAN, x, y)])


def _meetings(seen: Observations) -> Array:
    rows, (start, end) = seen.events["contact"], seen.window
    meetings = np.empty(len(rows), MEETING)
    meetings["a"], meetings["b"] = (
        seen.devices["contact"],
        seen.device_index.row_indices(rows["peer"]),
    )
    meetings["start"] = rows["ts"].clip(start, end) - start
    meetings["end"] = ends(rows).clip(start, end) - start
    return meetings


# How long each node spent at each place: a building where that is known, else an AP or a cell.

CELL_M = 100


@dataclass(frozen=True)
class Visits:
    places: list[str]
    """Sorted."""
    time_ms: csr_array
    """A row for each node, and a column for each place."""


def counted_fixes(placed: DeviceTimelines) -> tuple[Array, Array]:
    """The spans and points of devices with no stay. Others' time would count twice."""
    gps, associated = placed.presence.gps, np.zeros(len(placed.present), bool)
    associated[placed.presence.stays["device"]] = True
    spans = gps.spans[~associated[gps.spans["device"]]]
    return spans, gps.points[spans["point"]]


def visits_of(placed: DeviceTimelines, aps: list[AccessPoint]) -> Visits:
    stays, (spans, points) = placed.presence.stays, counted_fixes(placed)
    cells, cell_of_span = _cells(points)
    names = [ap.building or ap.name for ap in aps] + cells
    places = sorted(set(names))
    numbers = {name: number for number, name in enumerate(places)}
    number = np.array([numbers[name] for name in names], np.int32)
    node = (placed.present.cumsum() - 1).astype(np.int32)
    rows = node[np.append(stays["device"], spans["device"])]
    columns = np.append(number[stays["ap"]], number[len(aps) + cell_of_span])
    time_ms = np.append(stays["end"] - stays["start"], spans["end"] - spans["start"])
    shape = (int(placed.present.sum()), len(places))
    return Visits(places, coo_array((time_ms, (rows, columns)), shape=shape).tocsr())


def _cells(points: Array) -> tuple[list[str], Array]:
    """Squares that are the same in every window, each named by its middle."""
    on_globe, step = points["frame"] == GLOBE, CELL_M / EARTH_RADIUS_M
    lat = np.arctan2(points["z"], np.hypot(points["x"], points["y"]))
    row = np.floor(np.where(on_globe, lat / step, points["y"] / CELL_M))
    east = np.arctan2(points["y"], points["x"]) * np.cos((row + 0.5) * step) / step
    column = np.floor(np.where(on_globe, east, points["x"] / CELL_M))
    key = (row.astype(np.int64) << 32) + (column.astype(np.int64) << 1) + on_globe
    _, firsts, which = np.unique(key, return_index=True, return_inverse=True)
    names = []
    for north, across, globe in zip(
        row[firsts] + 0.5, column[firsts] + 0.5, on_globe[firsts], strict=True
    ):
        middle = np.degrees([north * step, across * step / np.cos(north * step)])
        plan = f"x {across * CELL_M:.0f} y {north * CELL_M:.0f}"
        names.append(f"lat {middle[0]:.4f} lon {middle[1]:.4f}" if globe else plan)
    return names, which
