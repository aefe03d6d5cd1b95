"""From a fleet's levels to its clusters and departures, and those as sentences for a technician."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from mobstream.kernels.blas import one_thread
from mobstream.model.events import DEGREE_M, Array
from mobstream.model.inventory import AccessPoint
from mobstream.signals.clustering import Choice, choose, standardised
from mobstream.signals.departures import Baseline, Departure, baseline, curve, departures, measured
from mobstream.signals.fleet import RSSI, Fleet

# The limits here are set by hand; benchmarks/signals.py measures the clusters that they give.
# Sources sit together if they are this near, or if this share of them is in one place.
_NEAR_M = 50
_TOGETHER_SHARE = 0.75

UNCLUSTERED = -1
_ALIKE_COSINE = 0.8
"""Departures with at least this cosine are taken for the same fault."""
_SHARED_PART = 0.5
"""A member under the limits is still reported if it has this share of its cluster's departure."""

_MOST_NAMED = 5  # Sources listed in one finding.

SpanName: TypeAlias = Callable[[int, int], str]
"""Names the bins from a first to a stop, which is left out."""


def place_of(ap: AccessPoint) -> str:
    """The AP's building and floor in words, as far as they are known."""
    floor = ap.floor and f"floor {ap.floor}"
    return ", ".join(filter(None, (ap.building and f"building {ap.building}", floor)))


def whereabouts(members: Sequence[AccessPoint], fleet: Sequence[AccessPoint]) -> str:
    """Of two or more sources. A place that holds the whole fleet sets none of them apart.

    >>> aps = [AccessPoint(name, building=name[0]) for name in ("A1", "A2", "B1")]
    >>> whereabouts(aps[:2], aps), whereabouts(aps[1:], aps)
    ('together in building A', 'scattered over 2 buildings')
    """
    for name_of in (place_of, _building_of):
        place, count = Counter(map(name_of, members)).most_common(1)[0]
        if (
            place
            and count >= _TOGETHER_SHARE * len(members)
            and any(name_of(ap) != place for ap in fleet)
        ):
            some = "" if count == len(members) else f"{count} of them "
            return f"{some}together in {place}"
    across_m = _across_m(members)
    if across_m is not None and across_m <= _NEAR_M:
        return f"together within {max(across_m, 1):.0f} m"
    buildings = {ap.building for ap in members if ap.building}
    if len(buildings) > 1:
        return f"scattered over {len(buildings)} buildings"
    if across_m is not None:
        return f"scattered over {across_m:,.0f} m"
    if not all(places := {place_of(ap) for ap in members}):
        return "locations not known"
    return f"scattered over {len(places)} floors" if len(places) > 1 else f"all in {places.pop()}"


def _building_of(ap: AccessPoint) -> str:
    return f"building {ap.building}" if ap.building else ""


def _across_m(aps: Sequence[AccessPoint]) -> float | None:
    """The diagonal of the box around them, if all have coordinates of one kind."""
    points = np.array([(ap.lat, ap.lon) for ap in aps], float)
    if np.isnan(points).any():
        points = np.array([(ap.x, ap.y) for ap in aps], float)
        # Each building may have its own origin.
        if np.isnan(points).any() or len({ap.building for ap in aps}) > 1:
            return None
    else:
        points *= DEGREE_M * np.array([1, np.cos(np.radians(points[0, 0]))])
    return float(np.hypot(*np.ptp(points, axis=0)))


@dataclass(frozen=True)
class Diagnosis:
    """A fleet's clusters, and how each source and each cluster departs from the usual shape."""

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


@dataclass(frozen=True)
class Findings:
    """A sentence for each source and each cluster, or None for a healthy one."""

    sources: list[str | None]
    clusters: list[str | None]


def frequency_span(mhz: Array, first: int, stop: int) -> str:
    """The bins from `first` up to `stop`, in words.

    >>> frequency_span(np.array([2400, 2400.5, 2401]), 0, 2)
    '2400–2400.5 MHz'
    """
    ends = (np.format_float_positional(float(mhz[i]), 3, trim="-") for i in (first, stop - 1))
    return "–".join(dict.fromkeys(ends)) + " MHz"


def findings(fleet: Fleet, diagnosis: Diagnosis, span: SpanName | None = None) -> Findings:
    """A source's finding has its own figures, and its cluster's members and whereabouts."""
    name = span or (lambda first, stop: frequency_span(fleet.axis, first, stop))
    subject = "client RSSI" if fleet.profile.name == RSSI.name else "level"
    sources: list[str | None] = [None] * len(fleet.sources)
    clusters: list[str | None] = []
    for label, shared in enumerate(diagnosis.cluster_departures):
        members = np.flatnonzero(diagnosis.clusters == label).tolist()
        faulty = [i for i in members if diagnosis.departures[i]]
        company = _company([fleet.sources[i] for i in faulty], fleet) if shared else ""
        clusters.append(f"{_what(shared, subject, name)}; {company}" if shared else None)
        for i in faulty:
            what = _what(diagnosis.departures[i], subject, name)
            if np.nanmax(fleet.levels_db[i]) == np.nanmin(fleet.levels_db[i]):
                what = f"flat at {np.nanmax(fleet.levels_db[i]):.1f} dB throughout, so {what}"
            sources[i] = f"{what}; {company or _company([fleet.sources[i]], fleet)}"
    return Findings(sources, clusters)


def _what(terms: list[Departure], subject: str, name: SpanName) -> str:
    phrases = []
    for term in terms:
        size, span = f"{abs(term.db):.1f} dB", name(term.first, term.stop)
        if term.tilt:
            phrases.append(f"tilted {'up' if term.db > 0 else 'down'} by {size} across {span}")
        else:
            phrases.append(f"{size} {'above' if term.db > 0 else 'below'} the rest at {span}")
    return f"{subject} {' and '.join(phrases)}"


def _company(members: list[AccessPoint], fleet: Fleet) -> str:
    if len(members) == 1:
        place = place_of(members[0])
        return f"only {members[0].name}" + (f", in {place}" if place else "")
    names = sorted(ap.name for ap in members)
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    listed = ", ".join(names[:_MOST_NAMED]) + more
    return f"{len(names):,} sources ({listed}), {whereabouts(members, fleet.sources)}"
