"""What to simulate, checked once, and the random streams that its seed gives."""

import datetime as dt
from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral, Real
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from mobstream.errors import UserError

MAX_EVENTS_PER_DEVICE = 10_000
FIRST_DATE, LAST_DATE = dt.date(1980, 1, 1), dt.date(2199, 12, 31)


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


@dataclass(frozen=True)
class Scenario:
    """The size, dates and faults of a simulation. A bad value raises `UserError`.

    `events_per_device` is the mean number of distinct association events on a weekday. It sets
    the keep-alive interval, which is an hour at most, so it cannot bring the mean below about 45.
    `gps_share`, `scan_share` and `mover_share` are shares of the devices, rounded up.
    `lost_leave_share` is the chance that a leave is never sent, and `repeat_share` the chance
    that an event is sent twice.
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

    def __post_init__(self) -> None:
        for name, least in (("devices", 1), ("days", 1), ("seed", 0), ("events_per_device", 1)):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise UserError(f"{name} must be a whole number of {least} or more, not {value!r}")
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
