"""What is usual at each place, every five minutes, and which counts are unusual.

The usual is the mean of past days of the same type. Which type today is follows from the days
before it, and is corrected as its own counts come in. docs/methods/people.md has the method.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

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
    Candidate,
    DayLog,
    DayType,
    is_weekend,
)
from mobstream.occupancy.places import AP, BUILDING
from mobstream.occupancy.spread import Spread
from mobstream.occupancy.tables import HIGH, LOW

# These are set by hand.
_MEMORY = 5  # The past weighs as much as this many days of a type at most.
_MOST_WITNESSES = 50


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


@dataclass
class _Learned:
    ids: Array = field(default_factory=lambda: np.empty(0, np.int64))
    level: Array = field(default_factory=lambda: np.empty(0, np.int8))
    spread: Spread = field(default_factory=Spread)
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
        self._refined: dict[int, Candidate] = {}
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
        if np.array_equal(ids, known.ids) and np.array_equal(level, known.level):
            return
        _, there, here = np.intersect1d(ids, known.ids, assume_unique=True, return_indices=True)

        def move(array: Array, blank: float) -> Array:
            moved = np.full((*array.shape[:-1], len(ids)), blank, array.dtype)
            moved[..., there] = array[..., here]
            return moved

        self._types = [each.reindexed(move) for each in self._types]
        self._lasting = {name: each.reindexed(move) for name, each in self._lasting.items()}
        today = move(known.today, np.nan) if known.today.size else known.today
        spread = replace(known.spread, moments=move(known.spread.moments, 0))
        self._known = replace(known, ids=ids, level=level, spread=spread, today=today)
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
        offsets = [
            self._days.local(each).utcoffset() for each in ts[: 1 if len(ends) == 1 else None]
        ]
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
            log, day = self._known.log, self._known.day
            self._choices = day_types.candidates(self._types, log, day, self._periods.kind)
            self._refined = {}
        return self._choices

    def _witnesses(self) -> Array:
        """The places that tell the type of a day: the largest buildings, or failing those, APs."""
        level = self._known.level
        places = np.flatnonzero(level == (BUILDING if BUILDING in level else AP))
        if len(places) > _MOST_WITNESSES:
            size = sum((each.step[PEOPLE, places] for each in self._types), np.zeros(len(places)))
            places = np.sort(places[np.argsort(-size, kind="stable")[:_MOST_WITNESSES]])
        return places

    def _likeliest(self, slots: int) -> Array:
        """The number of the best candidate before each of the first slots, and after them."""
        if len(choices := self._candidates()) == 1:
            return np.zeros(slots + 1, np.int64)
        places = self._witnesses()
        seen = self._known.today[PEOPLE, :slots][:, places]
        # One yardstick for all, or the vaguest choice would always fit best.
        unit = np.min([self._known.spread.unit(each)[places] for each in choices], axis=0)
        expected = np.stack([each.type.roots(slice(slots), places)[PEOPLE] for each in choices])
        return day_types.likeliest(choices, (seen - expected) / unit)

    def _as_it_stands(self, number: int) -> Candidate:
        """A candidate, steadied by the other days of its week, and with the lasting changes."""
        if number not in self._refined:
            choice, known = self._candidates()[number], self._known
            week = known.log.types_in_week(choice.type.last) - {choice.type.born}
            others = [each for each in self._types if each.born in week]
            found = choice.type.steadied(others, slice(known.level.searchsorted(AP + 1), None))
            if last := self._lasting.get(self._like_days):
                found = found.overlaid(last, last.departed[2])
            self._refined[number] = choice._replace(type=found)
        return self._refined[number]

    @property
    def _like_days(self) -> str:
        return "like_weekend" if is_weekend(self._known.day) else "like_working"

    def _expected(self, minute: Array, people: Array | None) -> Expected:
        nearest = np.minimum((minute + 2) // 5, SLOTS - 1)
        starts = run_starts(nearest)
        slot, row = nearest[starts], starts.cumsum() - 1
        usual = np.full((2, len(slot), len(self.ids)), np.nan, np.float32)
        marks = np.zeros((len(minute), len(self.ids)), np.int8)
        settled = np.zeros(len(slot), bool)
        # A slot's row also serves the minutes before it, so only earlier slots can choose it.
        chosen = self._likeliest(slot.max())[slot] if self._candidates() else slot[:0]
        for first, stop in pairwise([*np.flatnonzero(run_starts(chosen)), len(chosen)]):
            choice, slots = self._as_it_stands(int(chosen[first])), slot[first:stop]
            band = self._known.spread.band(choice, range(slots.min(), slots.max() + 1))
            at = slice(None) if (np.diff(slots) == 1).all() else slots - slots.min()
            np.maximum(band.roots[:, at] ** 2 - OFFSET, 0, out=usual[:, first:stop])
            settled[first:stop] = choice.own
            if people is not None and self._can_judge(choice):
                rows = slice(*row.searchsorted([first, stop]))
                at = at if len(slot) == len(minute) else slot[row[rows]] - slots.min()
                marks[rows] = band.marks(people[rows], self._least_shown, at)
        return Expected(usual[DEVICES], usual[PEOPLE], row, marks, settled[row])

    def _can_judge(self, choice: Candidate) -> bool:
        """Nothing is unusual on the first day of a kind that the calendar has not had before."""
        kind = self._periods.kind(self._known.day)
        familiar = any(self._periods.kind(each.last) == kind for each in self._types)
        return familiar and self._known.spread.knows(choice)

    def _end_day(self) -> None:
        """Add today to the type of its weekday that it fits, or else make it a new type."""
        known, places = self._known, self._witnesses()
        today, day, like = known.today, known.day, known.log.like(known.day)
        known.today, self._choices = _Learned().today, None
        if np.isnan(today[DEVICES, :, -1:]).all():
            return
        own = [each for each in self._types if (each.born - day) % 7 == 0]
        before = [each for each in self._types if each.born in like["type"][-1:]]
        misfits = {each: each.misfit(today, places) for each in own or before}
        best = min(misfits, key=lambda each: np.nansum(misfits[each]), default=None)
        changed = best in own and known.log.drifts(misfits[best])
        if before and (like["changed"][-1] or not changed):
            stand_in = Candidate(before[0], 0, own=False)
            known.spread.learn(today[PEOPLE], stand_in, before[0].roots()[PEOPLE], None)
        if best in own and not changed:
            found = self._merged(today, Candidate(best, 0, own=True), places)
            self._types = [found if each is best else each for each in self._types]
        else:
            found = DayType.of(today, day)
            self._types = [*day_types.with_room_for(self._types, day), found]
            self._lasting.pop(self._like_days, None)
        known.log.add(day, found, misfits[best] if best else None)

    def _merged(self, today: Array, choice: Candidate, witnesses: Array) -> DayType:
        """The type with one more day. What was unusual is left out, until it comes again."""
        before, spread = choice.type, self._known.spread
        band = spread.band(choice)
        marks = band.marks(today[PEOPLE] ** 2 - OFFSET, self._least_shown)
        departed = np.packbits([marks == HIGH, marks == LOW], axis=1)
        spread.learn_tail(today[PEOPLE], band, witnesses)
        spread.learn(today[PEOPLE], choice, band.roots[PEOPLE], band.unit * np.float32(band.limit))
        last = self._lasting.get(self._like_days)
        lasting = np.bitwise_or(*(departed & (last.departed[:2] if last else 0)))
        bits = np.stack([*departed, lasting])
        self._lasting[self._like_days] = DayType.of(today, self._known.day, bits)

        weight = (marks == 0) * np.float32(1 / min(before.days + 1, _MEMORY))
        weight += np.unpackbits(np.bitwise_or(*(departed & before.departed)), axis=0)
        roots = band.roots + weight * (today - band.roots)
        if (unknown := np.isnan(roots)).any():
            roots[unknown] = np.fmax(today[unknown], band.roots[unknown])
        found = DayType.of(roots, before.born, departed)
        return replace(found, last=self._known.day, days=min(before.days + 1, 2 * _MEMORY))


def _joined(parts: list[Expected]) -> Expected:
    before = np.cumsum([0, *(len(part.devices) for part in parts)])
    parts = [part._replace(row=part.row + rows) for part, rows in zip(parts, before, strict=False)]
    return Expected(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]
