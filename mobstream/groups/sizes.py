"""A discrete power law for the sizes of groups, by maximum likelihood."""

from typing import NamedTuple

import numpy as np
from scipy.special import zeta

from mobstream.model.events import Array

LEAST_GROUPS = 10  # No law is fitted to fewer. Set by hand.
_EXPONENTS = np.arange(1.01, 6, 0.01)


class PowerLaw(NamedTuple):
    """P(size) ∝ size^−exponent, for the `groups` whose size is at least `least`."""

    exponent: float
    least: int
    groups: int
    gap: float
    """The Kolmogorov–Smirnov distance between those groups and the law."""

    def at_least(self, sizes: Array) -> Array:
        """How many groups the law expects of each size or more."""
        return np.asarray(
            self.groups * zeta(self.exponent, sizes) / zeta(self.exponent, self.least)
        )


def power_law(sizes: Array) -> PowerLaw | None:
    """The fit whose least size gives the smallest gap. None if groups are too few or too even."""
    fits = []
    for least in np.unique(sizes)[:-2]:
        tail = np.sort(sizes[sizes >= least])
        if len(tail) < LEAST_GROUPS:
            break
        likelihood = -_EXPONENTS * np.log(tail).mean() - np.log(zeta(_EXPONENTS, least))
        if (best := likelihood.argmax()) < len(_EXPONENTS) - 1:
            law = PowerLaw(round(float(_EXPONENTS[best]), 2), int(least), len(tail), 0)
            steps = np.union1d(tail, tail + 1)
            gap = np.abs(len(tail) - tail.searchsorted(steps) - law.at_least(steps)).max()
            fits.append(law._replace(gap=float(gap / len(tail))))
    return min(fits, key=lambda law: law.gap, default=None)
