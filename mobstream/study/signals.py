"""The signal clusters of a window, with the figures behind the choice of K."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mobstream.model.state import State
from mobstream.study.notebook import Study

RULES = ("elbow", "stable classes", "F rule")


@dataclass(frozen=True)
class SignalClusters:
    """One fleet: the spectra of one band, or the client RSSI of the APs that sent none."""

    window: pd.Timestamp
    profile: str
    k: dict[str, int]
    """By each of `RULES`."""
    curve: pd.DataFrame
    """By K: `wcss`, and `f` for the step to K + 1."""
    cross_table: pd.DataFrame
    """Sources by their cluster in each of two random starts."""
    clusters: pd.DataFrame
    """By cluster: `aps`, and `finding`, which is empty when healthy."""
    centroids: pd.DataFrame
    """Standardised. The first ten clusters by MHz, or by hours from the window's start."""
    centroids_db: pd.DataFrame
    """The same clusters' mean departure from the fleet's usual shape."""


def signal_clusters(study: Study) -> list[SignalClusters]:
    """Those of the study's latest window that has any, for as long as its events are kept."""
    for stored in reversed(study._windows):
        if state := stored.state("signals"):
            start = pd.Timestamp(study.calendar.local(stored.start))
            fleets: dict[int, State] = {}
            for key, array in state.items():
                number, _, name = key.partition(".")
                fleets.setdefault(int(number), {})[name] = array
            return [_framed(start, fleets[number]) for number in sorted(fleets)]
    return []


def _framed(start: pd.Timestamp, arrays: State) -> SignalClusters:
    curve = pd.DataFrame({name: pd.Series(arrays[name]) for name in ("wcss", "f")})
    curve.index = pd.Index(np.arange(1, len(curve) + 1), name="k")
    clusters = pd.Index(arrays["clusters"], name="cluster")
    kept = clusters[: len(arrays["centroids"])]
    return SignalClusters(
        start,
        str(arrays["profile"][0]),
        dict(zip(RULES, arrays["k"].tolist(), strict=True)),
        curve,
        pd.DataFrame(arrays["cross_table"]),
        pd.DataFrame({"aps": arrays["sizes"], "finding": arrays["findings"]}, clusters),
        pd.DataFrame(arrays["centroids"], kept, arrays["axis"]),
        pd.DataFrame(arrays["centroids_db"], kept, arrays["axis"]),
    )
