"""Live detectors of places that are too full: beyond the usual, their seats, or an AP's limit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from mobstream.alerts.declarations import Detector
from mobstream.alerts.standing import StandingAlerts
from mobstream.kernels import kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.alert import INFO, SITE, Alert
from mobstream.model.events import HOUR_MS, MINUTE_MS, Array
from mobstream.model.state import State, decode_state, encode_state
from mobstream.occupancy.live import ApRegistry
from mobstream.occupancy.places import AP, BUILDING, FLOOR, LEVELS, ROOM, place_names
from mobstream.occupancy.store import Occupancy
from mobstream.occupancy.tables import HIGH
from mobstream.settings.declarations import Settings

# All of these are set by hand; benchmarks/live_alerts.py measures what they give.
_OVER_AT = 0.7  # A condition is over once its score falls under this share of the threshold.
_MOST_HASTE = 3.0  # A higher score brings its alert sooner, by up to this factor.
_LEAST_EXCESS, _TIMES_USUAL = 15, 1.5  # A crowd is so many people more, and so many times as many.
_TIMES_USUAL_IF_QUIET = 3  # On a day without classes, a library fills without any crowd.
_BUILDING_FACTOR = 1.7  # A whole building's count drifts with holidays and the weather.
_PEAK_KEPT, _HELD_KEPT = 0.7, 0.98  # Each day.
_CHANGED_SHARE = 0.25  # With this share of its people more, or fewer, the site has changed.
_CHANGE_HOLDS_MS = 4 * HOUR_MS
_APS_A_CROWD, _DEVICES_A_PERSON = 8, 3
_MARGIN, _PEOPLE_MARGIN = 1.1, 2  # For the error of a count.

_HELD = np.dtype([("id", "<i8"), ("people", "<f2", (2, 48, 3))])
"""For working days and weekends, in the middle of each half hour: today's count at a place, and its
second largest and largest of earlier days."""


class Minutes(NamedTuple):
    """What the detectors of places see of some consecutive minutes."""

    occupancy: Occupancy
    settled: Array
    """For each minute, whether its usual comes from past days of the same weekday."""
    hour: datetime
    """The local one that holds them all."""
    registry: ApRegistry
    settings: Settings

    def shown(self, counts: Array, place: int) -> str:
        """One of a minute's counts, as aggregate readers get it."""
        count = self.registry.disclosure.shown(counts.astype(float), self.settings.min_count)[place]
        return "a few" if np.isnan(count) else f"{count:,.0f}"


@dataclass
class _PlaceState:
    runs: Array = field(default_factory=lambda: np.empty(0, [("id", "<i8"), ("minutes", "<f4")]))
    """For how long each place's score has been high. It is -1 while the place has an alert."""
    held: Array = field(default_factory=lambda: np.empty(0, _HELD))
    standing: StandingAlerts = field(default_factory=StandingAlerts)
    learned: dict[str, list[float]] = field(default_factory=dict)


class PlaceDetector(ABC):
    """A place's alert is raised once its score has reached the floor for `lasts_min` minutes.

    Whatever the detector puts in `learned` outlasts a restart.
    """

    lasts_min, chronic = 15, True
    """With `chronic`, a fault that comes back opens its earlier alert again."""

    def __init__(self, declared: Detector, state: State) -> None:
        self.declared, self._state = declared, decode_state(_PlaceState, state)
        self.standing, self.learned = self._state.standing, self._state.learned

    @abstractmethod
    def score(self, minutes: Minutes) -> Array:
        """A row for each minute, and a column for each of the first so many places."""

    @abstractmethod
    def explain(self, minutes: Minutes, row: int, place: int) -> tuple[str, str] | None:
        """A severity, and a sentence without its subject; or None if it is no news after all."""

    def learn(self) -> None:  # noqa: B027
        """Take in a day that is over."""

    def stored(self) -> State:
        return encode_state(self._state)

    def alerts(self, minutes: Minutes) -> Iterator[Alert]:
        scores, places = self.score(minutes) / self.declared.floor, minutes.registry.places
        ids, runs = places.ids[: scores.shape[1]], self._state.runs
        if not np.array_equal(ids, runs["id"]):
            runs = self._state.runs = IdTable(runs).take(ids)
            self.standing.keep(set(map(str, ids.tolist())), minutes.occupancy.instants[0])
        row, raised = 0, np.zeros(len(ids), np.int8)
        while row < len(scores):
            row = _until_a_change(scores, runs, self.lasts_min, row, raised)
            ts = minutes.occupancy.instants[row - 1]
            for place in np.flatnonzero(raised).tolist():
                if raised[place] < 0:
                    yield from self.standing.calm(str(ids[place]), ts)
                elif found := self.explain(minutes, row - 1, place):
                    name, score = places.names[place], round(float(scores[row - 1, place]), 2)
                    alert = Alert(
                        ts, self.declared.kind, name, found[0], f"{name} {found[1]}.", SITE
                    )
                    alert = alert._replace(places=_within(minutes.registry, place), score=score)
                    yield from self.standing.hold(str(ids[place]), alert, self.chronic)
        yield from self.standing.ended(minutes.occupancy.instants[-1])


