"""k-means on standardised profiles, and three rules for the number of clusters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mobstream.model.events import Array

# The three rules and `F_LIMIT` follow the paper in docs/methods/signals.md. The rest are set by
# hand.
_FLAT_DB = 1e-6  # A profile with no more deviation than this is flat.
_MOST_STEPS = 100
_CANDIDATES = 48
"""The points that are tried as the centre of a new cluster."""
_LEADING = 32
"""The principal coordinates in which they are tried."""

F_LIMIT = 10  # A cluster is added while F exceeds it.
MOST_CLUSTERS = 20
STABLE_SHARE = 0.05  # Of the sources, in a cell of the cross-table that is a stable class.
_CROSSED_CLUSTERS = 10  # The K of the two random starts.
_LEAST_BEND = 2  # At an elbow, the WCSS falls by this many times any later fall.
_ROUNDING = 1e-9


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


def within_squares(points: Array, labels: Array) -> float:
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
    """The labels that k-means reaches from so many centres drawn among the points."""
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


@dataclass(frozen=True)
class Choice:
    """The number of clusters by each of three rules, and the figures behind them."""

    wcss: Array
    """For K = 1, 2, …"""
    f: Array
    """For the step from K to K + 1."""
    cross_table: Array
    """Sources by their cluster in each of two random starts."""
    elbow: int
    stable: int
    f_rule: int


def f_values(wcss: Array, sources: int) -> Array:
    """F = (WCSS(K) − WCSS(K+1)) / (WCSS(K+1) / (n − K − 1)), while n − K − 1 is positive.

    >>> f_values(np.array([100.0, 20.0, 16.0]), 12)
    array([40.  ,  2.25])
    """
    k = np.arange(1, min(len(wcss), sources - 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray((wcss[k - 1] - wcss[k]) / (wcss[k] / (sources - k - 1)))


def by_f_rule(f: Array) -> int:
    """A cluster is added while F > 10."""
    return 1 + int(np.cumprod(f > F_LIMIT).sum())


def by_elbow(wcss: Array) -> int:
    """Where the fall into K most exceeds any later fall, as a ratio; 1 if none is double.

    >>> by_elbow(np.array([100.0, 60, 20, 19, 18])), by_elbow(np.array([100.0, 95, 91, 88]))
    (3, 1)
    """
    falls = -np.diff(wcss)
    later = np.maximum.accumulate(falls[::-1])[::-1]
    bends = falls[:-1] / np.maximum(later[1:], _ROUNDING)
    return int(bends.argmax()) + 2 if len(bends) and bends.max() >= _LEAST_BEND else 1


def by_stable_classes(cross_table: Array) -> int:
    """The cells that hold at least 5% of the sources."""
    return max(1, int((cross_table >= STABLE_SHARE * cross_table.sum()).sum()))


def choose(shapes: Array, at_least: int = 1, seed: int = 0) -> tuple[Choice, list[Array]]:
    """The three rules' answers, and the labels for each K on the curve.

    The curve runs to K = 11 or `at_least`, and on to 20 while the F rule asks for more.
    """
    points, rng = principal_coordinates(shapes), np.random.default_rng(seed)
    crossed = max(1, min(_CROSSED_CLUSTERS, len(points) // 2))
    cross_table = np.zeros((crossed, crossed), np.int64)
    np.add.at(cross_table, tuple(random_start(points, crossed, rng) for _ in range(2)), 1)
    solutions, sums = [], []
    for k, labels in enumerate(growing(points, rng), 1):
        solutions.append(labels)
        sums.append(total if (total := within_squares(points, labels)) > _ROUNDING else 0.0)
        if k > _CROSSED_CLUSTERS and k >= at_least:
            wanted = by_f_rule(f_values(np.array(sums), len(points)))
            if wanted < k or k >= MOST_CLUSTERS:
                break
    wcss = np.array(sums)
    f = f_values(wcss, len(points))
    # A curve that reaches 0 stays there. Past n / 2 it falls only because sources are left alone.
    elbow = by_elbow((wcss if wcss[-1] else np.append(wcss, 0))[: len(points) // 2 + 1])
    return Choice(
        wcss, f, cross_table, elbow, by_stable_classes(cross_table), by_f_rule(f)
    ), solutions
