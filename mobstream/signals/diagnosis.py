"""From a fleet's levels to its clusters, and the departures of each source and each cluster."""

from dataclasses import dataclass

import numpy as np

from mobstream.events import Array
from mobstream.kernels.blas import one_thread
from mobstream.signals.baseline import Baseline, baseline
from mobstream.signals.choice import Choice, choose
from mobstream.signals.departures import Departure, curve, departures, measured
from mobstream.signals.fleet import Fleet
from mobstream.signals.kmeans import standardised

UNCLUSTERED = -1
_ALIKE_COSINE = 0.8
_SHARED_PART = 0.5


@dataclass(frozen=True)
class Diagnosis:
    choice: Choice
    clusters: Array
    """For each source; `UNCLUSTERED` if too little of it is known."""
    departures: list[list[Departure]]
    """For each source. A healthy one has none."""
    centroids: Array
    """For each cluster, the mean of its standardised profiles."""
    centroids_db: Array
    """For each cluster, the mean departure from the usual shape; NaN where none is known."""
    cluster_departures: list[list[Departure]]


def diagnose(fleet: Fleet, clusters: int | None = None) -> Diagnosis | None:
    """None if no source has enough known bins. The order of the sources changes nothing.

    With `clusters`, the result is k-means at that K, or at fewer if there are fewer shapes.
    Otherwise k-means runs at the highest K of the three rules, and clusters that would send a
    technician to the same fault are joined. The healthy sources then come first, as one cluster.
    """
    usable = np.flatnonzero((~np.isnan(fleet.levels_db)).sum(1) >= fleet.profile.least_known)
    if not len(usable):
        return None
    rows = fleet.levels_db if fleet.readings is None else np.c_[fleet.levels_db, fleet.readings]
    order = np.array(sorted(usable, key=lambda source: rows[source].tobytes()))
    # Sums split over threads would round differently with each number of cores.
    with one_thread():
        readings = None if fleet.readings is None else fleet.readings[order]
        base = baseline(fleet.levels_db[order], readings)
        shapes = standardised(base.filled_db)
        choice, solutions = choose(shapes, clusters or 1)
        found = departures(base, fleet.axis, fleet.profile)
        wanted = clusters or max(choice.elbow, choice.stable, choice.f_rule)
        groups = _members(solutions[min(wanted, len(solutions)) - 1])
        for group in groups:
            _share(found, group, base, fleet.axis)
        if clusters is None:
            groups = _by_fault(groups, found, fleet.axis)
        shared = [_common(found, group, base, fleet.axis) for group in groups]
    labels = np.full(len(fleet.sources), UNCLUSTERED)
    for label, group in enumerate(groups):
        labels[order[group]] = label
    by_source = dict(zip(order.tolist(), found, strict=True))
    return Diagnosis(
        choice,
        labels,
        [by_source.get(source, []) for source in range(len(labels))],
        np.array([shapes[group].mean(0) for group in groups]),
        np.array([_mean_residual(base, group) for group in groups]),
        shared,
    )


def _members(labels: Array) -> list[Array]:
    """The largest cluster first."""
    groups = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    return sorted(groups, key=len, reverse=True)


def _mean_residual(base: Baseline, group: Array) -> Array:
    known = np.count_nonzero(base.weights[group], axis=0)
    return np.asarray(base.residuals_db[group].sum(0) / np.where(known, known, np.nan))


def _directions(found: list[list[Departure]], sources: Array, axis: Array) -> Array:
    curves = np.array([curve(found[source], axis) for source in sources])
    return np.asarray(curves / np.linalg.norm(curves, axis=1, keepdims=True))


def _faulty(found: list[list[Departure]], group: Array) -> Array:
    return group[[bool(found[source]) for source in group]]


def _common(
    found: list[list[Departure]], group: Array, base: Baseline, axis: Array
) -> list[Departure]:
    """The most central member's terms, sized on the centroid. None unless most members depart."""
    faulty = _faulty(found, group)
    if 2 * len(faulty) <= len(group):
        return []
    directions = _directions(found, faulty, axis)
    central = faulty[(directions @ directions.mean(0)).argmax()]
    centroid = np.nan_to_num(_mean_residual(base, group))
    return measured(found[central], centroid, base.weights[group].sum(0), axis)


def _share(found: list[list[Departure]], group: Array, base: Baseline, axis: Array) -> None:
    """In a faulty cluster, a member just short of the limits is given its part of the fault."""
    if not (terms := _common(found, group, base, axis)):
        return
    for source in group:
        weights = base.weights[source]
        if not found[source] and all(weights[t.first : t.stop].any() for t in terms):
            own = measured(terms, base.residuals_db[source], weights, axis)
            if all(a.db * b.db > _SHARED_PART * b.db**2 for a, b in zip(own, terms, strict=True)):
                found[source] = own


def _by_fault(groups: list[Array], found: list[list[Departure]], axis: Array) -> list[Array]:
    """Part each cluster from members that depart another way, then join parts that are alike."""
    parts: list[tuple[Array, Array]] = []
    for group in groups:
        if len(faulty := _faulty(found, group)):
            directions = _directions(found, faulty, axis)
            centre = directions.mean(0) / (np.linalg.norm(directions.mean(0)) or 1)
            alike = directions @ centre >= _ALIKE_COSINE
            parts += [(faulty[alike], centre)] if alike.any() else []
            parts += zip(faulty[~alike, None], directions[~alike], strict=True)
    faults: list[Array] = []
    leaders = np.empty((len(parts), len(axis)))
    for members, direction in sorted(parts, key=lambda part: -len(part[0])):
        cosines = leaders[: len(faults)] @ direction
        if len(faults) and cosines.max() >= _ALIKE_COSINE:
            faults[cosines.argmax()] = np.append(faults[cosines.argmax()], members)
        else:
            leaders[len(faults)] = direction
            faults.append(members)
    healthy = np.flatnonzero([not terms for terms in found])
    return ([healthy] if len(healthy) else []) + sorted(faults, key=len, reverse=True)
