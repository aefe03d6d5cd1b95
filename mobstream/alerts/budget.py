"""From the false-alarm budget to a detector's threshold, by the scores of past days."""

from dataclasses import dataclass, field

import numpy as np

from mobstream.events import Array

LIVE_SHARE = 0.25
"""The part of the budget that live detectors spend. The rest is for those at a window's close."""
DAYS_KEPT = 28
_NEAR_MISS = 1.5


@dataclass
class Threshold:
    """The score that only `share` of subjects reach on an ordinary day, and at least `floor`.

    A score far past the threshold is an anomaly, and is not learned. So the threshold climbs
    through a tail that the budget cannot afford, and stops at the gap before the anomalies.

    >>> threshold = Threshold(floor=1.0, share=0.01)
    >>> threshold.learn(np.array([0.5, 1.1, 1.2, 1.3, 9.0, 9.0]), subjects=100)
    >>> threshold.value
    1.2
    """

    floor: float
    share: float
    past: Array = field(default_factory=lambda: np.empty((0, 2)))
    """Rows of a score over the floor and its age in days; or of minus a day's subjects and age."""

    @property
    def value(self) -> float:
        """A score must exceed it."""
        scores = np.sort(self.past[:, 0])[::-1]
        allowed = int(self.share * -scores[scores < 0].sum())
        return max(float(scores[allowed]), self.floor) if allowed < len(scores) else self.floor

    def learn(self, scores: Array, subjects: int) -> None:
        """Take a day's highest score of each subject. Those under the floor may be left out."""
        kept = scores[(scores > self.floor) & (scores <= _NEAR_MISS * self.value)]
        today = np.append(kept, -subjects)
        older = self.past[self.past[:, 1] < DAYS_KEPT - 1] + [0, 1]
        self.past = np.vstack([older, np.column_stack([today, np.zeros(len(today))])])
