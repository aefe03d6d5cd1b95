"""From a window's observations to where each device was, whom it met, and for how long."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array, csr_array

from mobstream.contacts import movement, timelines
from mobstream.contacts.graph import MEETING, ContactRules, Graph, Presence, contact_graph
from mobstream.contacts.observations import Observations
from mobstream.contacts.proximity import inferred_spans, whereabouts
from mobstream.contacts.roles import (
    HISTORY,
    PASSER_BY,
    PERSONAL,
    ROLES,
    Attendance,
    Histories,
    SiteHistory,
    ap_places,
    attend,
    lent_stays,
    note_accounts,
)
from mobstream.contacts.stays import find_stays
from mobstream.contacts.timelines import GLOBE, Track
from mobstream.journal.config import ConfigSnapshot
from mobstream.model import grid
from mobstream.model.events import Array, Scans, ends, gather_scans, run_starts
from mobstream.model.ids import account_token
from mobstream.model.inventory import AccessPoint
from mobstream.model.state import State, decode_state, encode_state
from mobstream.positioning.live import radio_map_of
from mobstream.positioning.tracking import scan_times
from mobstream.settings.declarations import Settings

_READINGS_A_BLOCK = 1 << 19
"""Scans are located in blocks, since that takes some 140 bytes a reading."""
_NO_TRACK = Track(np.empty(0, timelines.SPAN), np.empty(0, timelines.POINT))


@dataclass(frozen=True)
class DeviceTimelines:
    """Where each observed device was in a window, its role, and its `CARRY` for the next."""

    presence: Presence
    present: Array
    """Which of the observed devices are nodes of this window."""
    attendance: Attendance
    carry: Array
    history: Histories
    """A row for each observed device."""
    site: SiteHistory

    def stored_roles(self) -> State:
        """What `build_timelines` needs in the next window."""
        return _stored_roles(self.history, self.site, self.carry)


def stays_of(observed: Observations, config: ConfigSnapshot) -> tuple[Array, Array]:
    """The window's stays, and what it carries into the next."""
    offsets = observed.devices["assoc"].searchsorted(
        np.arange(len(observed.device_index) + 1, dtype=np.int32)
    )
    return find_stays(
        observed.events["assoc"],
        offsets,
        observed.carry,
        observed.radios,
        observed.ap_of_radio,
        observed.window,
        config.settings.timeout_ms,
    )


def handed_on(
    observed: Observations, config: ConfigSnapshot, stored_roles: State
) -> tuple[Array, State]:
    """The carry and the stored roles that `build_timelines` would give, without the rest."""
    stays, carry = stays_of(observed, config)
    _, history, site = _attend(observed, stays, config.settings, stored_roles)
    return carry, _stored_roles(history, site, carry)


def nodes_of(observed: Observations, located: DeviceTimelines) -> tuple[Array, pa.Array, Array]:
    """The ids, labels and roles of the devices that are present."""
    labels = pa.array(observed.labels, pa.string()).filter(located.present)
    roles = located.attendance.roles[located.present]
    return observed.device_index.ids[located.present], labels, roles


def account_tokens(observed: Observations, located: DeviceTimelines) -> Array:
    """Who signed in with each device, as `forget` finds them once the events have expired."""
    found = [np.empty((0, 2), np.int64)]
    for rows in (observed.events["assoc"], located.history):
        fresh = rows.compress((rows["account"] != 0) & run_starts(rows["device"], rows["account"]))
        found.append(np.column_stack([fresh["device"], fresh["account"]]))
    device, account = np.concatenate(found).T
    _, once = np.unique(device ^ account, return_index=True)  # Both are hashes.
    accounts, which = np.unique(account[once], return_inverse=True)
    tokens = [account_token(each, observed.window.start) for each in accounts.tolist()]
    pairs = np.empty(len(once), [("device", "<i8"), ("token", "<i8")])
    pairs["device"], pairs["token"] = device[once], np.array(tokens, np.int64)[which]
    return pairs


def listed_ids(pseudonyms: tuple[str, ...]) -> Array:
    """The ids in a list of devices, which `ConfigSnapshot` holds as pseudonyms."""
    return np.array([int(name[1:], 16) for name in pseudonyms], np.int64)


