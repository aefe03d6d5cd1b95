"""What `auto` learns from a survey once: the field, the estimators' shares and the error model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mobstream.model.events import Array, Scans
from mobstream.positioning.auto import Auto, Estimate, Mix
from mobstream.positioning.blending import Weights
from mobstream.positioning.field import Field, aged, averaged, fit_field, spread_out, take
from mobstream.positioning.knn import MAX_CHOSEN_K, PaperKnn, first_heading
from mobstream.positioning.knn_estimator import Paper, Pull
from mobstream.positioning.survey import Survey, without_glitches
from mobstream.positioning.uncertainty import ErrorModel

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
_PULLS = [Pull(tenths / 10, 2 ** (half / 2)) for tenths in range(11) for half in range(4, 14)]


class Fitted(NamedTuple):
    """All that is stored with a prepared survey."""

    field: Field
    mix: Mix
    pull: Pull
    error: ErrorModel

    @classmethod
    def of(cls, survey: Survey) -> "Fitted":
        """Read it from the survey, which is prepared first if need be."""
        stored = prepare(survey).fitted
        return cls(
            Field(*(stored[name] for name in Field._fields)),
            Mix(*stored["mix"].tolist()),
            Pull(*stored["pull"].tolist()),
            ErrorModel(*stored["error"].tolist()),
        )


class _Trial(NamedTuple):
    """Scans that stand for the survey's scans `which`, and a field that has not seen them."""

    which: Array
    scans: Scans
    field: Field


def prepare(survey: Survey) -> Survey:
    """The survey with everything that is slow to fit, to be stored with it.

    A stored fit that has other parts than this version needs is made again.
    """
    if survey.fitted.keys() == {*Field._fields, *Fitted._fields[1:]}:
        return survey
    parts = _fit(without_glitches(survey))._asdict()
    field = parts.pop("field")
    return survey.with_fitted(field._asdict() | {n: np.array(v) for n, v in parts.items()})


def _fit(survey: Survey) -> Fitted:
    auto, trials = Auto(survey, AUTO_WEIGHTS), list(_trials(survey))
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
    found, pull = estimate(mix), Pull(0.0, 1.0)
    if _suits_paper(survey):
        paper = Paper(survey, PaperKnn(survey))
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
    auto = Auto(survey, AUTO_WEIGHTS)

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


def folds(survey: Survey) -> Iterator[tuple[Array, Field]]:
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
