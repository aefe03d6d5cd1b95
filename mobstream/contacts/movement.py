"""How far each device went in a window, and among how many places.

Stays, fixes and located scans become one list of sightings. Those become *stops*: sightings at one
place in a row are merged, and so is a brief spell next door, which is ping-pong or noise. Then,
with tᵢ the time and xᵢ the point of each stop,

    distance = Σ ‖xᵢ − xᵢ₋₁‖        gyration = √(Σ tᵢ ‖xᵢ − x̄‖² / Σ tᵢ),  x̄ = Σ tᵢ xᵢ / Σ tᵢ

as in González, Hidalgo and Barabási (2008). `places` counts the distinct places of the stops that
last `STOP_MS`, and `entropy` is −Σ p log₂ p over their shares of that time (Song et al., 2010).
"""

from typing import Any

import numpy as np

from mobstream.contacts import timelines
from mobstream.contacts.stays import Stays
from mobstream.contacts.timelines import GLOBE, PLAN, Points, Track
from mobstream.kernels import in_blocks, inner, kernel
from mobstream.model.events import MINUTE_MS, Array

STOP_MS = 5 * MINUTE_MS  # trackintel's shortest staypoint.
# The rest are set by hand, and benchmarks/movement.py measures the result.
FIX_REACH_M = 50.0  # Fixes this near to a stop's mean belong to it.
SURVEYED_REACH_M, UNSURVEYED_REACH_M = 8.0, 15.0  # The same for scans.
BOUNCE_MS = 10 * MINUTE_MS  # A device that is back this soon has not left, if it was
BOUNCE_M = 60.0  # no further off than this, beyond the reach,
_RUN_M_PER_MS = 3e-3  # or was at an AP that it could not have run to and back from,
_FLIGHT_M_PER_MS = 70e-3  # or had a fix that no road vehicle could have reached.
# For this long after a bounce, a stay at its near AP is part of the stop, if it is no longer.
_TWIN_MS = 30 * MINUTE_MS
_DEEPEST = 8  # The most stops in one bounce.
_MOST_PLACES = 256  # A stop is compared with this many of the places before it.
_BLOCK_DEVICES = 2048  # Given to a thread at a time. It changes no result.

MOVEMENT = np.dtype([(name, "<f4") for name in ("places", "distance_m", "gyration_m", "entropy")])
"""NaN stands for unknown."""
_SURVEY, _NOWHERE = 2, -1  # Frames, beside `GLOBE` and `PLAN`.
_NO_ROOM = -1
_POINT = [(axis, "<f8") for axis in "xyz"]
_SOURCE = np.dtype([*_POINT, ("reach_m", "<f4"), ("room", "<i4"), ("frame", "<i4")], align=True)
"""An AP, a fix or a located scan. Only an AP has a room."""
_STOP = np.dtype(
    [
        *_POINT,
        ("reach_m", "<f4"),
        *((name, "<i4") for name in ("room", "start", "end", "ms", "room_ms", "twin", "twin_ms")),
        ("twin_until", "<i4"),
    ],
    align=True,
)
"""`ms` is the time it was seen. The point is NaN if unknown. `twin` is the room of a bounce."""


def measure(
    wanted: Array,
    stays: tuple[Stays, Array],
    aps: tuple[Array, Points],
    gps: Track,
    scans: tuple[Track, float],
) -> Array:
    """A `MOVEMENT` for each device that is marked as `wanted`.

    The stays come with their ends without lingering, and the scans with their reach. `aps` has the
    number of each one's room, and their points on the globe and on the plan.
    """
    sources, sightings = _sightings(*stays, *aps, gps, *scans)
    found = np.full(len(wanted), np.nan, MOVEMENT)
    offsets = sightings["device"].searchsorted(np.arange(len(wanted) + 1, dtype=np.int32))
    in_blocks(
        lambda first, stop: _measure(
            sightings, offsets[first : stop + 1], wanted[first:stop], sources, found[first:stop]
        ),
        len(wanted),
        _BLOCK_DEVICES,
    )
    return found