@kernel
def _until_a_change(scores: Array, runs: Array, lasts_min: int, row: int, raised: Array) -> int:
    """Returns the row after the next in which a condition starts (1 in `raised`) or ends (-1)."""
    changed = False
    while row < len(scores) and not changed:
        for place, run in enumerate(runs):
            if run.minutes < 0:
                raised[place] = -(not scores[row, place] >= _OVER_AT)
                run.minutes -= raised[place]
            else:
                score = scores[row, place]
                run.minutes = run.minutes + min(score, _MOST_HASTE) if score >= 1 else 0
                raised[place] = run.minutes >= lasts_min
                run.minutes = -1 if raised[place] else run.minutes
            changed |= raised[place] != 0
        row += 1
    return row


def _within(registry: ApRegistry, place: int) -> tuple[str, ...]:
    """A place's name, and those of the places that hold it."""
    places = registry.places
    level = places.level[place]
    if level >= BUILDING:
        return (places.names[place],)
    ap = registry.aps[int(np.argmax(places.of_ap[:, level] == place))]
    return tuple(filter(None, place_names(ap)[level:]))


class Surge(PlaceDetector):
    """People beyond the usual, where their count is `high`, in a room, a building or a lone AP.

    When the rest of the site is busier too, as at a term's start, that is one alert at the
    window's close and none here.
    """

    lasts_min, chronic = 12, False

    def score(self, minutes: Minutes) -> Array:
        rows, places = minutes.occupancy, minutes.registry.places
        busier, quieter = self._site_departures(minutes)
        # Guests who are heard at no door are taken for laptops, so devices can show a crowd too.
        guests = (rows.devices - rows.usual[rows.usual_row]) / _DEVICES_A_PERSON
        usual = rows.usual_people[rows.usual_row]
        uncounted = (guests > np.maximum(rows.people - usual, usual)) & minutes.settled[:, None]
        row, place = np.nonzero((rows.marks == HIGH) | uncounted)
        usual = usual[row, place]
        people = np.fmax(rows.people[row, place], usual + guests[row, place])
        times = np.where(quieter[row], _TIMES_USUAL_IF_QUIET, _TIMES_USUAL)
        times = times * np.where(places.level[place] == BUILDING, _BUILDING_FACTOR, 1)
        least = np.maximum(usual + _LEAST_EXCESS, times * usual)
        # While another weekday stands in, any class is new. It is no larger than yesterday's.
        hours = slice(max(minutes.hour.hour - 2, 0), minutes.hour.hour + 3)
        most = self._peaks("before")[hours].max(axis=0)[places.level[place]]
        least = np.maximum(least, _TIMES_USUAL * most * ~minutes.settled[row])
        # A class that was cancelled last week is no crowd, in a room that often has one now.
        often = self._held(minutes, row, place)
        least = np.maximum(least, _TIMES_USUAL * often)
        scores = np.zeros(rows.people.shape, np.float32)
        scores[row, place] = people / least * ~busier[row]
        scores[:, places.of_ap[places.of_ap[:, ROOM] >= 0, AP]] = 0
        scores[:, (places.level == FLOOR) | (places.level > BUILDING)] = 0
        peaks = self._peaks("today")
        np.maximum.at(peaks[minutes.hour.hour], places.level, rows.people.max(axis=0))
        self.learned["today"] = peaks.ravel().tolist()
        return scores

    def learn(self) -> None:
        peaks = np.maximum(self._peaks("today"), _PEAK_KEPT * self._peaks("before"))
        self.learned |= {"before": peaks.ravel().tolist(), "today": []}
        held = self._state.held["people"]
        held[:] = np.sort(held) * np.array([0, _HELD_KEPT, _HELD_KEPT], np.float16)

    def _held(self, minutes: Minutes, row: Array, place: Array) -> Array:
        """What places have held on two earlier days, around these minutes. It notes today's."""
        rows, ids, hour = minutes.occupancy, minutes.registry.places.ids, minutes.hour
        if not np.array_equal(ids, self._state.held["id"]):
            self._state.held = IdTable(self._state.held).take(ids)
        held = self._state.held["people"][:, int(hour.weekday() >= 5)]
        minute = (np.array(rows.instants) - int(hour.timestamp()) * 1000) // MINUTE_MS
        slot = 2 * hour.hour + (minute + 14) // 30
        for at in np.flatnonzero(minute % 30 == 15):
            held[:, slot[at], 0] = rows.people[at].clip(max=np.finfo(np.float16).max)
        return np.asarray(np.maximum(held[place, slot[row] - 1, 1], held[place, slot[row] % 48, 1]))

    def _peaks(self, day: str) -> Array:
        """The most people in any one place, by hour and level."""
        return np.resize(np.array(self.learned.get(day) or [0], float), (24, len(LEVELS)))

    def _site_departures(self, minutes: Minutes) -> tuple[Array, Array]:
        """For each minute: whether the site has lately been busier, and is quieter, than usual.

        Neither counts the building that departs most, where the crowd or the evacuation may be.
        """
        rows, ts = minutes.occupancy, np.array(minutes.occupancy.instants)
        wide = np.flatnonzero(rows.level == (BUILDING if BUILDING in rows.level else AP))
        usual = rows.usual_people[:, [*wide, -1]][rows.usual_row]
        excess = np.nan_to_num(rows.people[:, [*wide, -1]] - usual)
        leeway = _CHANGED_SHARE * np.nan_to_num(usual[:, -1]) + _LEAST_EXCESS
        most, least = (extreme(excess[:, :-1], axis=1, initial=0) for extreme in (np.max, np.min))
        # Where only APs are known, one crowd fills several.
        busy = excess[:, -1] - most * (1 if BUILDING in rows.level else _APS_A_CROWD) > leeway
        last = np.maximum.accumulate(np.maximum(ts * busy, self.learned.get("busier", [0])))
        self.learned["busier"] = [float(last[-1])]
        return ts < last + _CHANGE_HOLDS_MS, excess[:, -1] - least < -leeway

    def explain(self, minutes: Minutes, row: int, place: int) -> tuple[str, str] | None:
        rows, registry = minutes.occupancy, minutes.registry
        usual = np.nan_to_num(rows.usual_people[rows.usual_row[row]])
        outermost = _within(registry, place)[-1]
        if any(alert.places[-1] == outermost for alert in self.standing.open()):
            return None
        # The clients of a dead AP, or a class that has changed rooms, are missing next door.
        near = [n for n, ap in enumerate(registry.aps) if ap.building in (outermost, None)]
        aps = registry.places.of_ap[near, AP]
        moved = (usual[aps] * (rows.devices[row, aps] == 0))[aps >= 0].max(initial=0)
        devices = np.nan_to_num(rows.usual[rows.usual_row[row]])
        excess = rows.people[row, place] - usual[place]
        guests = (rows.devices[row, place] - devices[place]) / _DEVICES_A_PERSON
        if max(excess, guests) - moved < max(_LEAST_EXCESS, moved) / 2:
            return None
        counts = (rows.devices[row], devices) if guests > excess else (rows.people[row], usual)
        count, usually = (minutes.shown(each, place) for each in counts)
        unit = "devices" if guests > excess else "people"
        reason = f"has {count} {unit}, and usually {usually} at this time"
        if rows.level[place] == BUILDING:
            rooms = np.setdiff1d(registry.places.of_ap[near, ROOM], [-1])
            for room in rooms[2 * rows.people[row, rooms] > rows.people[row, place]][:1]:
                reason += f". Most of them are in {rows.names[room]}"
        return self.declared.severity, reason


