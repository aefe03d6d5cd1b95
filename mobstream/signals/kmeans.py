"""Standardised profiles, and k-means on them by Lloyd's algorithm."""

from collections.abc import Iterator

import numpy as np

from mobstream.events import Array

_FLAT_DB = 1e-6
_MOST_STEPS = 100
_CANDIDATES = 48
_LEADING = 32


def standardised(levels: Array) -> Array:
    """Each row less its mean, over its standard deviation. A flat row becomes zeros.

    >>> standardised(np.array([[-90.0, -80.0], [-50.0, -50.0]]))
    array([[-1.,  1.],
           [ 0.,  0.]])
    """
    centred = levels - levels.mean(1, keepdims=True)
    deviation = centred.std(1, keepdims=True)
    return np.asarray(centred / np.where(deviation > _FLAT_DB, deviation, np.inf))


def principal_coordinates(points: Array) -> Array:
    """The same distances in no more columns than there are rows, the widest spread first."""
    centred = points - points.mean(0)
    if centred.shape[1] <= len(centred):
        return np.asarray(centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1])
    squares, vectors = np.linalg.eigh(centred @ centred.T)
    return np.ascontiguousarray((vectors * np.sqrt(squares.clip(0)))[:, ::-1])


def centres_of(points: Array, labels: Array) -> Array:
    """A row for each label up to the highest. That of an unused label is zeros."""
    sizes = np.bincount(labels)
    return np.asarray(np.eye(len(sizes))[labels].T @ points / np.maximum(sizes, 1)[:, None])


def wcss(points: Array, labels: Array) -> float:
    """The within-cluster sum of squares, Σ ‖x − centre(x)‖²."""
    return float(_squares(points - centres_of(points, labels)[labels]).sum())


def lloyd(points: Array, centres: Array) -> Array:
    """The labels once no point changes cluster, or after 100 steps. Empty clusters go."""
    labels = np.full(len(points), -1)
    for _ in range(_MOST_STEPS):
        nearest = (points @ centres.T - _squares(centres) / 2).argmax(1)
        if not (used := np.bincount(nearest) > 0).all():
            nearest = (used.cumsum() - 1)[nearest]
        if (nearest == labels).all():
            break
        labels = nearest
        centres = centres_of(points, labels)
    return labels


def random_start(points: Array, clusters: int, rng: np.random.Generator) -> Array:
    return lloyd(points, points[rng.choice(len(points), clusters, replace=False)])


def growing(points: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Labels for K = 1, 2, …, of `principal_coordinates`, until no cluster can be split.

    Each K starts from the last, with a new centre at the candidate point that takes most off
    the WCSS. That search uses the leading coordinates only: among thousands of noisy ones, any
    point is nearer to an old centre than to another point.
    """
    leading = np.ascontiguousarray(points[:, :_LEADING])
    lengths = _squares(leading)
    labels = np.zeros(len(points), np.intp)
    for count in range(1, len(points) + 1):
        yield labels
        centres = centres_of(leading, labels)
        misfit = _squares(leading - centres[labels])
        if misfit.max() < _FLAT_DB:
            return
        drawn = misfit.cumsum().searchsorted(rng.random(_CANDIDATES) * misfit.sum())
        candidates = np.append(drawn.clip(max=len(points) - 1), misfit.argmax())
        squares = lengths + lengths[candidates, None] - 2 * leading[candidates] @ leading.T
        best = candidates[np.maximum(misfit - squares, 0).sum(1).argmax()]
        labels = lloyd(leading, np.vstack([centres, leading[best]]))
        if points.shape[1] > _LEADING:
            labels = lloyd(points, centres_of(points, labels))
        if labels.max() < count:
            return


def _squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
