"""The devices whose vectors point most nearly the same way as one device's."""

import pandas as pd

from mobstream.results.store import StoredWindow
from mobstream.study import reading
from mobstream.study.distances import cosine_distance


def nearest(window: StoredWindow, labels: list[str], count: int) -> pd.DataFrame | None:
    """The active devices nearest to the one that `labels` name; None if it is not active."""
    found = reading.active(window)[["importance"]]
    if not (itself := found.index.isin(labels)).any():
        return None
    directions = reading.directions(window, found.index)
    found.insert(0, "distance", cosine_distance(directions, directions[itself][:1]))
    others = found[~itself].dropna().reset_index()
    return others.sort_values(["distance", "device"], ignore_index=True).head(count)