def graph_of(located: DeviceTimelines, config: ConfigSnapshot) -> Graph:
    """The window's contact graph, without the stays of the roles that are left out."""
    s = config.settings
    routed = tuple(listed_ids(s.members + s.gateways).tolist())
    rules = ContactRules(s.radius_m, s.indoor_radius_m, s.min_duration_ms, s.max_neighbours, routed)
    return contact_graph(_in_graph(located, s), rules)


def contacts_of(located: DeviceTimelines, settings: Settings, a: Array, b: Array) -> Array:
    """When some of the graph's pairs were in contact, as `MEETING` rows that may overlap.

    `a` and `b` are numbers of nodes, with `a` the smaller, and so are those of the result.
    """
    presence, device_of_node = (
        _in_graph(located, settings),
        np.flatnonzero(located.present).astype(np.int32),
    )
    stated, node, count = (
        presence.meetings.copy(),
        located.present.cumsum() - 1,
        len(device_of_node),
    )
    stated["a"], stated["b"] = np.sort([node[stated["a"]], node[stated["b"]]], axis=0)
    stated = stated[np.isin(stated["a"] * np.int64(count) + stated["b"], a * np.int64(count) + b)]
    if not (len(presence.stays) or len(presence.gps.spans) or len(presence.indoor.spans)):
        return stated
    tracks, radii_m = (presence.gps, presence.indoor), (settings.radius_m, settings.indoor_radius_m)
    where = whereabouts(len(presence.ids), presence.stays, *tracks, presence.anchors, radii_m)
    whole = (np.full(len(a), edge, np.int32) for edge in (0, presence.length_ms))
    pair, start, end = inferred_spans(where, device_of_node[a], device_of_node[b], *whole).T
    inferred = np.stack([a[pair], b[pair], start, end], axis=1, dtype=np.int32)
    return np.append(stated, inferred.view(MEETING))


def only(located: DeviceTimelines, nodes: Array) -> DeviceTimelines:
    """With the whereabouts of the marked nodes alone. All keep their numbers."""
    if nodes.all():
        return located
    kept, whole = np.zeros(len(located.present), bool), located.presence
    kept[located.present] = nodes
    gps, indoor = (
        Track(t.spans[kept[t.spans["device"]]], t.points) for t in (whole.gps, whole.indoor)
    )
    meetings = whole.meetings[kept[whole.meetings["a"]] & kept[whole.meetings["b"]]]
    stays = whole.stays[kept[whole.stays["device"]]]
    presence = replace(whole, stays=stays, gps=gps, indoor=indoor, meetings=meetings)
    return replace(located, presence=presence)


def _in_graph(located: DeviceTimelines, settings: Settings) -> Presence:
    presence = located.presence
    if not settings.leave_out:
        return presence
    kept = ~np.isin(located.attendance.roles, [ROLES.index(role) for role in settings.leave_out])
    return replace(presence, stays=presence.stays[kept[presence.stays["device"]]])


def build_timelines(
    observed: Observations, config: ConfigSnapshot, stored_roles: State
) -> DeviceTimelines:
    """Each device's stays, tracks and stated meetings, in ms from the window's start.

    `stored_roles` is what the previous window's timelines gave.
    """
    settings, (start, end) = config.settings, observed.window
    stays, carry = stays_of(observed, config)
    gps = _outdoor_track(observed, settings.radius_m, settings.hold_ms)
    meetings = _meetings(observed)
    present = np.zeros(len(observed.device_index), bool)
    for devices in (
        stays["device"],
        gps.spans["device"],
        observed.devices["gps"][observed.events["gps"]["ts"] >= start],
        meetings["a"],
        meetings["b"],
    ):
        present[devices] = True
    scanned, ts = observed.devices["scan"], scan_times(observed.events["scan"], settings.gather_ms)
    # An address that is heard once and never associates is a passer-by or a random MAC.
    trusted = present | (np.bincount(scanned[run_starts(scanned, ts)], minlength=len(present)) > 1)
    indoor = _indoor_track(observed, ts, config, trusted)
    present[indoor.spans["device"]] = True
    present[scanned[trusted[scanned] & (observed.events["scan"]["ts"] >= start)]] = True
    lasting = meetings[meetings["end"] > meetings["start"]]
    attendance, history, site = _attend(observed, stays, settings, stored_roles)
    for devices in (observed.devices["gps"], scanned, meetings["a"], meetings["b"]):
        attendance.roles[devices[attendance.roles[devices] == PASSER_BY]] = PERSONAL
    ids, anchors = observed.device_index.ids, _anchors(observed)
    presence = Presence(ids, end - start, stays, gps, indoor, anchors, lasting, attendance.owners)
    return DeviceTimelines(presence, present, attendance, carry, history, site)


