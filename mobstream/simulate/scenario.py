"""What to simulate, the random streams that its seed gives, and its local days."""

import datetime as dt
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import count, islice
from numbers import Integral, Real
from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from mobstream.errors import UserError
from mobstream.model.events import Array
from mobstream.simulate.habits import Habits, draw_habits

MINUTE_S = 60
HOUR_S = 60 * MINUTE_S
# Clocks change at night, so between the middle two hours a second on the wall is a second long.
_ANCHOR_HOURS = (0, 6, 21, 24)

MAX_EVENTS_PER_DEVICE = 10_000  # On a weekday. Set by hand, to bound memory.
FIRST_DATE, LAST_DATE = dt.date(1980, 1, 1), dt.date(2199, 12, 31)
LONG_RUN_DAYS = 21  # A messy run of this length has a calendar and incidents.
SETTLING_DAYS = 14  # In such a run, the days before the first incident or holiday.
INCIDENT_COUNTS = ("dead_aps", "clones", "crowds", "evacuations")
MAX_INCIDENTS = 1000  # Of one kind. Set by hand, since each is checked against the others.


@dataclass(frozen=True)
class LocalDay:
    """A date in a time zone: from `start_s`, inclusive, to `end_s`, exclusive.

    >>> day = LocalDay(dt.date(2025, 3, 30), ZoneInfo("Europe/Berlin"))
    >>> (day.end_s - day.start_s) / HOUR_S
    23.0
    """

    date: dt.date
    zone: ZoneInfo

    @property
    def start_s(self) -> int:
        return self._at(0)

    @property
    def end_s(self) -> int:
        return self._at(24)

    def epoch_s(self, wall_s: Array) -> Array:
        """Times of day as epoch seconds. A clock change stretches the night and keeps the order."""
        anchors_s = [self._at(hour) for hour in _ANCHOR_HOURS]
        return np.asarray(np.interp(wall_s / HOUR_S, _ANCHOR_HOURS, anchors_s), np.int64)

    def clock_s(self, hours: Array) -> Array:
        """Like `epoch_s`, for hours on the clock that may run on into later days."""
        tomorrow = local_days(self.date, 2, self.zone.key)[1]
        anchors_s = [*map(self._at, _ANCHOR_HOURS), *map(tomorrow._at, _ANCHOR_HOURS[1:])]
        anchors_h = [*_ANCHOR_HOURS, *(24 + hour for hour in _ANCHOR_HOURS[1:])]
        beyond_s = np.maximum(hours - anchors_h[-1], 0) * HOUR_S
        return np.asarray(np.interp(hours, anchors_h, anchors_s) + beyond_s, np.int64)

    def _at(self, hour: int) -> int:
        midnight = dt.datetime.combine(self.date, dt.time(), self.zone)
        return int((midnight + dt.timedelta(hours=hour)).timestamp())


def local_days(start: dt.date, days: int, timezone: str) -> list[LocalDay]:
    """Consecutive days. A date that the zone skipped in crossing the date line is not one."""
    zone = ZoneInfo(timezone)
    every = (LocalDay(start + dt.timedelta(days=offset), zone) for offset in count())
    return list(islice((day for day in every if day.end_s > day.start_s), days))


