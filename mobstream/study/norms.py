"""Norms relative to each window, and devices grouped by when they were important."""

import numpy as np
import pandas as pd
import scipy

_MIN_WINDOWS = 3
_ROUNDING = 1e-6


def zscores(norms: pd.DataFrame) -> pd.DataFrame:
    """Each norm less its window's mean, over its window's deviation; 0 where all are equal."""
    mean, deviation = norms.mean(), norms.std(ddof=0)
    return (norms - mean) / deviation.where(deviation > _ROUNDING * mean, np.inf)


def dendrogram(rows: pd.DataFrame) -> pd.DataFrame:
    """Average linkage on 1 − Pearson's r between rows, as SciPy's linkage matrix.

    r is taken over the windows that two rows share, and counts as 0 if those are fewer than
    three. Time and memory grow with the square of the number of rows.
    """
    merges = np.empty((0, 4))
    if len(rows) > 1:
        unlike = 1 - rows.T.corr(min_periods=_MIN_WINDOWS).fillna(0).to_numpy()
        merges = scipy.cluster.hierarchy.linkage(
            scipy.spatial.distance.squareform(unlike.clip(0, 2), checks=False), "average"
        )
    return pd.DataFrame(merges, columns=["left", "right", "distance", "size"])