def _attend(
    observed: Observations, stays: Array, settings: Settings, stored_roles: State
) -> tuple[Attendance, Histories, SiteHistory]:
    history, index = np.zeros(len(observed.device_index), HISTORY), observed.device_index
    history["device"] = index.ids
    known = stored_roles.get("history", history[:0])
    known = known.compress(np.isin(known["device"], index.ids))
    history.put(index.row_indices(known["device"]), known)
    events, device = observed.events["assoc"], observed.devices["assoc"]
    used = len(events) if settings.accounts else 0
    loans = lent_stays(stays, observed.window, events[:used], device[:used], history)
    note_accounts(history, events, device, settings.accounts)
    site = decode_state(SiteHistory, stored_roles)
    found = attend(stays, observed.window, ap_places(observed.aps), history, site, loans)
    return found, history, site


def _stored_roles(history: Histories, site: SiteHistory, carry: Array) -> State:
    """No device is kept beyond the carry."""
    kept = np.isin(history["device"], carry["device"])
    return {"history": history.compress(kept), **encode_state(site)}


def _track(observed: Observations, devices: Array, ts: Array, usable: Array, hold_ms: int) -> Array:
    start, end = observed.window
    return timelines.held(devices, ts - start, usable, hold_ms, end - start)


def _outdoor_track(observed: Observations, radius_m: float, hold_ms: int) -> Track:
    used = timelines.sampled(observed.devices["gps"], observed.events["gps"]["ts"], hold_ms)
    fixes = observed.events["gps"].take(used)
    accurate = ~(fixes["accuracy_m"] > radius_m)
    spans = _track(observed, observed.devices["gps"][used], fixes["ts"], accurate, hold_ms)
    return Track(spans, timelines.outdoors(fixes))


def _indoor_track(
    observed: Observations, ts: Array, config: ConfigSnapshot, trusted: Array
) -> Track:
    """Each scan is located alone, since a window must not depend on the order of arrival.

    `ts` is the time of the scan that each reading is in.
    """
    if (radio_map := radio_map_of(config) if len(ts) else None) is None:
        return _NO_TRACK

    def locate(scans: Scans) -> Array:
        positions = radio_map.locate(scans)
        return timelines.points(positions.level, positions.x, positions.y)

    return _scan_track(observed, ts, config.settings.hold_ms, trusted, locate)


