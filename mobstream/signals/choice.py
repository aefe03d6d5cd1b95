"""The number of clusters by three rules: the elbow, stable classes, and the F rule."""

from dataclasses import dataclass

import numpy as np

from mobstream.events import Array
from mobstream.signals import kmeans

F_LIMIT = 10
MOST_CLUSTERS = 20
STABLE_SHARE = 0.05
_CROSSED_CLUSTERS = 10
_LEAST_BEND = 2
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Choice:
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
    points, rng = kmeans.principal_coordinates(shapes), np.random.default_rng(seed)
    crossed = max(1, min(_CROSSED_CLUSTERS, len(points) // 2))
    cross_table = np.zeros((crossed, crossed), np.int64)
    np.add.at(cross_table, tuple(kmeans.random_start(points, crossed, rng) for _ in range(2)), 1)
    solutions, sums = [], []
    for k, labels in enumerate(kmeans.growing(points, rng), 1):
        solutions.append(labels)
        sums.append(total if (total := kmeans.wcss(points, labels)) > _ROUNDING else 0.0)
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
