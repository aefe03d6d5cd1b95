"""Each device's mean and variation of distance and norm, and how those are distributed."""

import numpy as np
import pandas as pd

MEASURES = ("distance_mean", "distance_cv", "norm_mean", "norm_cv")
_ROWS_AT_ONCE = 500


def measures(distances: pd.DataFrame, norms: pd.DataFrame) -> pd.DataFrame:
    """A CV is the sample standard deviation over the mean, in percent. It needs two values."""
    found = pd.DataFrame({"windows": norms.count(axis=1)})
    for name, values in (("distance", distances), ("norm", norms)):
        mean, deviation = np.full((2, len(values)), np.nan)
        for first in range(0, len(values), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            part = values.iloc[rows].astype(float)
            mean[rows], deviation[rows] = part.mean(axis=1), part.std(axis=1)
        found[f"{name}_mean"] = mean
        found[f"{name}_cv"] = 100 * deviation / np.where(mean > 0, mean, np.nan)
    return found


def cdf(values: pd.Series) -> pd.DataFrame:
    """Each distinct value, and the share of devices at or below it.

    >>> cdf(pd.Series([3, 1, None, 3, 7])).to_numpy().tolist()
    [[1.0, 0.25], [3.0, 0.75], [7.0, 1.0]]
    """
    distinct, counts = np.unique(values.dropna(), return_counts=True)
    return pd.DataFrame({"value": distinct, "share": counts.cumsum() / max(counts.sum(), 1)})


def summary(measured: pd.DataFrame) -> pd.DataFrame:
    """The number of devices that have each measure, and its 10th, 50th and 90th percentile."""
    values = measured[list(MEASURES)]
    found = values.quantile([0.1, 0.5, 0.9]).T.set_axis(["p10", "median", "p90"], axis=1)
    return found.assign(devices=values.count()).rename_axis("measure")


def extremes(measured: pd.DataFrame) -> pd.DataFrame:
    """The devices with the highest and lowest mean distance, and CV of distance.

    A device seen twice is extreme by chance, so only those compete that are active in at least
    half as many windows as the median device.
    """
    rows = []
    for measure in ("distance_mean", "distance_cv"):
        known = measured.dropna(subset=measure)
        values = known.loc[known["windows"] >= known["windows"].median() / 2, measure]
        if len(values):
            rows.append((measure, "highest", values.idxmax(), values.max()))
            rows.append((measure, "lowest", values.idxmin(), values.min()))
    return pd.DataFrame(rows, columns=["measure", "end", "device", "value"])