def _scan_track(
    observed: Observations,
    ts: Array,
    hold_ms: int,
    wanted: Array,
    locate: Callable[[Scans], Array],
) -> Track:
    """Of the `wanted` devices. `locate` gives a point for each scan, with the frame -1 for none."""
    devices = observed.devices["scan"]
    firsts = np.flatnonzero(run_starts(devices, ts))
    used = np.isin(firsts, timelines.sampled(devices, ts, hold_ms)) & wanted[devices[firsts]]
    kept = used.repeat(np.diff(firsts, append=len(ts)))
    cuts = [*firsts[run_starts(firsts // _READINGS_A_BLOCK)].tolist(), len(ts)]
    found = []
    for first, stop in pairwise(cuts):
        rows = first + np.flatnonzero(kept[first:stop])
        readings = observed.events["scan"].take(rows)
        readings["device"], readings["ts"] = devices[rows], ts[rows]
        found.append(locate(gather_scans(readings)[1]))
    points = np.concatenate(found)
    spans = _track(observed, devices[firsts[used]], ts[firsts[used]], points["frame"] >= 0, hold_ms)
    return Track(spans, points)


def _anchors(observed: Observations) -> Array:
    """Each AP's point on the globe and on the plan."""
    rows = [(ap.lat, ap.lon, ap.x, ap.y) for ap in observed.aps]
    lat, lon, x, y = np.array(rows, float).reshape(-1, 4).T
    return np.stack([timelines.on_globe(lat, lon), timelines.points(timelines.PLAN, x, y)])


def _meetings(observed: Observations) -> Array:
    rows, (start, end) = observed.events["contact"], observed.window
    meetings = np.empty(len(rows), MEETING)
    meetings["a"], meetings["b"] = (
        observed.devices["contact"],
        observed.device_index.row_indices(rows["peer"]),
    )
    meetings["start"] = rows["ts"].clip(start, end) - start
    meetings["end"] = ends(rows).clip(start, end) - start
    return meetings


@dataclass(frozen=True)
class Visits:
    """The time that each node of a window spent at each place."""

    places: list[str]
    """Sorted."""
    time_ms: csr_array
    """A row for each node, and a column for each place."""


def counted_fixes(located: DeviceTimelines) -> tuple[Array, Array]:
    """The spans and points of devices with no stay. Others' time would count twice."""
    gps, associated = located.presence.gps, np.zeros(len(located.present), bool)
    associated[located.presence.stays["device"]] = True
    spans = gps.spans[~associated[gps.spans["device"]]]
    return spans, gps.points[spans["point"]]


def visits_of(located: DeviceTimelines, aps: list[AccessPoint]) -> Visits:
    """Each node's time at each place: a building where that is known, else an AP or a cell."""
    stays, (spans, points) = located.presence.stays, counted_fixes(located)
    cells, cell_of_span = np.unique(cells_of(points), return_inverse=True)
    names = [ap.building or ap.name for ap in aps] + grid.names(cells)
    places = sorted(set(names))
    numbers = {name: number for number, name in enumerate(places)}
    number = np.array([numbers[name] for name in names], np.int32)
    node = (located.present.cumsum() - 1).astype(np.int32)
    rows = node[np.append(stays["device"], spans["device"])]
    columns = np.append(number[stays["ap"]], number[len(aps) + cell_of_span])
    time_ms = np.append(stays["end"] - stays["start"], spans["end"] - spans["start"])
    shape = (int(located.present.sum()), len(places))
    return Visits(places, coo_array((time_ms, (rows, columns)), shape=shape).tocsr())


def movement_of(observed: Observations, located: DeviceTimelines, config: ConfigSnapshot) -> Array:
    """A `MOVEMENT` for each node. It is unknown for equipment and passers-by."""
    presence, personal = located.presence, located.attendance.roles == PERSONAL
    rooms = [ap.room_name or f"/{ap.name}" for ap in observed.aps]
    aps = np.unique(rooms, return_inverse=True)[1], presence.anchors
    scans = presence.indoor, movement.SURVEYED_REACH_M
    if not config.survey:
        scans = _unsurveyed_track(observed, located, config), movement.UNSURVEYED_REACH_M
    stays = presence.stays, located.attendance.until
    return np.asarray(movement.measure(personal, stays, aps, presence.gps, scans)[located.present])


def _unsurveyed_track(
    observed: Observations, located: DeviceTimelines, config: ConfigSnapshot
) -> Track:
    """By the APs' coordinates, of the devices that have no stay to go by."""
    wanted, readings = located.present.copy(), observed.events["scan"]
    wanted[located.presence.stays["device"]] = False
    if not (config.inventory.aps and wanted[observed.devices["scan"]].any()):
        return _NO_TRACK
    from mobstream.positioning.unsurveyed import locate_without_survey

    on_globe = any(ap.lat is not None for ap in config.inventory.aps)

    def locate(scans: Scans) -> Array:
        points = timelines.points(-1, *np.zeros((2, len(scans))))
        known, rows = locate_without_survey(scans, config.inventory)
        plan = timelines.points(timelines.PLAN, rows["x"], rows["y"])
        points[known] = timelines.on_globe(rows["lat"], rows["lon"]) if on_globe else plan
        points["frame"][np.isnan(points["x"])] = -1
        return points

    ts = scan_times(readings, config.settings.gather_ms)
    return _scan_track(observed, ts, config.settings.hold_ms, wanted, locate)


def cells_of(points: Array) -> Array:
    """The key of the grid's cell that holds each outdoor point."""
    x, y, z = (points[axis] for axis in "xyz")
    on_globe = grid.on_globe(np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x))
    return np.where(points["frame"] == GLOBE, on_globe, grid.on_plan(x, y))
