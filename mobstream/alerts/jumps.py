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
_LEAST_DEVIATION = np.array([0.04, 0.08, 0.1, 0.1], np.float32)
_MAD = 1.4826  # A normal distribution's standard deviation over its median absolute deviation.

COURSE = [
    ("samples", "u1", (_KINDS_OF_DAY, len(SERIES))),
    ("mean", "<f2", (_KINDS_OF_DAY, len(SERIES))),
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
    error = values - expected
    error -= _medians(error)
    # The scale is today's spread over all devices, so a day that is odd for everyone widens it.
    return Jumps(expected, error / np.fmax(_MAD * _medians(abs(error)), _LEAST_DEVIATION))


def learn(course: Array, values: Array, kind: int) -> None:
    """In place. NaN is left out."""
    days, mean = course["samples"][:, kind], course["mean"][:, kind]
    error = values - _medians(values) - mean
    mean += np.nan_to_num(error / (days + 1))
    days += ~np.isnan(error) & (days < _MEMORY)


def _medians(values: Array) -> Array:
    known = (column[~np.isnan(column)] for column in values.T)
    medians = [np.median(column) if len(column) >= _LEAST_DEVICES else np.nan for column in known]
    return np.array(medians, np.float32)
