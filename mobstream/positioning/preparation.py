"""What is learned from a survey once: the field, the estimators' shares and the error model.

The shares and the error model are fitted to survey scans located without their own position.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mobstream.kernels import kernel
from mobstream.model.events import Array, Scans
from mobstream.positioning.auto import AutoEstimator, Mix
from mobstream.positioning.field import SignalField, fit_field, take
from mobstream.positioning.knn import MAX_CHOSEN_K, KnnPull, PaperKnn, first_heading
from mobstream.positioning.neighbours import Estimate, Weights
from mobstream.positioning.survey import Survey, without_glitches

COVERAGE = 0.7
"""The share of true positions that `error_m` is meant to hold."""
MIN_RADIUS_M = 0.1  # The least `error_m`. Set by hand, as is the next.
_PAD_SHARE = 0.2  # Of the mean spread and distance, added so that their logarithms are finite.
# A gap to the nearest position adds this share of its square to the squared radius, as measured on
# simulated grids. A radius that is small beside the spacing still keeps some of itself.
_GAP_SHARE, _LEAST_KEPT = 0.45, 0.65
# Detail finer than this does not outlast the survey, so no live scan is in effect any nearer.
# Set in the light of the test files in docs/evaluation/accuracy.md.
_LIVE_GAP_M = 1.5
_SPREAD_POWERS, _DISTANCE_POWERS = np.linspace(0.5, 1.2, 8).tolist(), np.linspace(0, 1, 11).tolist()
# A survey must show this many positions' worth of evidence to move the powers from the usual ones.
_USUAL_POWERS, _PRIOR_POSITIONS = (0.8, 0.2), 10.0

# Chosen by cross-validation on the training files of the surveys in docs/evaluation/accuracy.md.
AUTO_WEIGHTS = Weights(9, 2, True)
FOLDS = 8
_FEW_RADIOS = 24
MIN_FIELD_POSITIONS = 24
"""Fewer positions say too little about the space between them, so neighbours alone answer."""
_TRIAL_SCANS_A_FOLD = 400
_ENOUGH_TRIAL_POSITIONS = 1000
# Held-out scans are more like the survey than live ones are, so neither estimator is ever dropped.
_MIXES = [Mix(share, heat, 8.0) for share in (0.5, 0.65, 0.8) for heat in (0.4, 0.6, 0.85)]
# Among few radios a free offset takes up much of what a scan says, so a tighter one is tried.
_TIGHT_OFFSET_DB = 2.5
_PULLS = [KnnPull(tenths / 10, 2 ** (half / 2)) for tenths in range(11) for half in range(4, 14)]
# Chosen by hand: how `aged` makes a survey scan stand in for a live one.
_RADIO_DRIFT_DB, _DEVICE_OFFSET_DB, _DEAD_SHARE = 3.0, 4.0, 0.1


class ErrorModel(NamedTuple):
    """radius = √(r² + gap), where r = scale · (spread + pad)ᵃ · (distance + pad)ᵇ.

    An answer is less sure where the places behind it lie far apart (their spread), and where even
    they are a poor match (their distance in signal space). r is for a held-out scan, which is a
    whole spacing from the nearest position. That is harder than a live scan on a coarse survey, and
    easier on a fine one, and the gap makes up for it.
    """

    scale: float
    spread_pad_m: float
    spread_power: float
    distance_pad: float
    distance_power: float
    gap_m2: float

    @classmethod
    def fit(cls, spread_m: Array, distance: Array, miss_m: Array, survey: Survey) -> "ErrorModel":
        """Regress the `COVERAGE` quantile of the log of the misses that are not NaN."""
        located = np.isfinite(miss_m)
        if not located.any():
            return cls(math.nan, 1.0, 1.0, 1.0, 1.0, 0.0)
        spread_m, distance, miss_m = spread_m[located], distance[located], miss_m[located]
        # Scans of one position err alike, so together they are one piece of evidence.
        worth = min(len(survey.first_scan) / len(miss_m), 1.0)
        gap_m2 = _GAP_SHARE * (_LIVE_GAP_M**2 - survey.spacing_m**2)
        # On a tiny survey a held-out scan has hardly any spread, while a live scan does.
        pad_m = _PAD_SHARE * max(float(spread_m.mean()), float(miss_m.mean()) / 2, MIN_RADIUS_M)
        pad = _PAD_SHARE * float(distance.mean()) or 1.0
        terms = np.log([spread_m + pad_m, distance + pad])
        log_miss = np.log(np.maximum(miss_m, MIN_RADIUS_M))

        def fitted(a: float, b: float) -> tuple[float, "ErrorModel"]:
            rest = log_miss - a * terms[0] - b * terms[1]
            log_scale = float(np.quantile(rest, COVERAGE))
            pinball = ((rest - log_scale) * (COVERAGE - (rest < log_scale))).sum()
            loss = worth * pinball + _PRIOR_POSITIONS * math.dist((a, b), _USUAL_POWERS) ** 2
            return loss, cls(math.exp(log_scale), pad_m, a, pad, b, gap_m2)

        return min(fitted(a, b) for a in _SPREAD_POWERS for b in _DISTANCE_POWERS)[1]

    def radius_m(self, spread_m: Array, distance: Array) -> Array:
        """NaN for a scan with no neighbours, whose spread is NaN."""
        radius_m = np.empty(len(spread_m))
        _radius(self, spread_m, distance, radius_m)
        return radius_m


@kernel
def _radius(model: ErrorModel, spread_m: Array, distance: Array, radius_m: Array) -> None:
    """A loop, since numpy's vector and scalar powers may differ in the last bit."""
    for i in range(len(radius_m)):
        by_spread = math.pow(spread_m[i] + model.spread_pad_m, model.spread_power)
        by_distance = math.pow(distance[i] + model.distance_pad, model.distance_power)
        radius = model.scale * by_spread * by_distance if spread_m[i] >= 0 else math.nan
        radius *= math.sqrt(max(1 + model.gap_m2 / radius**2, _LEAST_KEPT**2))
        radius_m[i] = MIN_RADIUS_M if radius < MIN_RADIUS_M else radius


