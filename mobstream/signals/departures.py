"""A fleet's usual shape, and the bands and the tilt by which a source departs from it.

A band is a run of bins whose weighted mean residual differs from that of the source's other bins.
Its z is that difference over its standard error, √(1/W_in + 1/W_out) for sums of weights W.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from mobstream.model.events import Array
from mobstream.signals.fleet import RSSI, Profile

LEAST_SOURCES = 3
"""Of two that differ, neither is the odd one."""
MAD_TO_SIGMA = 1.4826
"""The standard deviation of a normal distribution, over its median absolute deviation."""
# The rest are set by hand; benchmarks/signals.py measures the result.
_MOST_TYPICAL = 128  # Spectra that stand for the healthy half of a fleet.
_LEAST_NOISE_DB = 0.1  # Assumed of any spectrum, however smooth.
_HOURLY_DRIFT_DB = 1.0  # The error of an hour's mean RSSI that more readings do not lessen.

# These four tell a change in an AP's reception from a change in who sits near it.
_LEAST_SPREAD_DB = 2.0
_RISE_Z = 8
# Residuals about an AP's own median understate how alike its hours are, and quiet APs, where
# a few clients stay all night, exceed the fleet's figure.
_PERSISTENCE_MARGIN = 6
_LEAST_PERSISTENCE = 0.25

_MOST_TERMS = 6
"""The bands and tilts that are sought in one source."""
_EVERY_WIDTH_TO = 12  # Bins. Wider bands are tried in steps of a quarter of their width.
_CELLS_AT_A_TIME = 1 << 16  # Sources times candidate bands, which bounds memory.
_LEAST_SPREADS = 9  # Of the nearer half of a fleet, which spreads half as far as the whole.
_NO_WEIGHT = 1e-9


@dataclass(frozen=True)
class Baseline:
    """Arrays of sources by bins, but for `offsets_db`."""

    filled_db: Array
    """The levels, with the usual shape at the source's own level in place of unknown ones."""
    offsets_db: Array
    """Each source's level above the fleet's."""
    residuals_db: Array
    weights: Array
    """1 / variance. Both this and the residual are 0 where there is nothing to compare."""
    typical_db: Array
    """The residuals of the spectra nearest to the usual shape. No rows for client RSSI."""

    @cached_property
    def offset_spread_db(self) -> float:
        return float(MAD_TO_SIGMA * np.median(np.abs(self.offsets_db)))

    @cached_property
    def persistence(self) -> float:
        """The correlation of neighbouring bins' residuals, from their signs: sin(π τ / 2)."""
        agreeing = np.sign(self.residuals_db[:, 1:] * self.residuals_db[:, :-1])
        return float(np.sin(np.pi / 2 * agreeing.sum() / max(1, np.count_nonzero(agreeing))))


