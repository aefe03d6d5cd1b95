"""Anomalies and outages put into raw events, with the truth about them. Days are UTC days."""

import json
import math
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from mobstream.simulate import Scenario, Simulation
from mobstream.simulate.truth import write_inventory

DAY_S, HOUR_S = 86400, 3600
KINDS = ("swap", "clone", "used place", "unused place", "moved events")
SWAP, CLONE, USED_PLACE, UNUSED_PLACE, MOVED_EVENTS = KINDS
VISITS = ("own times", "own times, near", "regular", "regular, near")
LEAST_EVENTS = 10
"""A device is picked only on a day when it has this many events, and was seen before."""
_AWAY_S = 6 * HOUR_S
_DEGREE_M = 111_195
_CELL_M = 100


@dataclass
class Trace:
    """Events by day. The truth is kept by (day, device)."""

    days: dict
    inventory: str | None = None
    movers: set = field(default_factory=set)
    injected: dict = field(default_factory=dict)
    hit: set = field(default_factory=set)
    """Those that lost events to an outage."""

    @classmethod
    def of(cls, events, shift_h=0):
        """`shift_h` is added to every time, so that local days become UTC days."""
        days = defaultdict(list)
        for event in events:
            ts = event["ts"] + shift_h * HOUR_S
            days[int(ts // DAY_S)].append(event | {"ts": ts})
        return cls(dict(sorted(days.items())))

    def events(self):
        return [event for events in self.days.values() for event in events]

    def counts(self, day):
        return Counter(e[end] for e in self.days[day] for end in ("device", "peer") if end in e)

    def device_days(self):
        return {(day, name) for day in self.days for name in self.counts(day)}


def campus(devices, days, seed, **options):
    """The simulated campus without its scans, which need a survey."""
    simulation = Simulation(Scenario(devices, days, seed, scan_share=0, messy=False, **options))
    with tempfile.TemporaryDirectory() as folder:
        write_inventory(simulation, Path(folder) / "aps.csv")
        trace = Trace({}, (Path(folder) / "aps.csv").read_text())
    for day in simulation.days():
        number = day.start_s // DAY_S
        trace.days[number] = list(map(json.loads, b"".join(day.json_lines(10_000)).splitlines()))
        trace.movers |= {(number, str(name)) for name in simulation.device_names[day.movers]}
    return trace


def inject(trace, seed, after_days, share, kinds=KINDS[:4]):
    """On each later day, about `share` of the devices get one of the kinds, in equal numbers."""
    rng, visited, known = np.random.default_rng(seed), defaultdict(dict), set()
    odds = np.array([0.5 if kind == SWAP else 1 for kind in kinds])
    for index, day in enumerate(trace.days):
        counts = trace.counts(day)
        for event in trace.days[day]:
            visited[event["device"]].setdefault(place_of(event), event)
        names = sorted(name for name in known if counts[name] >= LEAST_EVENTS)
        known |= set(counts)
        free = [names[at] for at in rng.permutation(len(names))]
        left = len(free) - rng.binomial(len(free), share) if index >= after_days else len(free)
        while len(free) > max(left, 1):
            kind, name = kinds[rng.choice(len(kinds), p=odds / odds.sum())], free.pop()
            if kind == SWAP:
                swap(trace, [day], name, free.pop())
            elif kind == CLONE:
                clone(trace, day, name, free[rng.integers(len(free))])
            else:
                where = _new_place(visited, name, kind != UNUSED_PLACE, rng)
                if kind != MOVED_EVENTS:
                    send(trace, day, name, where, start_h=rng.uniform(0, 18))
                elif not move(trace, day, name, where, start_h=rng.uniform(8, 16)):
                    continue
                trace.injected[day, name] = kind
                visited[name][place_of(where)] = where | {"injected": True}
    return trace


def swap(trace, days, a, b):
    """The two trade names on those days. Only the first counts as injected."""
    other = {a: b, b: a}
    for day in days:
        trace.days[day] = [
            e | {end: other[e[end]] for end in ("device", "peer") if e.get(end) in other}
            if e["device"] in other or e.get("peer") in other
            else e
            for e in trace.days[day]
        ]
    trace.injected |= {(days[0], a): SWAP, (days[0], b): SWAP}


def clone(trace, day, name, donor):
    """A second device, which goes wherever the donor goes, uses the name too."""
    events = trace.days[day]
    events += [event | {"device": name} for event in events if event["device"] == donor]
    trace.injected[day, name] = CLONE


def send(trace, day, name, where, start_h):
    """Replace six hours of a device's events by ones like `where`, ten minutes apart."""
    start = day * DAY_S + int(start_h * HOUR_S)
    end = start + _AWAY_S
    kept = [e for e in trace.days[day] if e["device"] != name or not start <= e["ts"] <= end]
    there = [where | {"device": name, "ts": ts} for ts in range(start, end, 600)]
    if "ap" in where:
        there[0]["event"] = "join"
        there.append(there[0] | {"ts": end, "event": "leave"})
    trace.days[day] = kept + there


def move(trace, day, name, where, start_h):
    """Put six hours of a device's own events, gaps and all, at `where`, if it has enough."""
    start, events = day * DAY_S + start_h * HOUR_S, trace.days[day]
    theirs = [
        at
        for at, e in enumerate(events)
        if (e["device"], e["type"]) == (name, where["type"]) and 0 <= e["ts"] - start < _AWAY_S
    ]
    for at in theirs if len(theirs) >= LEAST_EVENTS else ():
        events[at] = events[at] | {key: where[key] for key in where if key != "accuracy_m"}
    return len(theirs) >= LEAST_EVENTS


def inject_visits(trace, seed, after_days, share):
    """Six hours at a spot that three others use, over 150 m from every fix of the device so far.

    It works in metres and knows nothing of cells. Each visit is one of `VISITS`: at the device's
    own fix times or at regular ones, and near its own places (150 to 300 m) or at any distance.
    """
    rng, past = np.random.default_rng(seed), defaultdict(list)
    origin = trace.events()[0]
    scale = _DEGREE_M * np.array([1, math.cos(math.radians(origin["lat"]))])

    def metres(fixes):
        good = [(e["lat"], e["lon"]) for e in fixes if e["accuracy_m"] <= _CELL_M]
        return np.reshape(good, (-1, 2)) * scale

    for index, day in enumerate(trace.days):
        known, today = set(past), defaultdict(list)
        for event in trace.days[day]:
            today[event["device"]].append(event)
        for name, fixes in today.items():
            past[name].append(metres(fixes))
        names = sorted(name for name in known if len(today[name]) >= LEAST_EVENTS)
        chosen = [name for name in names if index >= after_days and rng.random() < share]
        trees = {name: KDTree(np.concatenate(past[name])) for name in past} if chosen else {}
        for name in chosen:
            kind, start = (
                VISITS[rng.integers(len(VISITS))],
                day * DAY_S + rng.uniform(0, 18) * HOUR_S,
            )
            times = [e["ts"] for e in today[name] if 0 <= e["ts"] - start < _AWAY_S]
            if "regular" in kind:
                times = np.arange(start, start + _AWAY_S, rng.choice([300, 600, 1200])).tolist()
            spot = _shared_spot(trees, name, 300 if "near" in kind else np.inf, rng)
            if spot is None or len(times) < LEAST_EVENTS:
                continue
            points = spot + rng.normal(0, scatter_m := rng.uniform(5, 30), (len(times), 2))
            trace.days[day] = [
                e
                for e in trace.days[day]
                if e["device"] != name or not 0 <= e["ts"] - start < _AWAY_S
            ] + [
                {"type": "gps", "ts": ts, "device": name, "lat": lat, "lon": lon}
                | {"accuracy_m": 1.5 * scatter_m}
                for ts, (lat, lon) in zip(times, (points / scale).tolist(), strict=True)
            ]
            trace.injected[day, name] = kind
            past[name].append(spot[None])
    return trace


def _shared_spot(trees, name, within_m, rng):
    """Another device's fix, with fixes of three others within 50 m. None if there is none."""
    others = [tree for other, tree in trees.items() if other != name and tree.n]
    spots = np.concatenate([tree.data[rng.integers(tree.n, size=40)] for tree in others])
    apart_m = trees[name].query(spots)[0]
    spots = spots[(apart_m > 150) & (apart_m < within_m)]
    spots = spots[sum(tree.query(spots)[0] < 50 for tree in others) >= 3]
    return spots[rng.integers(len(spots))] if len(spots) else None


def black_out(trace, day, start_h, hours, lost=lambda event: True):
    """Drop the events of those hours that are `lost`."""
    start, kept = day * DAY_S + start_h * HOUR_S, []
    for event in trace.days[day]:
        if start <= event["ts"] < start + hours * HOUR_S and lost(event):
            trace.hit.add((day, event["device"]))
        else:
            kept.append(event)
    trace.days[day] = kept


def place_of(event):
    """An AP, a cell, or None."""
    if "lat" in event and event.get("accuracy_m", 0) <= _CELL_M:
        east = event["lon"] * math.cos(math.radians(round(event["lat"])))
        return event["lat"] * _DEGREE_M // _CELL_M, east * _DEGREE_M // _CELL_M
    if "x" in event:
        return event["y"] // _CELL_M, event["x"] // _CELL_M
    return event.get("ap")


def _new_place(visited, name, used, rng):
    """An AP that it has never joined or, if it has joined none, a spot 200 m from all its fixes.

    A used place is that of another device, each pair of device and place being equally likely.
    An unused one is a new AP, or 1 to 5 km from such a place.
    """
    own = visited[name]
    by_ap = any(isinstance(place, str) for place in own)
    cells = [place for place in own if isinstance(place, tuple)]
    steps = range(-2, 3)
    near = {(y + dy, x + dx) for y, x in cells for dy in steps for dx in steps} | set(own)
    others = list(visited)
    for attempt in range(100_000):
        places = visited[others[rng.integers(len(others))]]
        if (at := rng.integers(300)) >= len(places):
            continue
        place, event = list(places.items())[at]
        if place is None or isinstance(place, str) != by_ap or "injected" in event:
            continue
        if by_ap and not used:
            return {"type": "assoc", "ap": f"annex-{rng.integers(10**6)}"}
        if by_ap and (place not in near or attempt > 50_000):
            return {"type": "assoc", "ap": place}
        if not by_ap:
            where = _shifted(event, 0 if used else rng.uniform(1000, 5000), rng.uniform(0, 7))
            taken = not used and any(place_of(where) in other for other in visited.values())
            if place_of(where) not in near and not taken:
                return where
    raise ValueError(f"{name} has been everywhere")


def _shifted(fix, metres, angle):
    north, east = metres * math.sin(angle), metres * math.cos(angle)
    if "x" in fix:
        return {"type": "gps", "x": fix["x"] + east, "y": fix["y"] + north}
    east /= math.cos(math.radians(fix["lat"]))
    degrees = {"lat": fix["lat"] + north / _DEGREE_M, "lon": fix["lon"] + east / _DEGREE_M}
    return {"type": "gps", "accuracy_m": 20, **degrees}