def ticks(start_s: Array, end_s: Array, phase_s: Array, interval_s: int) -> tuple[Array, Array]:
    """Each time `phase_s + k * interval_s` in each span [start, end): the span, and the time.

    >>> span, ts = ticks(np.array([0, 25]), np.array([20, 40]), np.array([0, 3]), 10)
    >>> span.tolist(), ts.tolist()
    ([0, 0, 1], [0, 10, 33])
    """
    first_s = start_s + (phase_s - start_s) % interval_s
    counts = np.maximum(0, -((first_s - end_s) // interval_s))
    span = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    ts = np.arange(0, len(span) * interval_s, interval_s, dtype=np.int64)
    ts += np.repeat(first_s - (np.cumsum(counts) - counts) * interval_s, counts)
    return span, ts


class Stream(IntEnum):
    """Each concern draws on its own stream, so that changing one leaves the others as they were."""

    RADIO = 0
    POPULATION = 1
    MOVERS = 2
    TIMETABLE = 3
    CALIBRATION = 4
    MOVEMENT = 5
    ASSOCIATION = 6
    SCANS = 7
    FIXES = 8
    SURVEY = 9
    REPEATS = 10
    HABITS = 11
    CALENDAR = 12
    WAYS = 13
    WEEKENDS = 14
    NIGHTS = 15
    DEVICES = 16
    ADDRESSES = 17
    NETWORK = 18
    INCIDENTS = 19
    ACCOUNTING = 20


@dataclass(frozen=True)
class Scenario:
    """The size, dates and faults of a simulation. A bad value raises `UserError`.

    `events_per_device` is the mean number of distinct association events on a weekday. It sets
    the keep-alive interval, which is an hour at most, so it cannot bring the mean below about 45.
    `gps_share`, `scan_share` and `mover_share` are shares of the devices, rounded up.
    `lost_leave_share` is the chance that a leave is never sent, and `repeat_share` the chance
    that an event is sent twice.

    With `messy` false each person is one tidy device. `dead_aps`, `clones`, `crowds` and
    `evacuations` count the incidents to plant. `None` means a few in a messy run of 21 days or
    more, and otherwise none.
    """

    devices: int
    days: int
    seed: int
    start: dt.date = dt.date(2025, 1, 6)
    timezone: str = "UTC"
    events_per_device: int = 100
    gps_share: float = 0.05
    scan_share: float = 0.05
    mover_share: float = 0.05
    lost_leave_share: float = 0.02
    repeat_share: float = 0.01
    messy: bool = True
    dead_aps: int | None = None
    clones: int | None = None
    crowds: int | None = None
    evacuations: int | None = None

    @classmethod
    def for_people(cls, people: int, days: int, seed: int, *rest: Any, **options: Any) -> Self:
        """The scenario with as many devices as that many people have on this seed's campus.

        >>> Scenario.for_people(800, days=42, seed=1).people
        800
        """
        _check_whole("people", people, 1)
        unsized = cls(people, days, seed, *rest, **options)
        return replace(unsized, devices=round(people * unsized._devices_a_person))

    @cached_property
    def habits(self) -> Habits:
        """The rates of this seed's messy campus."""
        return draw_habits(self.random(Stream.HABITS))

    @property
    def people(self) -> int:
        """How many people the campus has, with a device or without."""
        return max(1, round(self.devices / self._devices_a_person))

    @property
    def _devices_a_person(self) -> float:
        return self.habits.devices_a_person if self.messy else 1

    def __post_init__(self) -> None:
        for name, least in (("devices", 1), ("days", 1), ("seed", 0), ("events_per_device", 1)):
            _check_whole(name, getattr(self, name), least)
        if not isinstance(self.messy, bool):
            raise UserError(f"messy must be True or False, not {self.messy!r}")
        for name in INCIDENT_COUNTS:
            if (value := getattr(self, name)) is not None:
                _check_whole(name, value, 0)
                if value > MAX_INCIDENTS:
                    raise UserError(f"{name} must be {MAX_INCIDENTS} or less, not {value}")
                if value and not self.messy:
                    raise UserError(f"{name} must be 0 on the tidy campus, which has no incidents")
        if self.events_per_device > MAX_EVENTS_PER_DEVICE:
            raise UserError(
                f"events_per_device must be {MAX_EVENTS_PER_DEVICE} or less, "
                f"not {self.events_per_device}"
            )
        for name in ("gps_share", "scan_share", "mover_share", "lost_leave_share", "repeat_share"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise UserError(f"{name} must be a number from 0 to 1, not {value!r}")
        if type(self.start) is not dt.date:
            raise UserError(f"start must be a date, such as 2025-01-06, not {self.start!r}")
        if self.start < FIRST_DATE or self.days > (LAST_DATE - self.start).days + 1:
            raise UserError(f"start and days must keep within {FIRST_DATE} to {LAST_DATE}")
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise UserError(
                f"timezone must be an IANA name, such as Europe/Berlin, not {self.timezone!r}"
            ) from None

    def random(self, stream: Stream, day_index: int = 0) -> np.random.Generator:
        """A new generator, which always starts alike for one seed, stream and day."""
        return np.random.default_rng([int(stream), day_index, self.seed])


def _check_whole(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name} must be a whole number of {least} or more, not {value!r}")
