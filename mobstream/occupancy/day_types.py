"""The types of day that a site has had, such as a Monday in term, and which of them a day is.

Counts are compared as square roots, √(count + ⅜), whose chance variation is about ½ at any size
(Anscombe, 1948). A day is an array by series (devices, people), five-minute slot and place.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mobstream.model.events import Array
from mobstream.model.periods import HOLIDAY

SLOTS_AN_HOUR = 12
SLOTS = 24 * SLOTS_AN_HOUR
DEVICES, PEOPLE = range(2)
OFFSET = np.float32(3 / 8)
EMPTY = np.sqrt(OFFSET)
_UNKNOWN = 255
_DECODED = np.append(np.arange(_UNKNOWN), np.nan).astype(np.float32)
_SUNDAY = 6

# All of these are set by hand; benchmarks/campus.py measures what they give.
IN_USE = np.sqrt(3 + OFFSET)  # A slot with fewer people, there or expected, shows nothing.
DAY_TO_DAY = 0.05  # Beyond chance, a count is taken to vary by this share of itself.
_ALIKE = 0.2  # Two hours whose roots differ by this mean square are alike but for chance.
_MOST_MISFIT = 4  # Chance deviations, so that no one place makes a day's type.
_TYPES_A_WEEKDAY = 3
_FADE_A_WEEK = 0.8
_DAYS_LOGGED = 400
# What the day's counts must outweigh, for a type to be taken in place of the likeliest.
_PLAUSIBLE, _UNLIKELY = 0.3, 1.0
_MOST_FOR_SHORTFALL, _MOST_FOR_EXCESS = 0.4, 1.5
"""Of one place. A place can be empty for many reasons, so it takes three to show another type of
day. People in the very places and hours of another type are not there by chance."""
_CHANCE_Z, _Z_A_COST = 2, 40  # A slot at z deviations costs (|z| − 2)² / 40.
_ORDINARY_DAYS = 28  # Days whose misfits are kept. The calmest third show what is ordinary.
_NEVER_ORDINARY = 3  # A day's mean misfit. Such days may be all there are, after empty ones.
_DRIFT_SLACK, _DRIFT_THRESHOLD = 0.3, 5.0  # Page and Hinkley's δ and λ, in deviations and hours.

LOGGED_DAY = np.dtype([("day", "<i4"), ("type", "<i4"), ("changed", "?")])
"""A day's ordinal, the `born` of its type, and whether that differs from its weekday's last two."""


def weekday(day: int) -> int:
    """Of an ordinal, from 0 for Monday."""
    return (day - 1) % 7


def is_weekend(day: int | Array) -> Array:
    return np.asarray((day - 1) % 7 >= 5)


@dataclass(eq=False)
class DayType:
    """The mean of some days, at a byte a count. In every array the last axis is the place."""

    codes: Array
    step: Array
    """The root that a code of 1 stands for, less `EMPTY`."""
    departed: Array
    """Where its last day was unusually high, and low, as bits along the slots."""
    born: int
    """The ordinal of its first day, by which it is known."""
    last: int
    days: int

    def __post_init__(self) -> None:
        self.codes.flags.writeable = False  # So a checkpoint can share it, and need not copy it.

    @classmethod
    def of(cls, roots: Array, born: int, departed: Array | None = None) -> "DayType":
        """One day. NaN is a count that is unknown."""
        step = np.nan_to_num(np.fmax.reduce(roots, axis=1) - EMPTY) / np.float32(_UNKNOWN - 1)
        scaled = (roots - EMPTY) / np.maximum(step, 1e-9)[:, None] + np.float32(0.5)
        if departed is None:
            departed = np.zeros((2, SLOTS // 8, roots.shape[2]), np.uint8)
        return cls(np.fmin(scaled, _UNKNOWN).astype(np.uint8), step, departed, born, born, 1)

    def roots(self, slots: slice = slice(None), places: Array | slice = slice(None)) -> Array:
        roots = _DECODED.take(self.codes[:, slots, places])
        roots *= self.step[:, None, places]
        roots += EMPTY
        return np.asarray(roots)

    def peak(self) -> Array:
        """About the most people at each place."""
        return np.asarray((self.step[PEOPLE] * (_UNKNOWN - 1)) ** 2)

    def misfit(self, day: Array, places: Array) -> Array:
        """For each hour of a day, its mean distance at some places, in chance deviations."""
        seen, expected = day[:, :, places], self.roots(places=places)
        # A type that came from an earlier release knows only devices.
        series = DEVICES if np.isnan(expected[PEOPLE]).all() else PEOPLE
        larger = np.maximum(seen[series], expected[series])
        distance = 2 * abs(seen[series] - expected[series]) / np.hypot(1, DAY_TO_DAY * larger)
        in_use = larger >= IN_USE
        total = np.where(in_use, distance.clip(max=_MOST_MISFIT), 0).reshape(24, -1).sum(axis=1)
        slots = in_use.reshape(24, -1).sum(axis=1)
        return np.asarray(total / np.where(slots, slots.clip(min=SLOTS_AN_HOUR), np.nan))

    def steadied(self, others: list["DayType"], places: slice) -> "DayType":
        """Each hour at these places averaged with that of other types, as far as they are alike."""
        if not others:
            return self
        own = self.roots(places=places).reshape(2, 24, SLOTS_AN_HOUR, -1)
        change, weights = np.zeros_like(own), np.float32(self.days)
        for other in others:
            difference = other.roots(places=places).reshape(own.shape) - own
            squares = np.einsum("dhsp,dhsp->dhp", difference, difference)[:, :, None]
            weight = (_ALIKE / np.maximum(squares / SLOTS_AN_HOUR, _ALIKE)) ** 2
            if (unknown := np.isnan(weight)).any():
                difference, weight[unknown] = np.nan_to_num(difference), 0
            change += weight * difference
            weights = weights + weight
        return self._with((own + change / weights).reshape(2, SLOTS, -1), places)

    def overlaid(self, other: "DayType", where: Array) -> "DayType":
        """With another's counts in the slots whose bits are set."""
        if not len(places := np.flatnonzero(where.any(axis=0))):
            return self
        taken = np.unpackbits(where[:, places], axis=0)
        return self._with(np.where(taken, *(t.roots(places=places) for t in (other, self))), places)

    def _with(self, roots: Array, places: Array | slice) -> "DayType":
        part, codes, step = DayType.of(roots, self.born), self.codes.copy(), self.step.copy()
        codes[:, :, places], step[:, places] = part.codes, part.step
        return replace(self, codes=codes, step=step)

    def reindexed(self, move: Callable[[Array, float], Array]) -> "DayType":
        """`move` puts an array in the new order of places, with a value for the new ones."""
        codes, departed = move(self.codes, _UNKNOWN), move(self.departed, 0)
        return replace(self, codes=codes, step=move(self.step, 0), departed=departed)