class OverCapacity(PlaceDetector):
    """People over a room's seats. It is only `info` where that is the room's usual."""

    def score(self, minutes: Minutes) -> Array:
        rows = minutes.occupancy
        size = rows.level.searchsorted(ROOM + 1)
        return np.asarray(rows.people[:, :size] / (rows.capacity[:size] * _MARGIN + _PEOPLE_MARGIN))

    def explain(self, minutes: Minutes, row: int, place: int) -> tuple[str, str]:
        rows, seats = minutes.occupancy, minutes.occupancy.capacity[place]
        usual = rows.usual_people[rows.usual_row[row], place]
        news = np.isnan(usual) or (minutes.settled[row] and rows.marks[row, place] == HIGH)
        reason = f"has {minutes.shown(rows.people[row], place)} people, and {seats:,.0f} seats"
        return self.declared.severity if news else INFO, reason


class Overload(PlaceDetector):
    """Devices over `occupancy.ap_limit`, at an AP."""

    lasts_min = 30

    def score(self, minutes: Minutes) -> Array:
        rows = minutes.occupancy
        size = rows.level.searchsorted(AP + 1)
        return np.asarray(rows.devices[:, :size] / np.float32(minutes.settings.ap_limit * _MARGIN))

    def explain(self, minutes: Minutes, row: int, place: int) -> tuple[str, str]:
        devices = minutes.shown(minutes.occupancy.devices[row], place)
        reason = f"has {devices} devices, over its limit of {minutes.settings.ap_limit:,}"
        return self.declared.severity, reason
