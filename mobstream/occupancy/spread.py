"""How far a place's count of people strays from the usual, and when that is unusual.

All of it works on the square roots of counts, as day_types.py does.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from river import stats

from mobstream.model.events import Array
from mobstream.occupancy.day_types import DAY_TO_DAY, IN_USE, OFFSET, PEOPLE, SLOTS, Candidate
from mobstream.occupancy.tables import HIGH, LOW

# All of these are set by hand; benchmarks/campus.py measures what they give.
_LEEWAY = 2  # Slots by which a class may start or end early or late.
_LEAST_DIFFERENCE = 5  # People.
_LEAST_LIMIT, _TAIL = 3.5, 0.995
"""A count is unusual beyond 3.5 deviations, or beyond this quantile of an ordinary day's."""
_DAYS_OF_TAILS = 21
_PRIOR_SLOTS, _MOST_SLOTS = 100, 2000  # The weight of the first guess at a spread, and of the past.
_LEAST_VARIANCE = 0.5  # Of chance variation.
_OWN, _STAND_IN = range(2)


class Band(NamedTuple):
    """What a type of day expects in some slots. The last axis is the place."""

    roots: Array
    """Of devices and of people."""
    lowest: Array
    highest: Array
    """Of people, within the leeway of each slot."""
    unit: Array
    """The standard deviation of a day's root."""
    limit: float
    """In such deviations."""

    def marks(self, people: Array, least_shown: float, slots: Array | slice = slice(None)) -> Array:
        """`HIGH`, `LOW` or 0, for counts that go with these of its slots.

        All counts under `least_shown` get one mark, so that it does not give them away.
        """
        margin, least = self.unit * np.float32(self.limit), np.float32(least_shown)
        above = np.maximum((self.highest + margin) ** 2, self.highest**2 + _LEAST_DIFFERENCE)
        above = np.maximum(above - OFFSET, least)
        below = np.maximum(self.lowest - margin, 0) ** 2 - OFFSET
        clearly = self.lowest**2 - (OFFSET + _LEAST_DIFFERENCE)
        below = np.maximum(np.minimum(below, clearly), least) * (
            (below > 0) & (clearly > least - 1)
        )
        high, low = (people > above[slots]).view(np.int8), (people < below[slots]).view(np.int8)
        return np.asarray(high * np.int8(HIGH) + low * np.int8(LOW))


@dataclass
class Spread:
    """It is learned apart for types of a day's own weekday, and for those that stand in."""

    moments: Array = field(default_factory=lambda: np.empty((2, 2, 0), np.float32))
    """For each of the two: the slots seen, and their variance against chance's, by place."""
    tails: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """For each recent ordinary day, the `_TAIL` quantile of its deviations."""

    def knows(self, choice: Candidate) -> bool:
        """Nothing can be judged by another weekday until it is known how weekdays differ."""
        return choice.own or bool(self.moments[_STAND_IN, 0].any())

    def unit(self, choice: Candidate) -> Array:
        """For each place, the standard deviation of a day's root from this choice's."""
        slots, variance = self.moments[_OWN if choice.own else _STAND_IN]
        guess = 1 + DAY_TO_DAY**2 * choice.type.peak()
        if choice.own:
            variance = (slots * variance + _PRIOR_SLOTS * guess) / (slots + _PRIOR_SLOTS)
            variance = np.maximum(variance, _LEAST_VARIANCE) * (1 + 1 / choice.type.days)
        else:
            variance = np.maximum(variance, 2 * guess)
        return np.asarray(np.sqrt(variance) / 2, np.float32)

    def band(self, choice: Candidate, slots: range = range(SLOTS)) -> Band:
        first = max(slots.start - _LEEWAY, 0)
        roots = choice.type.roots(slice(first, slots.stop + _LEEWAY))
        lowest, highest = roots[PEOPLE].copy(), roots[PEOPLE].copy()
        for shift in range(1, _LEEWAY + 1):
            for bound, outer in ((lowest, np.minimum), (highest, np.maximum)):
                outer(bound[shift:], roots[PEOPLE, :-shift], out=bound[shift:])
                outer(bound[:-shift], roots[PEOPLE, shift:], out=bound[:-shift])
        own = slice(slots.start - first, slots.stop - first)
        return Band(roots[:, own], lowest[own], highest[own], self.unit(choice), self._limit())

    def learn(self, people: Array, choice: Candidate, expected: Array, most: Array | None) -> None:
        """From a day's roots and those `expected`. No distance counts for more than `most`."""
        in_use = np.maximum(people, expected) >= IN_USE
        distance = np.where(in_use, abs(people - expected), 0)
        if most is not None:
            np.minimum(distance, most, out=distance)
        squares = 4 * np.einsum("sp,sp->p", distance, distance)
        squares /= 1 + 1 / choice.type.days if choice.own else 1
        self.moments = self.moments.copy()
        slots, variance = self.moments[_OWN if choice.own else _STAND_IN]
        total = slots + np.count_nonzero(in_use, axis=0)
        variance[:] = (slots * variance + squares) / np.maximum(total, 1)
        slots[:] = np.minimum(total, _MOST_SLOTS)

    def learn_tail(self, people: Array, band: Band, places: Array) -> None:
        """From an ordinary day's roots at some of the places."""
        seen, lowest, highest = (each[:, places] for each in (people, band.lowest, band.highest))
        beyond = np.maximum(seen - highest, lowest - seen) / band.unit[places]
        if len(deviations := beyond[np.maximum(seen, highest) >= IN_USE]):
            tails = np.append(self.tails, np.quantile(deviations, _TAIL))
            self.tails = tails[-_DAYS_OF_TAILS:].astype(np.float32)

    def _limit(self) -> float:
        median = stats.RollingQuantile(0.5, _DAYS_OF_TAILS)
        for tail in [_LEAST_LIMIT] * 2 + self.tails.tolist():
            median.update(tail)
        return max(median.get() or 0, _LEAST_LIMIT)