class Candidate(NamedTuple):
    """A type that a day may turn out to be, and how much evidence it takes to believe that."""

    type: DayType
    cost: float
    own: bool
    """Whether it is of the day's own weekday. Any other only stands in."""


@dataclass
class DayLog:
    """The type of each past day, and how well the latest days fitted theirs."""

    days: Array = field(default_factory=lambda: np.empty(0, LOGGED_DAY))
    misfits: Array = field(default_factory=lambda: np.empty((0, 24), np.float32))
    """By day and hour, in chance deviations. NaN where nobody was there or expected."""

    def add(self, day: int, found: DayType, misfit: Array | None) -> None:
        earlier = self.days[self.days["day"] % 7 == day % 7]
        changed = bool(len(earlier) and found.born not in earlier["type"][-2:])
        row = np.array((day, found.born, changed), LOGGED_DAY)
        self.days = np.append(self.days[-_DAYS_LOGGED:], row)
        if misfit is None or np.isnan(misfit).all():
            return
        if np.nanmean(misfit) < _NEVER_ORDINARY:
            self.misfits = np.vstack([self.misfits[1 - _ORDINARY_DAYS :], misfit], dtype=np.float32)

    def like(self, day: int) -> Array:
        """The past working days if this is one, and else the past weekend days."""
        return np.asarray(self.days[is_weekend(self.days["day"]) == is_weekend(day)])

    def types_in_week(self, day: int) -> set[int]:
        """Those of the like days in the week, from Monday, that holds `day`."""
        like = self.like(day)
        return set(like["type"][(like["day"] - 1) // 7 == (day - 1) // 7].tolist())

    def drifts(self, misfit: Array) -> bool:
        """Whether a day's hourly misfits are more than the site's ordinary days have shown."""
        today = misfit[~np.isnan(misfit)]
        calmest = self.misfits[np.argsort(np.nanmean(self.misfits, axis=1), kind="stable")]
        ordinary = calmest[: len(calmest) // 3 + 1].ravel()
        ordinary = ordinary[~np.isnan(ordinary)] if len(ordinary) else np.ones(24)
        # The test cannot fire below this, and loading it takes longer than closing a small window.
        if np.maximum(today - min(ordinary.mean(), 1), 0).sum() <= _DRIFT_THRESHOLD:
            return False
        from river.drift import PageHinkley

        detector = PageHinkley(1, _DRIFT_SLACK, _DRIFT_THRESHOLD, mode="up")
        # A few ordinary days are repeated, or today's own hours would pull the mean up.
        for value in np.resize(ordinary, max(len(ordinary), 5 * 24)).tolist():
            detector.update(value)
        for value in today.tolist():
            detector.update(value)
            if detector.drift_detected:
                return True
        return False


def candidates(
    types: list[DayType], log: DayLog, day: int, kind_of: Callable[[int], str]
) -> list[Candidate]:
    """What a day may be, from the days before it and from the calendar."""
    like, by_birth = log.like(day), {each.born: each for each in types}
    own = [each for each in types if weekday(each.born) == weekday(day)]
    costs = {each.born: _UNLIKELY for each in own}
    if not len(like):
        return []
    last = int(like["type"][-1])
    same_weekday = like[like["day"] % 7 == day % 7]
    since = like[like["day"] >= same_weekday["day"].max(initial=0)]
    followed = like[1:][(like["type"][:-1] == last) & (like["day"][1:] % 7 == day % 7)]
    votes: dict[int, float] = {}
    for then, born, _ in followed[np.isin(followed["type"], list(costs))].tolist():
        votes[born] = votes.get(born, 0) + _FADE_A_WEEK ** ((day - then) / 7)
    last_week = [int(born) for born in same_weekday["type"][-1:] if born in costs]
    costs |= dict.fromkeys([*votes, *last_week], _PLAUSIBLE)
    if votes:
        costs[max(votes, key=votes.__getitem__)] = 0
    elif last_week and (since["changed"].all() or not like["changed"][-1]):
        costs[last_week[0]] = 0
    elif last in by_birth:
        costs[last] = 0  # Things have changed since this weekday last came.
    if like["changed"][-1] and last in by_birth:
        costs.setdefault(last, _PLAUSIBLE)
    sundays = [each for each in types if weekday(each.born) == _SUNDAY and not is_weekend(day)]
    day_off = max(sundays, key=lambda each: each.last, default=None)
    if day_off:
        costs[day_off.born] = _UNLIKELY
    if (kind := kind_of(day)) != kind_of(int(like["day"][-1])):
        alike = [
            t for t in types if kind_of(t.last) == kind and is_weekend(t.born) == is_weekend(day)
        ]
        named = max(alike, key=lambda each: (each in own, each.last), default=None)
        if named := named or (day_off if kind == HOLIDAY else None):
            costs = {born: max(cost, _UNLIKELY) for born, cost in costs.items()} | {named.born: 0}
    found = [Candidate(by_birth[born], cost, by_birth[born] in own) for born, cost in costs.items()]
    return sorted(found, key=lambda each: (each.cost, -each.type.last))


def likeliest(choices: list[Candidate], deviations: Array) -> Array:
    """The number of the best choice before each slot of a day, and after the last.

    `deviations` are the day's from each choice, by choice, slot and place.
    """
    cost = np.nan_to_num(np.maximum(abs(deviations) - _CHANCE_Z, 0)) ** 2 / _Z_A_COST
    total = np.zeros((len(choices), deviations.shape[1] + 1))
    for side, most in ((deviations < 0, _MOST_FOR_SHORTFALL), (deviations > 0, _MOST_FOR_EXCESS)):
        total[:, 1:] += np.minimum((cost * side).cumsum(axis=1), most).sum(axis=2)
    return np.asarray((total + [[each.cost] for each in choices]).argmin(axis=0))


def with_room_for(types: list[DayType], day: int) -> list[DayType]:
    """The types, less the one of this weekday that is of least use if there are too many."""
    own = [each for each in types if weekday(each.born) == weekday(day)]
    if len(own) < _TYPES_A_WEEKDAY:
        return types
    least = min(own, key=lambda each: each.days * _FADE_A_WEEK ** ((day - each.last) / 28))
    return [each for each in types if each is not least]
