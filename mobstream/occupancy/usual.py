"""What is usual at each place, every five minutes, and which counts are unusual.

The usual is the mean of past days of the same type. Which type today is follows from the days
before it, and is corrected as its own counts come in. docs/people.md gives the whole method.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from river import stats

from mobstream.model.calendar import EPOCH_DAY, Calendar
from mobstream.model.events import DAY_MS, MINUTE_MS, SECOND_MS, Array, run_starts
from mobstream.model.periods import Periods
from mobstream.model.state import State, decode_state, encode_state, nested, part_of
from mobstream.occupancy import day_types
from mobstream.occupancy.day_types import (
    DEVICES,
    OFFSET,
    PEOPLE,
    SLOTS,
    SLOTS_AN_HOUR,
    Candidate,
    DayLog,
    DayType,
    is_weekend,
)
from mobstream.occupancy.places import AP, BUILDING
from mobstream.occupancy.tables import HIGH, LOW

STEP_MS = 5 * MINUTE_MS

# All of these are set by hand; benchmarks/campus.py measures what they give.
_MEMORY = 5  # The past weighs as much as this many days of a type at most.
_LEEWAY = 2  # Slots by which a class may start or end early or late.
_LEAST_DIFFERENCE = 5  # People.
_LEAST_LIMIT, _TAIL = 3.5, 0.995
"""A count is unusual beyond 3.5 deviations, or beyond this quantile of an ordinary day's."""
_DAYS_OF_TAILS = 21
_IN_USE = np.sqrt(3 + OFFSET)  # Slots with fewer people, there or expected, show no spread.
_PRIOR_SLOTS, _MOST_SLOTS = 100, 2000  # The weight of the first guess at a spread, and of the past.
_DAY_TO_DAY = 0.05  # That guess is chance variation, and this share of the count.
_LEAST_VARIANCE = 0.5  # Of chance variation.
_MOST_WITNESSES = 50
_OWN, _STAND_IN = range(2)


class Expected(NamedTuple):
    """What is usual at some instants. There is a column for each place, and NaN is unknown."""

    devices: Array
    """A row for each five-minute slot, as in `people`."""
    people: Array
    row: Array
    """For each instant, the row of the nearest slot."""
    marks: Array
    """A row for each instant, of indices into `MARKS`."""
    settled: Array
    """For each instant, whether its usual comes from past days of the same weekday."""


class _Band(NamedTuple):
    """The roots of the usual counts, and the limits of the people's, for some slots."""

    roots: Array
    lowest: Array
    highest: Array
    unit: Array
    """For each place, the standard deviation of a day's root."""


@dataclass
class _Learned:
    ids: Array = field(default_factory=lambda: np.empty(0, np.int64))
    level: Array = field(default_factory=lambda: np.empty(0, np.int8))
    spread: Array = field(default_factory=lambda: np.empty((2, 2, 0), np.float32))
    """For a type of the own weekday and a stand-in: the slots seen and their variance, by place."""
    tails: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """For each recent ordinary day, the `_TAIL` quantile of its deviations."""
    log: DayLog = field(default_factory=DayLog)
    day: int = 0
    today: Array = field(default_factory=lambda: np.empty((2, 0, 0), np.float32))
    """The roots of that day's counts. It has no slots between days."""


