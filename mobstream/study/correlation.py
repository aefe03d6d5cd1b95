"""Pearson's correlation between columns, with p-values."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import scipy  # Its parts load when first used, and `stats` is slow to.

_MIN_DEVICES = 3
_ROUNDING = 1e-6


def correlations(values: pd.DataFrame, pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    """For each pair, r and its two-sided p over the n devices that have both values.

    They are NaN for fewer than three devices, or if a column is the same for all.
    """
    rows = []
    for a, b in pairs:
        both = values[[a, b]].dropna().to_numpy(float)
        r = p = np.nan
        if len(both) >= _MIN_DEVICES and all(np.ptp(both, 0) > _ROUNDING * np.abs(both).max(0)):
            r, p = scipy.stats.pearsonr(both[:, 0], both[:, 1])
        rows.append((a, b, r, p, len(both)))
    return pd.DataFrame(rows, columns=["a", "b", "r", "p", "n"])