def _sightings(
    stays: Stays,
    until: Array,
    room_of_ap: Array,
    anchors: Points,
    gps: Track,
    indoor: Track,
    scan_reach_m: float,
) -> tuple[Array, Array]:
    """The sources, and spans whose `point` is one of them.

    At each instant an AP with coordinates counts first, then a fix, a scan, and any other AP.
    """
    on_plan = np.isnan(anchors[GLOBE]["x"])
    if len(gps.points) and (gps.points["frame"] == PLAN).mean() > 0.5:
        on_plan |= ~np.isnan(anchors[PLAN]["x"])
    parts = np.where(on_plan, anchors[PLAN], anchors[GLOBE]), gps.points, indoor.points
    sources = np.empty(sum(map(len, parts)), _SOURCE)
    for name in ("x", "y", "z", "frame"):
        sources[name] = np.concatenate([part[name] for part in parts])
    aps, scans = len(room_of_ap), len(room_of_ap) + len(gps.points)
    sources["reach_m"] = np.repeat([0, FIX_REACH_M, scan_reach_m], list(map(len, parts)))
    sources["room"][:aps], sources["room"][aps:] = room_of_ap, _NO_ROOM
    sources["frame"][scans:] = _SURVEY
    sources["frame"][np.isnan(sources["x"])] = _NOWHERE

    spans = np.empty(len(stays), timelines.SPAN)
    spans["device"], spans["start"], spans["point"] = stays["device"], stays["start"], stays["ap"]
    spans["end"] = np.maximum(until, stays["start"] + 1)
    if not (len(gps.spans) or len(indoor.spans)):
        return sources, spans
    tracked = np.isin(spans["device"], np.append(gps.spans["device"], indoor.spans["device"]))
    theirs = stays.compress(tracked)
    theirs["end"] = spans["end"][tracked]
    cut = timelines.segments(theirs, gps.spans, indoor.spans)
    merged = np.empty(len(cut), timelines.SPAN)
    merged["device"], merged["start"], merged["end"] = cut["device"], cut["start"], cut["end"]
    placed = (cut["ap"] >= 0) & (sources["frame"][cut["ap"]] != _NOWHERE)
    choices = [cut["ap"], aps + cut["fix"], scans + cut["spot"]]
    merged["point"] = np.select([placed, cut["fix"] >= 0, cut["spot"] >= 0], choices, cut["ap"])
    spans = np.append(spans.compress(~tracked), merged)
    return sources, spans.take(spans["device"].argsort(kind="stable"))


@kernel
def _measure(sightings: Array, offsets: Array, wanted: Array, sources: Array, found: Array) -> None:
    longest = np.diff(offsets).max() if len(wanted) else 0
    stops, frame_ms = np.empty(longest, _STOP), np.empty(_SURVEY + 2)
    for device in range(len(wanted)):
        own = sightings[offsets[device] : offsets[device + 1]]
        if not (wanted[device] and len(own)):
            continue
        # Frames cannot be compared, so only the one that the device spent longest in is used.
        frame_ms[:] = 0
        for each in own:
            frame_ms[sources[each.point].frame] += each.end - each.start
        frame, count = frame_ms[:_NOWHERE].argmax(), 0
        for each in own:
            source = sources[each.point]
            if source.frame == frame or source.room != _NO_ROOM:
                _begin(stops[count], each, source, source.frame == frame)
                count = _settle(stops, count) + 1
        _distances(stops[:count], found[device])
        _places(stops[:count], found[device])


@inner
def _begin(stop: Any, sighting: Any, source: Any, located: bool) -> None:
    stop.x, stop.y, stop.z = source.x if located else np.nan, source.y, source.z
    stop.reach_m, stop.room, stop.twin = source.reach_m, source.room, _NO_ROOM
    stop.start, stop.end, stop.twin_ms, stop.twin_until = sighting.start, sighting.end, 0, 0
    stop.ms = stop.room_ms = sighting.end - sighting.start


