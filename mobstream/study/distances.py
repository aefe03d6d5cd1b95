"""Cosine distance between a device's vectors, over all pairs of windows."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from mobstream.embedding.alignment import procrustes
from mobstream.events import Array
from mobstream.study.history import History

# A rotation explains almost any change of fewer devices than this.
MIN_SHARED = 3
_ROUNDING = 1e-6


def pair_distances(history: History, *, align: bool = True) -> pd.DataFrame:
    """1 − cos(xᵢR, xⱼ) for each device (rows) and each pair of windows i < j (columns).

    R is the orthogonal Procrustes rotation of window i onto window j, fitted to the devices that
    are active in both. Without `align` it is the identity, as in the paper, and the distance then
    includes whatever the frame drifted in between.
    """
    earlier, later = np.triu_indices(len(history.windows), 1)
    present = history.pointing
    found = np.full((len(earlier), len(history.devices)), np.nan, np.float32)
    # The matrices are too small for threads to pay.
    with threadpool_limits(1):
        for pair, (i, j) in enumerate(zip(earlier, later, strict=True)):
            shared = np.flatnonzero(present[i] & present[j])
            if len(shared) >= MIN_SHARED:
                before, after = history.directions[i, shared], history.directions[j, shared]
                if align:
                    before = before @ procrustes(before, after)
                found[pair, shared] = cosine_distance(before, after)
    pairs = pd.MultiIndex.from_arrays(
        [history.windows[earlier], history.windows[later]], names=["earlier", "later"]
    )
    return pd.DataFrame(found.T, history.devices, pairs, copy=False)


def cosine_distance(a: Array, b: Array) -> Array:
    """Between unit rows, as ½‖a − b‖². What is only rounding becomes 0, lest it be correlated."""
    step = a - b
    distance = np.minimum(np.einsum("ij,ij->i", step, step) / 2, 2)
    return np.asarray(np.where(distance < _ROUNDING, 0, distance))


def square(distances: pd.Series, seen: pd.Series) -> pd.DataFrame:
    """One value a pair of windows, as a symmetric matrix. The diagonal is 0 where `seen`."""
    matrix = np.diag(np.where(seen, 0, np.nan))
    earlier, later = np.triu_indices(len(seen), 1)
    matrix[earlier, later] = matrix[later, earlier] = distances
    return pd.DataFrame(matrix, seen.index, seen.index)
