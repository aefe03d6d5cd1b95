"""The factor that brings counts of people into line with a few head counts."""

from collections.abc import Iterable
from math import sqrt

from river.linear_model import BayesianLinearRegression

_PRIOR_SD = 0.3  # Of the factor, about 1, before any head count. Set by hand.


def fitted_scale(pairs: Iterable[tuple[float, float]]) -> float:
    """From pairs of an estimate, which must be above 0, and the people who were counted.

    The error of a count grows as its root, so both sides of counted = factor × estimate are
    divided by the estimate's. One small count then moves the factor little.

    >>> round(fitted_scale([(100, 120), (200, 240), (50, 60)]), 2)
    1.19
    >>> round(fitted_scale([(2, 4)]), 2)
    1.15
    """
    model = BayesianLinearRegression(alpha=_PRIOR_SD**-2, beta=1)
    for estimate, counted in pairs:
        model.learn_one({"root": sqrt(estimate)}, (counted - estimate) / sqrt(estimate))
    return 1 + float(model.predict_one({"root": 1.0}))
