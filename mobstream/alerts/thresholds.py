"""Thresholds that follow from a budget of false alarms and from past scores."""

from dataclasses import dataclass
from math import log

import numpy as np

from mobstream.alerts.declarations import Detector
from mobstream.model.events import Array
from mobstream.settings.declarations import Settings

LIVE_SHARE = 0.25
"""The part of the budget that live detectors spend. The rest is for those at a window's close."""
DEFAULT_BUDGET = Settings.budget
_EDGES = np.append(0, np.geomspace(0.1, 400, 400))
"""Of the histogram, in units of `TailQuantile.scale`."""
# Set by hand. `TailQuantile` explains the method, and benchmarks/alerts.py measures it.
_FADE = 0.97  # For each day, so that past scores halve in weight in 23 days.
_TRUSTED_FROM = 0.4
"""A share of the floor."""
_BAND, _POWER = 1.5, 2  # A band runs from t to 1.5 t, and the tail falls as 1 / t².
_MOST_ANOMALIES = 0.2  # The share of all scores that may be set aside.


def no_scores() -> Array:
    """An empty histogram of scores."""
    return np.zeros(len(_EDGES))


@dataclass(frozen=True)
class TailQuantile:
    """The lowest score that only `share` of ordinary ones have passed.

    Past scores hold anomalies too, which would raise a plain quantile above themselves. But
    ordinary scores thin out as they rise: the number past t is taken to fall at least as fast as
    1 / t². So each band of scores bounds the ordinary ones beyond it, and a heap that lies behind
    a thin band is not counted. Only the highest fifth of all scores can be set aside in this way.

    >>> tail = TailQuantile(scale=0.1, share=0.01)
    >>> ordinary = np.random.default_rng(0).exponential(1.0, 9000)
    >>> round(tail.threshold(tail.counted(np.append(ordinary, np.full(1000, 30.0)))))
    5
    """

    scale: float
    """The mean score of the calmest site. It sets the floor, which also serves with no past."""
    share: float
    """Of ordinary scores, those that may pass."""

    @classmethod
    def of(cls, declared: Detector, part: float, budget: float) -> "TailQuantile":
        """For one of the detectors that share a `part` of the budget."""
        share = declared.budget_share * part
        return cls(declared.floor / -log(share * DEFAULT_BUDGET), share * budget)

    def counted(self, scores: Array) -> Array:
        """The histogram of some scores, none of them NaN. A negative one counts as 0."""
        bins = _EDGES.searchsorted(np.maximum(scores, 0) / self.scale, "right") - 1
        return np.bincount(bins, minlength=len(_EDGES)).astype(float)

    def threshold(self, counts: Array) -> float:
        """The threshold, in the unit of the scores, for a histogram that `counted` gave."""
        floor, past = log(1 / self.share), counts[::-1].cumsum()[::-1]
        common = _EDGES[np.argmax(np.append(past[:-1], 0) <= _MOST_ANOMALIES * past[0])]
        start = max(floor * _TRUSTED_FROM, common)
        tried = np.union1d(_EDGES[start < _EDGES], [start, max(floor, start)])
        beyond = np.interp(tried, _EDGES, past)
        band = beyond - np.interp(tried * _BAND, _EDGES, past) + 1
        most = np.minimum.accumulate(band / (1 - _BAND**-_POWER) * tried**_POWER) / tried**_POWER
        fits = (np.minimum(beyond, most) <= self.share * past[0] + 1) & (tried >= floor)
        return float(tried[fits.argmax() if fits.any() else -1] * self.scale)


def faded(past: Array, latest: Array) -> Array:
    """The counts of earlier days, and of one more."""
    return np.asarray(past * _FADE + latest)


class Threshold:
    """A live detector's threshold: its floor, until the histogram `past` calls for more.

    >>> from mobstream.alerts.declarations import DEVICE_DETECTORS
    >>> threshold = Threshold(DEVICE_DETECTORS["gps"][0])
    >>> threshold.learn(np.array([20.0, 20.0, 20.0]), subjects=100)
    >>> round(threshold.value, 6)
    8.0
    """

    def __init__(self, declared: Detector, past: Array | None = None) -> None:
        self.past, self._declared = no_scores() if past is None else past, declared
        self.set_budget(DEFAULT_BUDGET)

    def set_budget(self, budget: float) -> None:
        """Work out `value` anew for this `alerts.budget`."""
        self._tail = TailQuantile.of(self._declared, LIVE_SHARE, budget)
        self.value = round(self._tail.threshold(self.past), 9)

    def learn(self, scores: Array, subjects: int) -> None:
        """Take a day's highest score of each subject. Those that are 0 may be left out."""
        today = self._tail.counted(scores := scores[scores > 0])
        today[0] += max(subjects - len(scores), 0)
        self.past = faded(self.past, today)
        self.value = round(self._tail.threshold(self.past), 9)
