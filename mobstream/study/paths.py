"""Paths of devices through the embedding, flattened by t-SNE."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from mobstream.embedding.alignment import procrustes
from mobstream.events import Array
from mobstream.study.distances import MIN_SHARED, cosine_distance
from mobstream.study.history import History

COLUMNS = ["device", "window", "x", "y", "mobility", "role"]
MOST, LEAST = "most mobile", "least mobile"


def tsne_paths(history: History, windows: int, devices: int, seed: int) -> pd.DataFrame:
    """A point for each device and each of the latest `windows`, from one t-SNE of them all.

    `mobility` is the device's mean distance between consecutive windows. `role` marks the highest
    and the lowest among the devices with the most such steps; the other devices are a sample.
    """
    directions = history.directions[-windows:].copy()
    present = history.pointing[-windows:]
    steps = pd.DataFrame(_align_in_turn(directions, present))
    mobility, counts = steps.mean(), steps.count()
    if not counts.any():
        return pd.DataFrame(columns=COLUMNS)
    steady = mobility[counts == counts.max()].sort_values(kind="stable").index
    roles = {steady[0]: LEAST, steady[-1]: MOST}
    others = np.setdiff1d(np.flatnonzero(present.any(axis=0)), list(roles))
    left_out = np.random.default_rng(seed).permutation(others)[max(devices - len(roles), 0) :]
    present[:, left_out] = False
    device, window = np.nonzero(present.T)
    x, y = _flatten(directions[window, device], seed).T
    starts = history.windows[-windows:][window]
    cells = [history.devices[device], starts, x, y, mobility.to_numpy()[device]]
    return pd.DataFrame(dict(zip(COLUMNS, [*cells, list(map(roles.get, device))], strict=True)))


def _align_in_turn(directions: Array, present: Array) -> Array:
    """Rotate each window onto the one before, in place. Returns the distances that remain."""
    steps = np.full(present.shape, np.nan)
    for now in range(1, len(directions)):
        shared = present[now - 1] & present[now]
        if shared.sum() >= MIN_SHARED:
            before = directions[now - 1, shared]
            directions[now] = directions[now] @ procrustes(directions[now, shared], before)
            steps[now, shared] = cosine_distance(before, directions[now, shared])
    return steps


def _flatten(points: Array, seed: int) -> Array:
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(points) - 1) / 3)
    tsne = TSNE(
        perplexity=perplexity, metric="cosine", init="random", max_iter=500, random_state=seed
    )
    with threadpool_limits(1):
        return np.asarray(tsne.fit_transform(points))