def baseline(levels_db: Array, readings: Array | None) -> Baseline:
    """level = usual shape + offset + residual, by medians, so that faults do not move the shape."""
    centred = levels_db - median(levels_db, 1)[:, None]
    usual = median(centred, 0)
    typical = np.empty(0, np.intp)
    if readings is None:
        # The nearer half gives the healthy shape even where most sources have some fault.
        nearest = np.nanmean(np.abs(centred - usual), 1).argsort(kind="stable")
        nearer = median(centred[nearest[: max(LEAST_SOURCES, len(nearest) // 2)]], 0)
        usual = np.where(np.isnan(nearer), usual, nearer)
        typical = nearest[: max(2, len(nearest) // 2) : 1 + len(nearest) // 2 // _MOST_TYPICAL]
    offsets = median(levels_db - usual, 1)
    expected = offsets[:, None] + np.nan_to_num(usual)
    known = ~np.isnan(levels_db)
    residuals = np.where(known.sum(0) >= LEAST_SOURCES, levels_db - expected, np.nan)
    if readings is None:
        variances = _spectrum_variances(residuals, typical)
    else:
        variances = _rssi_variances(residuals, readings)
    weights = np.where(np.isnan(residuals), 0, 1 / variances)
    residuals = np.nan_to_num(residuals)
    filled = np.where(known, levels_db, expected)
    return Baseline(filled, offsets - np.median(offsets), residuals, weights, residuals[typical])


def median(values: Array, axis: int) -> Array:
    """As `nanmedian`, but faster, and NaN without a warning where nothing is known."""
    count = (~np.isnan(values)).sum(axis, keepdims=True)
    middle = np.concatenate([(count - 1) // 2, count // 2], axis)
    return np.asarray(np.take_along_axis(np.sort(values, axis), middle, axis).mean(axis))


def _spectrum_variances(residuals: Array, typical: Array) -> Array:
    """From the steps between bins, which a fault hardly changes; more if the tails are heavy."""
    sigma = MAD_TO_SIGMA * median(np.abs(np.diff(residuals)), 1) / np.sqrt(2)
    sigma = np.fmax(sigma, _LEAST_NOISE_DB)
    peaks = np.nan_to_num(np.abs(residuals[typical])).max(1) / sigma[typical]
    heaviness = max(1, np.median(peaks) / np.sqrt(2 * np.log(residuals.shape[1])))
    return np.asarray((sigma[:, None] * heaviness) ** 2)


def _rssi_variances(residuals: Array, readings: Array) -> Array:
    """c / readings + drift². The fleet gives c, since feeds differ in readings per client."""
    scaled = np.abs(residuals) * np.sqrt(readings)
    scaled = scaled[scaled > 0]  # Leaves out each AP's median hour too, which fits by design.
    per_reading = (MAD_TO_SIGMA * np.median(scaled)) ** 2 if len(scaled) > len(residuals) else 0
    return np.asarray(per_reading / np.maximum(readings, 1) + _HOURLY_DRIFT_DB**2)


def outlasts_turnover(base: Baseline, source: int, hours: Array, normal: Array, db: float) -> bool:
    """Whether the marked `hours` still depart from the `normal` ones after two allowances.

    Clients stay, so h hours with correlation ρ are worth h / (1 + (h − 1) ρ) independent ones.
    And a normal level that rests on few clients is drawn towards the fleet's, so that a handful
    under the AP do not make the other hours look weak.
    """
    weights = base.weights[source]
    if not weights[normal].any():
        return False
    rho = min(1, max(_LEAST_PERSISTENCE, _PERSISTENCE_MARGIN * base.persistence))
    inside, outside = (
        (1 + (np.count_nonzero(weights[side]) - 1) * rho) / weights[side].sum()
        for side in (hours, normal)
    )
    level_db = base.offsets_db[source] + np.average(
        base.residuals_db[source], weights=weights * normal
    )
    pull = outside / (outside + max(base.offset_spread_db, _LEAST_SPREAD_DB) ** 2)
    size_db = min(abs(db), np.sign(db) * (db + pull * level_db))
    error_db = np.sqrt(inside + outside * (1 - pull))
    limit_db, least_z = (RSSI.rise_db, _RISE_Z) if db > 0 else (RSSI.drop_db, RSSI.least_z)
    return bool(size_db >= max(limit_db, least_z * error_db))


@dataclass(frozen=True)
class Departure:
    """Bins from `first` to before `stop` lie `db` above the rest, or rise by it if tilted."""

    first: int
    stop: int
    db: float = 0
    tilt: bool = False

    def shape(self, axis: Array) -> Array:
        """The departure at each bin for a size of 1 dB: a step, or a ramp through 0."""
        if self.tilt:
            low, high = axis[self.first], axis[self.stop - 1]
            return np.asarray((axis - low) / (high - low) - 0.5)
        inside = np.zeros(len(axis))
        inside[self.first : self.stop] = 1
        return inside


def departures(base: Baseline, axis: Array, profile: Profile) -> list[list[Departure]]:
    """For each source, those that pass the profile's limits, in the order of the axis."""
    found: list[list[Departure]] = [[] for _ in base.weights]
    step = max(1, _CELLS_AT_A_TIME // len(_runs(len(axis))[0]))
    for start in range(0, len(found), step):
        residuals, weights = (a[start : start + step] for a in (base.residuals_db, base.weights))
        suspect = _strongest_runs(residuals, weights, profile)[1] > 0
        suspect |= _tilt_z(residuals, weights, axis, profile) > 0
        for source in (start + np.flatnonzero(suspect)).tolist():
            found[source] = _explain(base, source, axis, profile)
    return found


def measured(
    terms: list[Departure], residuals: Array, weights: Array, axis: Array
) -> list[Departure]:
    """The same terms, sized together by weighted least squares."""
    sizes = _estimators(terms, weights, axis) @ residuals
    return [replace(term, db=float(db)) for term, db in zip(terms, sizes, strict=True)]


def curve(terms: list[Departure], axis: Array) -> Array:
    """The sum of the terms at each bin of the axis, in dB."""
    return sum((term.db * term.shape(axis) for term in terms), np.zeros(len(axis)))


def _explain(base: Baseline, source: int, axis: Array, profile: Profile) -> list[Departure]:
    """The better of two searches: bands can hide a tilt, so one starts by allowing for it."""
    residuals, weights = base.residuals_db[source], base.weights[source]

    def cost(terms: list[Departure]) -> float:
        left = _centred(residuals - curve(terms, axis), weights[None])
        return float((weights * left**2).sum() + len(terms) * profile.least_z**2)

    known = np.flatnonzero(weights)
    tilt = Departure(int(known[0]), int(known[-1]) + 1, tilt=True)
    terms = _pursued([], tilt, base, source, axis, profile)
    if len(terms) > 1 and np.isfinite(profile.tilt_db):
        terms = min(terms, _pursued([tilt], tilt, base, source, axis, profile), key=cost)
    return _certain(_joined(terms, weights), base, source, axis, profile)


def _pursued(
    start: list[Departure],
    tilt: Departure,
    base: Baseline,
    source: int,
    axis: Array,
    profile: Profile,
) -> list[Departure]:
    """Take out the strongest term, and look again at what is left."""
    residuals, weights = base.residuals_db[source], base.weights[source]
    terms, free = measured(start, residuals, weights, axis), weights.copy()
    for _ in range(_MOST_TERMS):
        left = residuals - curve(terms, axis)
        (run,), (run_z,) = _strongest_runs(left[None], free[None], profile)
        (tilt_z,) = _tilt_z(left[None], free[None], axis, profile)
        if tilt_z > run_z and not any(term.tilt for term in terms):
            terms.append(tilt)
        elif run_z > 0:
            first, stop = _sharpened(left, free, *(int(end[run]) for end in _runs(len(axis))))
            spans = [(first, stop)]
            if all(t.tilt for t in terms) and _is_normal(base, source, first, stop, profile):
                spans = _beside(left, free, first, stop)
            for first, stop in spans:
                if len(inside := first + np.flatnonzero(free[first:stop])):
                    terms.append(Departure(int(inside[0]), int(inside[-1]) + 1))
                    free[first:stop] = 0
        else:
            break
        terms = measured(terms, residuals, weights, axis)
    return terms


def _beside(residuals: Array, weights: Array, first: int, stop: int) -> list[tuple[int, int]]:
    """On each side of a normal run, the run that differs most from it."""
    normal_db = np.average(residuals[first:stop], weights=weights[first:stop])
    spans = []
    for outwards in (np.arange(first)[::-1], np.arange(stop, len(weights))):
        if weights[outwards].any():
            totals = (weights * (residuals - normal_db))[outwards].cumsum()
            reach = (totals**2 / np.maximum(weights[outwards].cumsum(), _NO_WEIGHT)).argmax()
            low, high = sorted((int(outwards[0]), int(outwards[reach])))
            spans.append((low, high + 1))
    return spans


def _is_normal(base: Baseline, source: int, first: int, stop: int, profile: Profile) -> bool:
    """Whether the run is the source's normal state, and it is the other bins that depart.

    The wider side is normal. Client RSSI has two more votes: the stronger side, and the one
    nearer to the fleet's level.
    """
    residuals, weights = base.residuals_db[source], base.weights[source]
    inside = np.zeros(len(weights), bool)
    inside[first:stop] = True
    wider = bool(2 * np.count_nonzero(weights[inside]) > np.count_nonzero(weights))
    if profile.name != RSSI.name:
        return wider
    here, there = (
        base.offsets_db[source] + np.average(residuals, weights=weights * side)
        for side in (inside, ~inside)
    )
    return sum((wider, bool(here > there), bool(abs(here) < abs(there)))) >= 2


def _joined(terms: list[Departure], weights: Array) -> list[Departure]:
    """Bands that touch and depart the same way are one: a hump is found as several steps."""
    bands: list[Departure] = []
    for band in sorted((term for term in terms if not term.tilt), key=lambda term: term.first):
        last = bands[-1] if bands else None
        if last and last.db * band.db > 0 and not weights[last.stop : band.first].any():
            bands[-1] = replace(last, stop=max(last.stop, band.stop))
        else:
            bands.append(band)
    return bands + [term for term in terms if term.tilt]


def _certain(
    terms: list[Departure], base: Baseline, source: int, axis: Array, profile: Profile
) -> list[Departure]:
    """Those beyond the limit in dB, the source's noise, and the spread of typical sources."""
    weights, kept = base.weights[source], []
    for term, estimator in zip(terms, _estimators(terms, weights, axis), strict=True):
        db = float(estimator @ base.residuals_db[source])
        error = np.sqrt((estimator[weights > 0] ** 2 / weights[weights > 0]).sum())
        limit = profile.tilt_db if term.tilt else profile.rise_db if db > 0 else profile.drop_db
        if len(base.typical_db):
            spread = MAD_TO_SIGMA * np.median(np.abs(base.typical_db @ estimator))
            limit = max(limit, _LEAST_SPREADS * spread)
        wide = np.count_nonzero(weights[term.first : term.stop]) >= profile.least_bins
        if wide and abs(db) >= max(limit, profile.least_z * error):
            kept.append(replace(term, db=db))
    if profile.name == RSSI.name and kept:
        normal = np.logical_not(sum(term.shape(axis) for term in terms))
        return [t for t in kept if outlasts_turnover(base, source, t.shape(axis) > 0, normal, t.db)]
    return kept


def _estimators(terms: list[Departure], weights: Array, axis: Array) -> Array:
    """A row for each term, whose product with the residuals is its size."""
    design = np.array([np.ones(len(axis)), *(term.shape(axis) for term in terms)])
    weighted = design * weights
    return np.asarray(np.linalg.pinv(weighted @ design.T, hermitian=True) @ weighted)[1:]


@lru_cache(maxsize=8)
def _runs(bins: int) -> tuple[Array, Array]:
    """The first and stop of every short run, and of long ones in steps of a quarter."""
    firsts, stops, width = [], [], 1
    while width < bins:
        short = width < _EVERY_WIDTH_TO
        starts = np.append(np.arange(0, bins - width, 1 if short else width // 4), bins - width)
        firsts.append(starts)
        stops.append(starts + width)
        width += 1 if short else width // 4
    return np.concatenate(firsts), np.concatenate(stops)


def _contrasts(
    residuals: Array, weights: Array, firsts: Array, stops: Array
) -> tuple[Array, Array]:
    """For each row and run, the mean inside less the mean outside, and its z squared."""
    sums = np.zeros((2, len(weights), weights.shape[1] + 1))
    np.cumsum(weights, 1, out=sums[0, :, 1:])
    np.cumsum(weights * _centred(residuals, weights), 1, out=sums[1, :, 1:])
    inside, total = sums.take(stops, 2) - sums.take(firsts, 2)
    precision = inside * (1 - inside / np.maximum(sums[0, :, -1:], _NO_WEIGHT))
    precision[precision < _NO_WEIGHT] = np.inf
    db = total / precision
    return db, db * total


def _strongest_runs(residuals: Array, weights: Array, profile: Profile) -> tuple[Array, Array]:
    """For each row, the run of highest z that passes the limits, and that z, or 0."""
    db, squares = _contrasts(residuals, weights, *_runs(weights.shape[1]))
    squares *= np.abs(db) >= min(profile.drop_db, profile.rise_db)
    z = np.sqrt(squares.max(1))
    return squares.argmax(1), z * (z >= profile.least_z)


def _sharpened(residuals: Array, weights: Array, first: int, stop: int) -> tuple[int, int]:
    """Move each end in turn to the bin that gives the highest z."""
    for _ in range(2):
        firsts = np.arange(stop)
        _, squares = _contrasts(residuals[None], weights[None], firsts, np.array([stop]))
        first = int(squares.argmax())
        stops = np.arange(first + 1, len(weights) + 1)
        _, squares = _contrasts(residuals[None], weights[None], np.array([first]), stops)
        stop = int(stops[squares.argmax()])
    return first, stop


def _tilt_z(residuals: Array, weights: Array, axis: Array, profile: Profile) -> Array:
    """For each row, the z of its slope if that passes the limits, or 0."""
    ramp = _centred((axis - axis[0]) / (axis[-1] - axis[0]), weights)
    precision = np.maximum((weights * ramp**2).sum(1), _NO_WEIGHT)
    db = np.abs((weights * ramp * residuals).sum(1)) / precision
    z = db * np.sqrt(precision)
    return np.asarray(z * (z >= profile.least_z) * (db >= profile.tilt_db))


def _centred(values: Array, weights: Array) -> Array:
    total = np.maximum(weights.sum(1, keepdims=True), _NO_WEIGHT)
    return np.asarray(values - (weights * values).sum(1, keepdims=True) / total)
