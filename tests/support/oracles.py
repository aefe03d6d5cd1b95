"""Slow and obvious twins of stays and contacts. They paint every second of every device's day."""

import itertools
from collections import defaultdict

import numpy as np

ORDER = {"leave": 0, "seen": 1, "join": 2}


def ap_by_second(events, start, end, timeout_s):
    """Each device's AP in each second of a window, or "". Knows joins, leaves and keep-alives."""
    history = defaultdict(list)
    for event in events:
        if event["type"] == "assoc" and event["ts"] < end:
            history[event["device"]].append((int(event["ts"]), ORDER[event["event"]], event["ap"]))
    painted = {}
    for device, steps in history.items():
        where = np.full(end - start, "", object)
        here = heard = None
        for ts, action, ap in sorted(steps):
            now = max(ts - start, 0)
            if action != ORDER["leave"]:
                where[now:] = ""
                where[now : max(ts + timeout_s - start, 0)] = ap
                here, heard = ap, ts
            elif ap == here:
                where[max(heard - start, 0) : now] = ap
                where[now:] = ""
                here = None
        painted[device] = where
    return painted


def point_by_second(events, start, end, hold_s, radius_m, axes=("lat", "lon")):
    """Each device's two coordinates in each second of a window, or NaN."""
    painted = defaultdict(lambda: np.full((end - start, 2), np.nan))
    fixes = [e for e in events if e["type"] == "gps" and start - hold_s <= e["ts"] < end]
    for event in sorted(fixes, key=lambda e: (e["ts"], -e.get("accuracy_m", 1e9))):
        now, where = int(event["ts"]) - start, painted[event["device"]]
        where[max(now, 0) : now + hold_s] = np.nan
        if event.get("accuracy_m", 0) <= radius_m:
            where[max(now, 0) : now + hold_s] = [event[axis] for axis in axes]
    return dict(painted)


def haversine_m(one, other):
    (lat1, lon1), (lat2, lon2) = np.radians(one).T, np.radians(other).T
    a = (
        np.sin((lat2 - lat1) / 2) ** 2
        + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * 6_371_008.8 * np.arcsin(np.sqrt(a))


def euclidean_m(one, other):
    return np.hypot(*(one - other).T)


def contact_seconds(events, start, end, *, timeout_s=7200, hold_s=1800, radius_m=100, **more):
    """Every pair's seconds in contact. `more` takes min_s, ap_points, plan and spots."""
    axes, distance_m = (
        (("x", "y"), euclidean_m) if more.get("plan") else (("lat", "lon"), haversine_m)
    )
    aps = ap_by_second(events, start, end, timeout_s)
    fixes = point_by_second(events, start, end, hold_s, radius_m, axes)
    spots = point_by_second(more.get("spots", []), start, end, hold_s, 1e9, ("x", "y"))
    known, nowhere = more.get("ap_points", {}), (np.nan, np.nan)
    anchors = {d: np.array([known.get(ap, nowhere) for ap in aps[d]]) for d in aps if known}
    stated = defaultdict(lambda: np.zeros(end - start, bool))
    for event in events:
        if event["type"] == "contact":
            first = int(event["ts"]) - start
            pair = tuple(sorted((event["device"], event["peer"])))
            stated[pair][max(first, 0) : max(first + event["duration_s"], 0)] = True
    found = {}
    devices = sorted({*aps, *fixes, *spots, *itertools.chain(*stated)})
    for a, b in itertools.combinations(devices, 2):
        together = stated[a, b].copy() if (a, b) in stated else np.zeros(end - start, bool)
        is_stated = together.any()
        if a in aps and b in aps:
            together |= (aps[a] == aps[b]) & (aps[a] != "")
        for mine, theirs, reach_m in (
            (fixes, fixes, radius_m),
            (fixes, anchors, radius_m),
            (anchors, fixes, radius_m),
            (spots, spots, 10),
        ):
            if a in mine and b in theirs:
                both = ~np.isnan(mine[a][:, 0] + theirs[b][:, 0])
                measure_m = euclidean_m if mine is spots else distance_m
                together[both] |= measure_m(mine[a][both], theirs[b][both]) <= reach_m
        if is_stated or together.sum() >= max(more.get("min_s", 60), 1):
            found[a, b] = int(together.sum())
    return found