class Usual:
    """Learns from counts in order of time, and judges each by those that came before it."""

    def __init__(self, state: State) -> None:
        self._known = decode_state(_Learned, state)
        names = sorted({key.rpartition(".")[0] for key in state if key.endswith(".codes")})
        stored = {name: decode_state(DayType, part_of(state, name)) for name in names}
        self._types = [each for name, each in stored.items() if name.startswith("type")]
        self._lasting = {name: each for name, each in stored.items() if name.startswith("like")}
        """The last working day and weekend day: where each departed as the one before it did."""
        self._known.today = self._known.today.copy()
        self._choices: list[Candidate] | None = None
        self.configure("UTC", Periods())

    def stored(self) -> State:
        types = {f"type{each.born}": each for each in self._types} | self._lasting
        parts = {name: encode_state(each) for name, each in types.items()}
        return encode_state(self._known) | nested(**parts)

    def configure(self, zone: str, periods: Periods, min_count: int = 1, scale: float = 1) -> None:
        """No mark depends on what a count under `min_count` is, since readers may not know that.

        People are counted here before they are multiplied by `scale`.
        """
        self._days, self._periods = Calendar(zone, DAY_MS), periods
        self._least_shown = (min_count - 0.5) / scale
        self._choices = None

    @property
    def ids(self) -> Array:
        return self._known.ids

    @property
    def day(self) -> int:
        """The ordinal of the last day that it has seen any of, or 0."""
        return self._known.day

    def follow(self, ids: Array, level: Array) -> None:
        """Take these places from now on, keeping what is known of each by its id."""
        known = self._known
        if np.array_equal(ids, known.ids):
            return
        _, there, here = np.intersect1d(ids, known.ids, assume_unique=True, return_indices=True)

        def move(array: Array, blank: float) -> Array:
            moved = np.full((*array.shape[:-1], len(ids)), blank, array.dtype)
            moved[..., there] = array[..., here]
            return moved

        self._types = [each.reindexed(move) for each in self._types]
        self._lasting = {name: each.reindexed(move) for name, each in self._lasting.items()}
        today = move(known.today, np.nan) if known.today.size else known.today
        self._known = replace(known, ids=ids, level=level, spread=move(known.spread, 0), today=today)
        self._choices = None

    def judge(self, instants: range, devices: Array, people: Array, since: int = 0) -> Expected:
        """Judge the counts at these instants, and learn from those from `since` on."""
        ts, parts = np.array(instants, np.int64), []
        for day, rows, minute in self._by_day(ts):
            self._begin(day)
            learned = np.flatnonzero((minute % 5 == 0) & (ts[rows] >= since))
            for series, counts in enumerate((devices[rows], people[rows])):
                roots = np.sqrt(counts[learned] + OFFSET, dtype=np.float32)
                self._known.today[series, minute[learned] // 5] = roots
            parts.append(self._expected(minute, people[rows]))
            if self._days.local(int(ts[rows][-1]) + instants.step).toordinal() > day:
                self._end_day()
        return _joined(parts)

    def forecast(self, instants: range) -> Expected:
        """The usual at later instants. Afterwards it must not be used to learn."""
        parts = []
        for day, _, minute in self._by_day(np.array(instants, np.int64)):
            if self._known.today.size and day > self._known.day:
                if choices := self._candidates():
                    likeliest = choices[self._likeliest(SLOTS)[-1]].type
                    self._known.log.add(self._known.day, likeliest, None)
                self._known.today = _Learned().today
            self._begin(day)
            parts.append(self._expected(minute, None))
        return _joined(parts)

    def _by_day(self, ts: Array) -> Iterator[tuple[int, slice, Array]]:
        """Each local day's ordinal and rows, and their minutes on the clock."""
        ends = {self._days.local(int(each)).utcoffset() for each in (ts[0], ts[-1])}
        offsets = [self._days.local(each).utcoffset() for each in ts[: 1 if len(ends) == 1 else None]]
        offset_ms = np.array([each.total_seconds() if each else 0 for each in offsets]) * SECOND_MS
        day, minute = np.divmod((ts + offset_ms.astype(np.int64)) // MINUTE_MS, 24 * 60)
        for first, stop in pairwise([*np.flatnonzero(run_starts(day)), len(ts)]):
            yield int(day[first]) + EPOCH_DAY, slice(first, stop), minute[first:stop]

    def _begin(self, day: int) -> None:
        if self._known.today.size and day != self._known.day:
            self._end_day()
        if not self._known.today.size:
            self._known.day, self._choices = day, None
            self._known.today = np.full((2, SLOTS, len(self.ids)), np.nan, np.float32)

    def _candidates(self) -> list[Candidate]:
        if self._choices is None:
            known = self._known
            self._choices = day_types.candidates(self._types, known.log, known.day, self._periods.kind)
            self._witnesses = self._find_witnesses()
            self._limit = self._find_limit()
        return self._choices

    def _find_witnesses(self) -> Array:
        """The places that tell the type of a day: the largest buildings, or failing those, APs."""
        level = self._known.level
        places = np.flatnonzero(level == (BUILDING if BUILDING in level else AP))
        size = sum((each.step[PEOPLE, places] for each in self._types), np.zeros(len(places)))
        return np.sort(places[np.argsort(-size, kind="stable")[:_MOST_WITNESSES]])

    def _find_limit(self) -> float:
        median = stats.RollingQuantile(0.5, _DAYS_OF_TAILS)
        for tail in [_LEAST_LIMIT] * 2 + self._known.tails.tolist():
            median.update(tail)
        return max(float(median.get()), _LEAST_LIMIT)

    def _unit(self, choice: Candidate) -> Array:
        """For each place, the standard deviation of a day's root from this choice's, or NaN."""
        slots, variance = self._known.spread[_OWN if choice.own else _STAND_IN]
        peak = (choice.type.step[PEOPLE] * 254) ** 2
        guess = 1 + _DAY_TO_DAY**2 * peak
        if choice.own:
            variance = (slots * variance + _PRIOR_SLOTS * guess) / (slots + _PRIOR_SLOTS)
            variance = np.maximum(variance, _LEAST_VARIANCE) * (1 + 1 / choice.type.days)
        else:
            variance = np.maximum(variance, 2 * guess)
        return np.asarray(np.sqrt(variance) / 2, np.float32)

    def _likeliest(self, slots: int) -> Array:
        """The number of the best candidate before each of the first slots, and after them."""
        choices, places = self._candidates(), self._witnesses
        if len(choices) == 1:
            return np.zeros(slots + 1, np.int64)
        seen = self._known.today[PEOPLE, :slots, places].T
        # One yardstick for all, or the vaguest choice would always fit best.
        unit = np.min([self._unit(each)[places] for each in choices], axis=0)
        expected = np.stack([each.type.roots(slice(slots), places)[PEOPLE] for each in choices])
        return day_types.likeliest(choices, (seen - expected) / unit)

    def _band(self, choice: Candidate, slots: slice, *, lately: bool = True) -> _Band:
        """With `lately`, a place that has departed alike on the last two like days stays so."""
        first, stop = max(slots.start - _LEEWAY, 0), min(slots.stop + _LEEWAY, SLOTS)
        roots = choice.type.roots(slice(first, stop))
        last = self._lasting.get(f"like{is_weekend(self._known.day):d}")
        if lately and last and len(places := np.flatnonzero(last.departed[2].any(axis=0))):
            lasting = np.unpackbits(last.departed[2][:, places], axis=0)[first:stop]
            then = last.roots(slice(first, stop), places)
            roots[:, :, places] = np.where(lasting, then, roots[:, :, places])
        lowest, highest = roots[PEOPLE].copy(), roots[PEOPLE].copy()
        for shift in range(1, _LEEWAY + 1):
            for bound, outer in ((lowest, np.minimum), (highest, np.maximum)):
                outer(bound[shift:], roots[PEOPLE, :-shift], out=bound[shift:])
                outer(bound[:-shift], roots[PEOPLE, shift:], out=bound[:-shift])
        own = slice(slots.start - first, slots.stop - first)
        return _Band(roots[:, own], lowest[own], highest[own], self._unit(choice))

    def _expected(self, minute: Array, people: Array | None) -> Expected:
        choices, nearest = self._candidates(), np.minimum((minute + 2) // 5, SLOTS - 1)
        starts = run_starts(nearest)
        slot, row = nearest[starts], starts.cumsum() - 1
        usual = np.full((2, len(slot), len(self.ids)), np.nan, np.float32)
        marks = np.zeros((len(minute), len(self.ids)), np.int8)
        settled = np.zeros(len(slot), bool)
        # The minutes before a slot share its row, and so cannot know of the slot before.
        evidence = np.maximum(slot - 1, 0)
        chosen = self._likeliest(evidence.max())[evidence] if choices else slot[:0]
        for first, stop in pairwise([*np.flatnonzero(run_starts(chosen)), len(chosen)]):
            choice, slots = choices[chosen[first]], slot[first:stop]
            band = self._band(choice, slice(slots.min(), slots.max() + 1))
            at = slice(None) if (np.diff(slots) == 1).all() else slots - slots.min()
            usual[:, first:stop] = np.maximum(band.roots[:, at] ** 2 - OFFSET, 0)
            settled[first:stop] = choice.own
            if people is not None and self._can_judge(choice):
                rows = slice(*row.searchsorted([first, stop]))
                marks[rows] = self._marks(people[rows], band, slot[row[rows]] - slots.min())
        return Expected(usual[DEVICES], usual[PEOPLE], row, marks, settled[row])

    def _can_judge(self, choice: Candidate) -> bool:
        """Not before it is known how weekdays differ, nor on the first day of a new kind."""
        kind = self._periods.kind(self._known.day)
        familiar = any(self._periods.kind(each.last) == kind for each in self._types)
        return familiar and (choice.own or bool(self._known.spread[_STAND_IN, 0].any()))

    def _marks(self, people: Array, band: _Band, rows: Array | slice = slice(None)) -> Array:
        """For counts that go with these rows of the band."""
        margin, least = band.unit * np.float32(self._limit), np.float32(self._least_shown)
        above = np.maximum((band.highest + margin) ** 2, band.highest**2 + _LEAST_DIFFERENCE)
        above = np.maximum(above - OFFSET, least)
        below = np.maximum(band.lowest - margin, 0) ** 2 - OFFSET
        clearly = band.lowest**2 - (OFFSET + _LEAST_DIFFERENCE)
        below = np.where((below > 0) & (clearly >= least - 1), np.clip(below, least, None), 0)
        below = np.minimum(below, np.maximum(clearly, least))
        return np.asarray((people > above[rows]) * np.int8(HIGH) + (people < below[rows]) * np.int8(LOW))

    def _end_day(self) -> None:
        known, choices = self._known, self._candidates()
        today, day = known.today, known.day
        known.today, self._choices = _Learned().today, None
        if np.isnan(today[DEVICES, :, -1:]).all() and np.isnan(today).all():
            return
        own = [Candidate(t, 0, True) for t in self._types if (t.born - day) % 7 == 0]
        like = [t for t in self._types if t.born in known.log.like(day)["type"][-1:]]
        stand_ins = [Candidate(each, 0, own=False) for each in like]
        misfits = [(self._misfit(today, each.type), each) for each in own or stand_ins]
        misfit, best = min(misfits, key=lambda pair: np.nansum(pair[0]), default=(None, None))
        changed = bool(own) and misfit is not None and known.log.drifts(misfit)
        for stand_in in stand_ins if not (changed and known.log.like(day)["changed"][-1] == 0) else ():
            self._learn_spread(today, stand_in, self._band(stand_in, slice(0, SLOTS), lately=False))
        if best and best.own and not changed:
            found = self._merged(today, best)
            self._types = [found if each is best.type else each for each in self._types]
        else:
            found = DayType.of(today, day)
            self._types = [*day_types.with_room_for(self._types, day), found]
            self._lasting.pop(f"like{is_weekend(day):d}", None)
        known.log.add(day, found, misfit)

    def _misfit(self, today: Array, other: DayType) -> Array:
        """For each hour, the witnesses' mean distance in chance deviations, none counting over 4."""
        seen, expected = today[:, :, self._witnesses], other.roots(places=self._witnesses)
        # Where the people of a type are unknown, as after an upgrade, its devices must do.
        series = PEOPLE if not np.isnan(expected[PEOPLE]).all() else DEVICES
        larger = np.maximum(seen[series], expected[series])
        distance = 2 * abs(seen[series] - expected[series]) / np.sqrt(1 + (_DAY_TO_DAY * larger) ** 2)
        in_use = (larger >= _IN_USE).reshape(24, -1)
        total = np.where(in_use, np.minimum(distance, 4).reshape(24, -1), 0).sum(axis=1)
        slots = in_use.sum(axis=1)
        return np.asarray(total / np.where(slots, np.maximum(slots, SLOTS_AN_HOUR), np.nan))

    def _learn_spread(self, today: Array, choice: Candidate, band: _Band) -> None:
        distance = abs(today[PEOPLE] - band.roots[PEOPLE])
        in_use = np.maximum(today[PEOPLE], band.roots[PEOPLE]) >= _IN_USE
        if choice.own:
            beyond = np.maximum(today[PEOPLE] - band.highest, band.lowest - today[PEOPLE]) / band.unit
            self._learn_tail(beyond[:, self._witnesses][in_use[:, self._witnesses]])
            np.minimum(distance, band.unit * np.float32(self._limit), out=distance)
        squares = (np.where(in_use, distance, 0) ** 2).sum(axis=0) * 4
        squares /= 1 + 1 / choice.type.days if choice.own else 1
        self._known.spread = spread = self._known.spread.copy()
        slots, variance = spread[_OWN if choice.own else _STAND_IN]
        total = slots + in_use.sum(axis=0)
        variance[:] = (slots * variance + squares) / np.maximum(total, 1)
        slots[:] = np.minimum(total, _MOST_SLOTS)

    def _learn_tail(self, deviations: Array) -> None:
        if len(deviations := deviations[~np.isnan(deviations)]):
            tails = np.append(self._known.tails, np.quantile(deviations, _TAIL))
            self._known.tails = tails[-_DAYS_OF_TAILS:].astype(np.float32)

    def _merged(self, today: Array, choice: Candidate) -> DayType:
        """The type with one more day. What was unusual is left out, until it comes a second time."""
        before, band = choice.type, self._band(choice, slice(0, SLOTS), lately=False)
        marks = self._marks(today[PEOPLE] ** 2 - OFFSET, band)
        departed = np.packbits([marks == HIGH, marks == LOW], axis=1)
        self._learn_spread(today, choice, band)
        self._note_lasting(today, departed)
        weight = np.where(marks, 0, np.float32(1 / min(before.days + 1, _MEMORY)))
        again = np.bitwise_or(*(departed & before.departed))
        weight[np.unpackbits(again, axis=0).view(bool)] = 1
        roots = band.roots + weight * (today - band.roots)
        np.copyto(roots, np.fmax(today, band.roots), where=np.isnan(roots))
        found = DayType.of(roots, before.born, departed)
        return replace(found, last=self._known.day, days=min(before.days + 1, 2 * _MEMORY))

    def _note_lasting(self, today: Array, departed: Array) -> None:
        name = f"like{is_weekend(self._known.day):d}"
        before = self._lasting[name].departed[:2] if name in self._lasting else departed * 0
        again = np.bitwise_or(*(departed & before))
        self._lasting[name] = DayType.of(today, self._known.day, np.stack([*departed, again]))


def _joined(parts: list[Expected]) -> Expected:
    before = np.cumsum([0, *(len(part.devices) for part in parts)])
    parts = [part._replace(row=part.row + rows) for part, rows in zip(parts, before, strict=False)]
    return Expected(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]
