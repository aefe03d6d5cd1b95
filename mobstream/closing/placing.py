"""From a window's observations to where each device was: stays, tracks and stated meetings."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mobstream.closing.conditions import Conditions
from mobstream.closing.observations import Observations
from mobstream.config import Settings
from mobstream.events import Array, ends, gather_scans, run_starts
from mobstream.positioning.gathering import scan_times
from mobstream.presence import timeline
from mobstream.presence.graph import MEETING, Graph, Presence, Rules, contact_graph
from mobstream.presence.nearness import inferred_spans, whereabouts
from mobstream.presence.roles import ROLES, roles
from mobstream.presence.stays import find_stays
from mobstream.presence.timeline import Track

_READINGS_A_BLOCK = 1 << 19
"""Scans are located in blocks, since that takes some 140 bytes a reading."""


@dataclass(frozen=True)
class Placed:
    presence: Presence
    present: Array
    """Which devices of the roll are nodes of this window."""
    roles: Array
    carry: Array


def stays_of(seen: Observations, conditions: Conditions) -> tuple[Array, Array]:
    """The window's stays, and what it carries into the next."""
    offsets = seen.devices["assoc"].searchsorted(np.arange(len(seen.roll) + 1, dtype=np.int32))
    return find_stays(
        seen.events["assoc"],
        offsets,
        seen.carry,
        seen.radios,
        seen.ap_of_radio,
        seen.window,
        conditions.settings.timeout_ms,
    )


def nodes_of(seen: Observations, placed: Placed) -> tuple[Array, pa.Array, Array]:
    """The ids, labels and roles of the devices that are present."""
    labels = pa.array(seen.labels, pa.string()).filter(placed.present)
    return seen.roll.ids[placed.present], labels, placed.roles[placed.present]


def listed_ids(pseudonyms: tuple[str, ...]) -> Array:
    """The ids in a list of devices, which `Conditions` holds as pseudonyms."""
    return np.array([int(name[1:], 16) for name in pseudonyms], np.int64)


def graph_of(placed: Placed, conditions: Conditions) -> Graph:
    s = conditions.settings
    routed = tuple(listed_ids(s.members + s.gateways).tolist())
    rules = Rules(s.radius_m, s.indoor_radius_m, s.min_duration_ms, s.max_neighbours, routed)
    return contact_graph(_in_graph(placed, s), rules)


def contacts_of(placed: Placed, settings: Settings, a: Array, b: Array) -> Array:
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


def only(placed: Placed, nodes: Array) -> Placed:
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


def _in_graph(placed: Placed, settings: Settings) -> Presence:
    presence = placed.presence
    if not settings.leave_out:
        return presence
    kept = ~np.isin(placed.roles, [ROLES.index(role) for role in settings.leave_out])
    return replace(presence, stays=presence.stays[kept[presence.stays["device"]]])


def place(seen: Observations, conditions: Conditions) -> Placed:
    settings, (start, end) = conditions.settings, seen.window
    stays, carry = stays_of(seen, conditions)
    gps = _outdoor_track(seen, settings.radius_m, settings.hold_ms)
    meetings = _meetings(seen)
    present = np.zeros(len(seen.roll), bool)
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
    presence = Presence(seen.roll.ids, end - start, stays, gps, indoor, _anchors(seen), lasting)
    otherwise_seen = np.zeros(len(present), bool)
    for devices in (seen.devices["gps"], scanned, meetings["a"], meetings["b"]):
        otherwise_seen[devices] = True
    return Placed(presence, present, roles(stays, otherwise_seen, end - start), carry)


def _track(seen: Observations, devices: Array, ts: Array, usable: Array, hold_ms: int) -> Array:
    start, end = seen.window
    return timeline.held(devices, ts - start, usable, hold_ms, end - start)


def _outdoor_track(seen: Observations, radius_m: float, hold_ms: int) -> Track:
    used = timeline.sampled(seen.devices["gps"], seen.events["gps"]["ts"], hold_ms)
    fixes = seen.events["gps"].take(used)
    accurate = ~(fixes["accuracy_m"] > radius_m)
    spans = _track(seen, seen.devices["gps"][used], fixes["ts"], accurate, hold_ms)
    return Track(spans, timeline.outdoors(fixes))


def _indoor_track(seen: Observations, ts: Array, conditions: Conditions, trusted: Array) -> Track:
    """Each scan is placed alone, since a window must not depend on the order of arrival.

    `ts` is the time of the scan that each reading is in.
    """
    devices, hold_ms = seen.devices["scan"], conditions.settings.hold_ms
    radio_map = conditions.radio_map() if len(ts) else None
    if radio_map is None:
        return Track(np.empty(0, timeline.SPAN), np.empty(0, timeline.POINT))
    firsts = np.flatnonzero(run_starts(devices, ts))
    used = np.isin(firsts, timeline.sampled(devices, ts, hold_ms)) & trusted[devices[firsts]]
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
    return Track(spans, timeline.points(level, x, y))


def _anchors(seen: Observations) -> Array:
    """Each AP's point on the globe and on the plan."""
    rows = [(ap.lat, ap.lon, ap.x, ap.y) for ap in seen.aps]
    lat, lon, x, y = np.array(rows, float).reshape(-1, 4).T
    return np.stack([timeline.on_globe(lat, lon), timeline.points(timeline.PLAN, x, y)])


def _meetings(seen: Observations) -> Array:
    rows, (start, end) = seen.events["contact"], seen.window
    meetings = np.empty(len(rows), MEETING)
    meetings["a"], meetings["b"] = seen.devices["contact"], seen.roll.numbers(rows["peer"])
    meetings["start"] = rows["ts"].clip(start, end) - start
    meetings["end"] = ends(rows).clip(start, end) - start
    return meetings
