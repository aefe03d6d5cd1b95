"""How far a device's scores lie from its own history, beyond what the whole site did that day."""

from typing import NamedTuple

import numpy as np

from mobstream.model.events import Array

SERIES = MOBILITY, IMPORTANCE, DEGREE, HOURS = range(4)
"""All but mobility are logarithms."""
_KINDS_OF_DAY = 4  # See `kind_of_day`.
# Set by hand, but for `_MAD`; benchmarks/alerts.py measures the result.
_LEAST_DAYS = 3  # Like days, before a device is judged.
_LEAST_DEVICES = 5  # Fewer give no median for the site.
_MEMORY = 12  # The past weighs as much as this many like days at most.
_BORROWED_DAYS = 4  # The weight of all devices' variance in each one's own.
_LEAST_DEVIATION = np.array([0.04, 0.08, 0.1, 0.1], np.float32)
_CLIPPED = 3  # Standard deviations.
_MAD = 1.4826  # A normal distribution's standard deviation over its median absolute deviation.

COURSE = [
    ("samples", "u1", (_KINDS_OF_DAY, len(SERIES))),
    ("mean", "<f2", (_KINDS_OF_DAY, len(SERIES))),
    ("variance", "<f4", (len(SERIES),)),
]
"""A device's history, of its values less the site's median of each day."""


class Jumps(NamedTuple):
    """A row for each device, and a column for each series. NaN where history is too short."""

    expected: Array
    deviations: Array


def kind_of_day(weekday: int) -> int:
    """Mobility compares a day with the one before, so Monday and Saturday are kinds of their own.

    >>> [kind_of_day(weekday) for weekday in range(7)]
    [1, 0, 0, 0, 0, 2, 3]
    """
    return 2 * (weekday >= 5) + (weekday in (0, 6))


def jumps(course: Array, values: Array, kind: int) -> Jumps:
    """Compare today's `values` with the `COURSE` fields of each device, for a `kind_of_day`."""
    days = course["samples"][:, kind]
    expected = np.where(days >= _LEAST_DAYS, course["mean"][:, kind] + _medians(values), np.nan)
    deviations = (values - expected) / _deviation(course)
    # A day that is unusual for everyone widens the scale.
    deviations -= _medians(deviations)
    return Jumps(expected, deviations / np.fmax(_MAD * _medians(abs(deviations)), 1))


def learn(course: Array, values: Array, kind: int) -> None:
    """In place. NaN is left out, and an outlier counts as one of three deviations."""
    days, mean = course["samples"][:, kind], course["mean"][:, kind]
    error = values - _medians(values) - mean
    known, limit = ~np.isnan(error), _CLIPPED * _deviation(course)
    error = np.where(days >= _LEAST_DAYS, error.clip(-limit, limit), error)
    compared = known & (days > 0)
    rate = 1 / np.clip(_compared(course) + 1, 1, 2 * _MEMORY)
    spread = error**2 * days / (days + 1.0)
    course["variance"] += np.where(compared, rate * (spread - course["variance"]), 0)
    mean += np.where(known, error / (days + 1), 0)
    days += known & (days < _MEMORY)


def restart(course: Array, which: Array) -> None:
    """Forget the history of devices whose routine has changed."""
    for name, *_ in COURSE:
        course[name][which] = 0


def _compared(course: Array) -> Array:
    """How many errors each variance stands on."""
    days = course["samples"].astype(np.float32)
    return np.asarray(sum(np.maximum(days[:, kind] - 1, 0) for kind in range(_KINDS_OF_DAY)))


def _deviation(course: Array) -> Array:
    """A short history borrows from the mean of all devices."""
    days, own = _compared(course), course["variance"]
    shared = (days * own).sum(axis=0) / np.maximum(days.sum(axis=0), 1)
    variance = (days * own + _BORROWED_DAYS * shared) / (days + _BORROWED_DAYS)
    return np.asarray(np.maximum(np.sqrt(variance), _LEAST_DEVIATION))


def _medians(values: Array) -> Array:
    known = (column[~np.isnan(column)] for column in values.T)
    medians = [np.median(column) if len(column) >= _LEAST_DEVICES else np.nan for column in known]
    return np.array(medians, np.float32)
