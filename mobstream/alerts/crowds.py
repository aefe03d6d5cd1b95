"""Live detectors of places that are too full: beyond the usual, their seats, or an AP's limit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mobstream.alerts.declarations import Detector
from mobstream.alerts.standing import StandingAlerts
from mobstream.kernels import kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.alert import INFO, SITE, Alert
from mobstream.model.events import Array
from mobstream.model.state import State, decode_state, encode_state
from mobstream.occupancy.disclosure import shown_counts
from mobstream.occupancy.live import ApRegistry
from mobstream.occupancy.places import AP, BUILDING, FLOOR, LEVELS, ROOM, place_names
from mobstream.occupancy.store import Occupancy
from mobstream.occupancy.tables import HIGH
from mobstream.settings.declarations import Settings

# All of these are set by hand; benchmarks/live_alerts.py measures what they give.
_OVER_AT = 0.7  # A condition is over once its score falls under this share of the threshold.
_LEAST_EXCESS, _TIMES_USUAL = 15, 1.5  # A crowd is so many people more, and so many times as many.
_BEYOND_ANY = 1.5  # While another weekday stands in, it is this many times the most ever seen.
_CHANGED_SHARE = (
    0.25  # With this share of its buildings or its people unusual, the site has changed.
)
_MARGIN, _PEOPLE_MARGIN = 1.1, 2  # For the error of a count.


class Minutes(NamedTuple):
    """What the detectors of places see of some consecutive minutes."""

    occupancy: Occupancy
    settled: Array
    """For each minute, whether its usual comes from past days of the same weekday."""
    registry: ApRegistry
    settings: Settings

    def usual_people(self) -> Array:
        return np.asarray(self.occupancy.usual_people[self.occupancy.usual_row])

    def shown(self, counts: Array, place: int) -> str:
        """One of a minute's counts, as aggregate readers get it."""
        registry, least = self.registry, self.settings.min_count
        count = shown_counts(counts.astype(float), registry.places, registry.aps, least)[place]
        return "a few" if np.isnan(count) else f"{count:,.0f}"


@dataclass
class _PlaceState:
    runs: Array = field(default_factory=lambda: np.empty(0, [("id", "<i8"), ("minutes", "<i4")]))
    """For how long each place's score has been high. It is -1 while the place has an alert."""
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
                run.minutes = run.minutes + 1 if scores[row, place] >= 1 else 0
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
    """People beyond the usual, where their count is `high`, in a room, a building or a lone AP."""

    lasts_min, chronic = 5, False

    def score(self, minutes: Minutes) -> Array:
        rows, places = minutes.occupancy, minutes.registry.places
        scores = np.zeros(rows.people.shape, np.float32)
        row, place = np.nonzero(rows.marks == HIGH)
        people, usual = rows.people[row, place], rows.usual_people[rows.usual_row[row], place]
        least = np.maximum(usual + _LEAST_EXCESS, _TIMES_USUAL * usual)
        # A class that meets only today is no crowd.
        most = np.array(self.learned.get("most", [0] * len(LEVELS)))[places.level[place]]
        least = np.where(minutes.settled[row], least, np.maximum(least, _BEYOND_ANY * most))
        scores[row, place] = people / least
        scores[:, places.of_ap[places.of_ap[:, ROOM] >= 0, AP]] = 0
        scores[:, (places.level == FLOOR) | (places.level > BUILDING)] = 0
        peaks = np.zeros(len(LEVELS))
        np.maximum.at(peaks, places.level, rows.people.max(axis=0))
        self.learned["today"] = np.maximum(peaks, self.learned.get("today", 0)).tolist()
        return scores

    def learn(self) -> None:
        today = self.learned.pop("today", [0] * len(LEVELS))
        self.learned["most"] = np.maximum(
            today, 0.95 * np.array(self.learned.get("most", 0))
        ).tolist()
        self.learned.pop("changed", None)

    def explain(self, minutes: Minutes, row: int, place: int) -> tuple[str, str] | None:
        rows, registry = minutes.occupancy, minutes.registry
        usual, within = rows.usual_people[rows.usual_row[row]], _within(registry, place)
        if self._site_has_changed(minutes, row, rows.people[row, place] - usual[place]) or any(
            alert.places[-1] == within[-1] for alert in self.standing.open()
        ):
            return None
        # The clients of a dead AP, or a class that has changed rooms, are missing next door.
        near = [n for n, ap in enumerate(registry.aps) if ap.building in (within[-1], None)]
        aps = registry.places.of_ap[near, AP]
        moved = np.nan_to_num(usual[aps] * (rows.devices[row, aps] == 0))[aps >= 0].max(initial=0)
        if rows.people[row, place] - usual[place] - moved < max(_LEAST_EXCESS, moved) / 2:
            return None
        people = minutes.shown(rows.people[row], place)
        usually = minutes.shown(np.nan_to_num(usual[:]), place)
        return (
            self.declared.severity,
            f"has {people} people, where it usually has {usually} at this time",
        )

    def _site_has_changed(self, minutes: Minutes, row: int, excess: float) -> bool:
        """That is one alert, at the window's close. It holds for the rest of the day.

        A crowd of this `excess` may have come from outside, or from the rest of the site.
        """
        rows = minutes.occupancy
        people, usual = rows.people[row], rows.usual_people[rows.usual_row[row]]
        wide = rows.level == (BUILDING if BUILDING in rows.level else AP)
        in_use = np.count_nonzero(np.fmax(people, usual)[wide] >= _LEAST_EXCESS)
        many = np.count_nonzero(rows.marks[row, wide] == HIGH) >= max(3, _CHANGED_SHARE * in_use)
        leeway = _CHANGED_SHARE * usual[-1] + _LEAST_EXCESS
        if many or not -leeway < people[-1] - usual[-1] < 1.25 * excess + leeway:
            self.learned["changed"] = []
        return "changed" in self.learned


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
