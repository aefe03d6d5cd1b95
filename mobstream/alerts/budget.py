"""A live detector's threshold: its part of the false-alarm budget, and the scores of past days."""

from math import log

from mobstream.alerts.tail import Tail, faded, no_scores
from mobstream.events import Array

LIVE_SHARE = 0.25
"""The part of the budget that live detectors spend. The rest is for those at a window's close."""
_DEFAULT_BUDGET = 0.01


class Threshold:
    """`floor` is what it is at the default budget, until past scores call for more.

    >>> import numpy as np
    >>> threshold = Threshold(floor=4.0)
    >>> threshold.learn(np.array([9.0, 9.0, 9.0]), subjects=100)
    >>> round(threshold.value, 6)
    4.0
    """

    def __init__(self, floor: float, past: Array | None = None, part: float = 1.0) -> None:
        self.past, self._share = no_scores() if past is None else past, LIVE_SHARE * part
        self._scale = floor / log(1 / (_DEFAULT_BUDGET * self._share))
        self.spend(_DEFAULT_BUDGET)

    def spend(self, budget: float) -> None:
        self._tail = Tail(self._scale, budget * self._share)
        self.value = round(self._tail.threshold(self.past), 9)

    def learn(self, scores: Array, subjects: int) -> None:
        """Take a day's highest score of each subject. Those that are 0 may be left out."""
        today = self._tail.counted(scores := scores[scores > 0])
        today[0] += max(subjects - len(scores), 0)
        self.past = faded(self.past, today)
        self.spend(self._tail.share / self._share)