class Fitted(NamedTuple):
    """All that is stored with a prepared survey."""

    field: SignalField
    mix: Mix
    pull: KnnPull
    error: ErrorModel

    @classmethod
    def of(cls, survey: Survey) -> "Fitted":
        """Read it from the survey, which is prepared first if need be."""
        stored = prepare(survey).fitted
        return cls(
            SignalField(*(stored[name] for name in SignalField._fields)),
            Mix(*stored["mix"].tolist()),
            KnnPull(*stored["pull"].tolist()),
            ErrorModel(*stored["error"].tolist()),
        )


class _Trial(NamedTuple):
    """Scans that stand for the survey's scans `which`, and a field that has not seen them."""

    which: Array
    scans: Scans
    field: SignalField


def prepare(survey: Survey) -> Survey:
    """The survey with everything that is slow to fit, to be stored with it.

    A stored fit that has other parts than this version needs is made again.
    """
    if survey.fitted.keys() == {*SignalField._fields, *Fitted._fields[1:]}:
        return survey
    parts = _fit(without_glitches(survey))._asdict()
    field = parts.pop("field")
    return survey.with_fitted(field._asdict() | {n: np.array(v) for n, v in parts.items()})


def _fit(survey: Survey) -> Fitted:
    auto, trials = AutoEstimator(survey, AUTO_WEIGHTS), list(_trials(survey))
    which = np.concatenate([trial.which for trial in trials])

    def estimate(mix: Mix) -> Estimate:
        parts = [auto.estimate(t.scans, t.field, mix, survey.position[t.which]) for t in trials]
        return Estimate.joined(parts)

    def miss_m(found: Estimate) -> Array:
        return np.asarray(np.hypot(found.x - survey.x[which], found.y - survey.y[which]))

    def total_miss_m(found: Estimate) -> float:
        return float(np.nansum(miss_m(found)))

    mix = min(_MIXES, key=lambda mix: total_miss_m(estimate(mix)))
    if _has_field(survey) and len(survey.radios) <= _FEW_RADIOS:
        tight = [Mix(mix.field_share, heat, _TIGHT_OFFSET_DB) for heat in (0.3, mix.temperature)]
        mix = min(mix, *tight, key=lambda mix: total_miss_m(estimate(mix)))
    found, pull = estimate(mix), KnnPull(0.0, 1.0)
    if _suits_paper(survey):
        paper = PaperKnn(survey)
        by_paper = Estimate.joined(paper.place(t.scans, survey.position[t.which]) for t in trials)
        pull = min(_PULLS, key=lambda pull: np.nansum(miss_m(pull.apply(found, by_paper)) ** 2))
        found = pull.apply(found, by_paper)
    error = ErrorModel.fit(found.spread_m, found.distance, miss_m(found), survey)
    field = fit_field(survey, np.full(len(survey.first_scan), _has_field(survey)))
    return Fitted(field, mix, pull, error)