@inner
def _settle(stops: Array, newest: int) -> int:
    """Merge the newest stop into the one that it continues, if any. Gives its index then."""
    new = stops[newest]
    for earlier in range(newest - 1, max(newest - 2 - _DEEPEST, -1), -1):
        stop, away_ms = stops[earlier], new.start - stops[earlier].end
        if earlier < newest - 1 and away_ms > BOUNCE_MS:
            break
        twins = new.room == stop.twin != _NO_ROOM and new.start < stop.twin_until
        if (twins and new.ms <= _TWIN_MS) or _same_place(stop, new):
            for between in range(earlier + 1, newest):
                if not _is_bounce(stop, stops[between], new):
                    return newest
            for later in range(earlier + 1, newest + 1):
                _absorb(stop, stops[later], later == newest)
            return earlier
    return newest


@inner
def _apart_m(a: Any, b: Any) -> float:
    """A chord, which is within 0.1% of the great circle up to 1,000 km. NaN if unknown."""
    return float(np.sqrt((a.x - b.x) ** 2 + (a.y - b.y) ** 2 + (a.z - b.z) ** 2))


@inner
def _same_place(a: Any, b: Any) -> bool:
    if a.room != _NO_ROOM and b.room != _NO_ROOM:
        return bool(a.room == b.room)
    return bool(_apart_m(a, b) <= max(a.reach_m, b.reach_m))


@inner
def _is_bounce(home: Any, away: Any, back: Any) -> bool:
    if away.room == _NO_ROOM:  # A fix is an instant, however long it is held.
        possible_m = _FLIGHT_M_PER_MS * (back.start - away.start)
        near_m = away.reach_m * (1 + BOUNCE_M / FIX_REACH_M)
    else:
        possible_m, near_m = _RUN_M_PER_MS * (back.start - home.end) / 2, BOUNCE_M
    return not near_m < _apart_m(home, away) <= possible_m


@inner
def _absorb(stop: Any, later: Any, there: bool) -> None:
    """A stop is at the room that has most of its time, or else at the mean of its fixes."""
    if later.room != _NO_ROOM and later.room != stop.room:
        stop.twin_ms = later.room_ms + stop.twin_ms * (later.room == stop.twin)
        stop.twin = later.room
        stop.twin_until = 0 if _apart_m(stop, later) > BOUNCE_M else later.end + _TWIN_MS
        if stop.twin_ms > stop.room_ms:
            stop.room, stop.twin = stop.twin, stop.room
            stop.room_ms, stop.twin_ms = stop.twin_ms, stop.room_ms
            stop.x, stop.y, stop.z, stop.reach_m = later.x, later.y, later.z, 0
    elif there and later.room == stop.room:
        stop.room_ms += later.ms
        share = later.ms / stop.room_ms
        if np.isnan(stop.x):
            stop.x, stop.y, stop.z = later.x, later.y, later.z
        elif not np.isnan(later.x):
            stop.x += share * (later.x - stop.x)
            stop.y += share * (later.y - stop.y)
            stop.z += share * (later.z - stop.z)
    stop.ms, stop.end = stop.ms + later.ms, later.end


@inner
def _distances(stops: Array, found: Any) -> None:
    """The spread is added up by Welford's method, since the Earth's radius would swamp it."""
    last, distance, total_ms, squares, x, y, z = -1, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for number, stop in enumerate(stops):
        if np.isnan(stop.x):
            continue
        if last >= 0:
            distance += _apart_m(stops[last], stop)
        last, total_ms = number, total_ms + stop.ms
        share, dx, dy, dz = stop.ms / total_ms, stop.x - x, stop.y - y, stop.z - z
        squares += stop.ms * (1 - share) * (dx * dx + dy * dy + dz * dz)
        x, y, z = x + share * dx, y + share * dy, z + share * dz
    if last >= 0:
        found.distance_m, found.gyration_m = distance, np.sqrt(squares / total_ms)


@inner
def _places(stops: Array, found: Any) -> None:
    """The first stops are overwritten with the places, each holding the time of all its stops."""
    count, total_ms = 0, 0.0
    for number, stop in enumerate(stops):
        if stop.ms < STOP_MS:
            continue
        total_ms += stop.ms
        for place in stops[max(count - _MOST_PLACES, 0) : count]:
            if _same_place(place, stop):
                place.ms += stop.ms
                break
        else:
            stops[count] = stops[number]
            count += 1
    entropy = 0.0
    for place in stops[:count]:
        entropy += place.ms / total_ms * np.log2(total_ms / place.ms)
    found.places, found.entropy = count, entropy if count else np.nan