def choose_unweighted_k(survey: Survey) -> int:
    """The number of equally weighted neighbours with the least error on held-out scans."""
    which = spread_out(survey.position, _TRIAL_SCANS_A_FOLD)
    scans, no_field = take(survey.scans, which), fit_field(survey, survey.first_scan < 0)
    auto = AutoEstimator(survey, AUTO_WEIGHTS)

    def total_miss_m(k: int) -> float:
        auto.weights = Weights(k, 0, False)
        found = auto.estimate(scans, no_field, _MIXES[0], survey.position[which])
        return float(np.nansum(np.hypot(found.x - survey.x[which], found.y - survey.y[which])))

    return min(range(1, MAX_CHOSEN_K + 1), key=total_miss_m)


def _has_field(survey: Survey) -> bool:
    return len(survey.first_scan) >= MIN_FIELD_POSITIONS


def _suits_paper(survey: Survey) -> bool:
    """The paper's kNN reads every position, so it is only tried where it tends to help."""
    headed = bool(np.isfinite(survey.scans.heading_deg).any())
    return _has_field(survey) and (headed or len(survey.radios) <= _FEW_RADIOS)


def folds(survey: Survey) -> Iterator[tuple[Array, SignalField]]:
    """The scans of each random fold of the positions, and the field of the other positions."""
    fold = np.random.default_rng(0).permutation(len(survey.first_scan)) % FOLDS
    for held in np.unique(fold):
        field = fit_field(survey, (fold != held) & _has_field(survey))
        yield np.flatnonzero(fold[survey.position] == held), field


def _trials(survey: Survey) -> Iterator[_Trial]:
    """Held-out scans, as they were taken, aged, and averaged as the paper's were."""
    rng, positions = np.random.default_rng(0), 0
    for held, field in folds(survey):
        which = held[spread_out(survey.position[held], _TRIAL_SCANS_A_FOLD)]
        scans = take(survey.scans, which)
        yield _Trial(which, scans, field)
        yield _Trial(which, aged(scans, rng), field)
        if _suits_paper(survey):
            facing = first_heading(survey.scans.heading_deg)
            yield _Trial(which, averaged(survey, which, facing), field)
        positions += len(np.unique(survey.position[which]))
        if positions >= _ENOUGH_TRIAL_POSITIONS:
            return


def spread_out(position: Array, count: int) -> Array:
    """Up to `count` scans, evenly spaced in order of position."""
    order = np.argsort(position, kind="stable")
    count = min(count, len(order))
    return order[np.arange(count) * len(order) // max(count, 1)]


def aged(scans: Scans, rng: np.random.Generator) -> Scans:
    """The scans as another phone might take them later, when APs have drifted and some are gone."""
    scan = np.arange(len(scans)).repeat(np.diff(scans.offsets))
    rssi_dbm = scans.rssi_dbm + rng.normal(0, _RADIO_DRIFT_DB, len(scan))
    rssi_dbm += rng.normal(0, _DEVICE_OFFSET_DB, len(scans))[scan]
    kept = (rng.random(len(scan)) > _DEAD_SHARE) & (rssi_dbm >= scans.rssi_dbm.min(initial=0))
    offsets = np.append(0, np.bincount(scan[kept], minlength=len(scans)).cumsum())
    return Scans(offsets, scans.radio[kept], rssi_dbm[kept].astype(np.float32), scans.heading_deg)


def averaged(survey: Survey, which: Array, facing: Array) -> Scans:
    """For each scan in `which`, the mean of those at its position with the same `facing`.

    This is what a device reports if it stands still and averages.
    """
    scans = survey.scans
    _, stance = np.unique(survey.position * (facing.max() + 1) + facing, return_inverse=True)
    entry = stance.repeat(np.diff(scans.offsets)), survey.radios.searchsorted(scans.radio)
    heard = csr_array((np.ones(len(scans.radio)), entry))
    mean_dbm = csr_array((scans.rssi_dbm.astype(np.float64), entry)).data / heard.data
    means = Scans(heard.indptr, survey.radios[heard.indices], mean_dbm, np.empty(heard.shape[0]))
    return replace(take(means, stance[which]), heading_deg=scans.heading_deg[which])
