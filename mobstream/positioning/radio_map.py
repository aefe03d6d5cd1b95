"""The radio map: a survey made ready to locate scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mobstream.errors import UserError
from mobstream.kernels import in_blocks
from mobstream.model.events import Array, Scans
from mobstream.positioning.auto import MAX_CELLS, AutoEstimator
from mobstream.positioning.field import SignalField, take
from mobstream.positioning.knn import PaperKnn
from mobstream.positioning.memory import Offsets, Tracks
from mobstream.positioning.neighbours import NO_LEVEL, Estimate, Weights
from mobstream.positioning.preparation import (
    AUTO_WEIGHTS,
    ErrorModel,
    Fitted,
    choose_unweighted_k,
    folds,
    spread_out,
)
from mobstream.positioning.survey import Survey, without_glitches
from mobstream.positioning.tracking import Clouds, smooth

ESTIMATORS = ("auto", "knn")
# Set by hand, to bound time and memory.
_TRIAL_SCANS = 1000  # Held-out scans to which the error model of `knn` is fitted.
_BLOCK_SCANS = 4096  # Given to a thread at a time.
_CLOUD_PLACES = 250_000  # Candidate places that tracking holds at a time, over all its scans.


@dataclass(frozen=True)
class Located:
    """Where each scan was taken. One with no known AP has level -1, and NaN for the rest.

    About 70% of true positions lie within `error_m`. It is NaN throughout if the survey has no two
    positions with an AP in common, since nothing then shows how far off an answer can be.
    """

    x: Array
    y: Array
    error_m: Array
    level: Array
    """An index into `RadioMap.levels`."""


class RadioMap:
    """Locates scans against a survey, by `auto` or by the paper's `knn`.

    The parameters are the `positioning.*` settings, with radio ids in `aps`. A bad one is a
    `UserError`.

    In `auto`, `k` and `weighted` apply to its Sørensen neighbours, and `angles` to its share of
    the paper's kNN. If `aps` leaves out a surveyed radio, `auto` must prepare the survey anew.
    """

    def __init__(
        self,
        survey: Survey,
        estimator: str = "auto",
        k: int | None = None,
        weighted: bool = True,
        angles: int | None = None,
        aps: Sequence[int] = (),
    ) -> None:
        if estimator not in ESTIMATORS:
            raise UserError(f"positioning.estimator must be one of {', '.join(ESTIMATORS)}")
        if k is not None and k < 1:
            raise UserError("positioning.k must be at least 1")
        self.survey, self.levels = survey, survey.levels
        self._estimator = (_AutoMethod if estimator == "auto" else _KnnMethod)(
            survey, k, weighted, angles, aps
        )

    @property
    def k(self) -> int:
        """The number of neighbours, as given or as chosen."""
        return self._estimator.k

    def locate(
        self, scans: Scans, offsets: Offsets | None = None, device: Array | None = None
    ) -> Located:
        """Without `offsets`, each scan's answer depends on that scan alone, to the last bit.

        With them, `auto` corrects scan `i` by the `OFFSET` row `offsets[device[i]]` and updates
        that row in place. An answer then depends on the device's earlier scans too, which must
        come in time order, but not on how they are cut into calls.
        """
        estimator = self._estimator
        if offsets is not None and len(scans):
            return self._located(
                estimator.place(scans, offsets, _checked_devices(device, scans, offsets))
            )
        if len(scans) <= _BLOCK_SCANS:
            return self._located(estimator.place(scans))
        blocks = in_blocks(
            lambda first, stop: estimator.place(take(scans, np.arange(first, stop))),
            len(scans),
            _BLOCK_SCANS,
        )
        return self._located(Estimate.joined(blocks))

    def follow(
        self, scans: Scans, ts: Array, device: Array, offsets: Offsets, tracks: Tracks
    ) -> Located:
        """As `locate` with `offsets`, and in the light of `tracks[device[i]]`, which it updates.

        `ts` is each scan's time in milliseconds. Lengths that do not match are a `ValueError`.
        """
        if len(ts) != len(scans) or len(tracks) != len(offsets):
            raise ValueError("tracks need a time for each scan, and an offset for each device")
        ts, device = np.array(ts, np.int64), _checked_devices(device, scans, offsets)
        block = max(_CLOUD_PLACES // (self.k + MAX_CELLS), 1)
        x, y, error_m = np.empty((3, len(scans)))
        level = np.empty(len(scans), np.int64)
        for first in range(0, len(scans), block):
            rows = np.arange(first, min(first + block, len(scans)))
            clouds = Clouds.of_answers(len(rows), self.k + MAX_CELLS)
            part = scans if len(rows) == len(scans) else take(scans, rows)
            at = self._located(self._estimator.place(part, offsets, device[rows], clouds))
            smooth(tracks, device[rows], ts[rows], clouds, at.level, at.x, at.y, at.error_m)
            x[rows], y[rows], error_m[rows], level[rows] = at.x, at.y, at.error_m, at.level
        return Located(x, y, error_m, level)

    def match(self, scans: Scans) -> tuple[Located, Array]:
        """As `locate` alone, with each scan's distance in signal space to its best match."""
        found = self._estimator.place(scans)
        return self._located(found), found.distance

    def locate_held_out(self) -> Located:
        """Locate each scan of the survey as if its own position had not been surveyed."""
        return self._located(self._estimator.place_held_out())

    def _located(self, found: Estimate) -> Located:
        error_m = self._estimator.error.radius_m(found.spread_m, found.distance)
        return Located(found.x, found.y, error_m, found.level)


class _KnnMethod:
    def __init__(
        self, survey: Survey, k: int | None, weighted: bool, angles: int | None, aps: Sequence[int]
    ) -> None:
        knn = PaperKnn(survey, k, weighted, angles, aps)
        self.k, self._survey, self._knn = knn.k, survey, knn
        trial = spread_out(survey.position, _TRIAL_SCANS)
        found = self._knn.place(take(survey.scans, trial), survey.position[trial])
        miss_m = np.hypot(found.x - survey.x[trial], found.y - survey.y[trial])
        self.error = ErrorModel.fit(found.spread_m, found.distance, miss_m, survey)

    def place(self, scans: Scans, *_memory: Any) -> Estimate:
        return self._knn.place(scans)

    def place_held_out(self) -> Estimate:
        return self._knn.place(self._survey.scans, self._survey.position)


class _AutoMethod:
    def __init__(
        self, survey: Survey, k: int | None, weighted: bool, angles: int | None, aps: Sequence[int]
    ) -> None:
        self._scans = len(survey)
        survey, self._kept = _with_only(survey, aps)
        self._fitted = Fitted.of(survey)
        self._survey = survey = without_glitches(survey)
        if k is None and not weighted:
            k = choose_unweighted_k(survey)
        self.k = min(k or AUTO_WEIGHTS.k, len(survey.first_scan))
        self.error = self._fitted.error
        self._auto = AutoEstimator(
            survey, Weights(self.k, AUTO_WEIGHTS.power * weighted, bool(weighted))
        )
        self._knn = None
        if self._fitted.pull.share:
            self._knn = PaperKnn(survey, None, True, angles)

    def place(self, scans: Scans, *memory: Any) -> Estimate:
        return self._place(scans, self._fitted.field, None, *memory)

    def place_held_out(self) -> Estimate:
        survey, order, parts = self._survey, [], []
        for held, field in folds(survey):
            order.append(held)
            parts.append(self._place(take(survey.scans, held), field, survey.position[held]))
        found = Estimate(*np.full((5, self._scans), np.nan))
        found = found._replace(level=np.full(self._scans, NO_LEVEL))
        for column, values in zip(found, Estimate.joined(parts), strict=True):
            column[self._kept[np.concatenate(order)]] = values
        return found

    def _place(
        self, scans: Scans, field: SignalField, hidden: Array | None, *memory: Any
    ) -> Estimate:
        found = self._auto.estimate(scans, field, self._fitted.mix, hidden, *memory)
        if self._knn is None:
            return found
        return self._fitted.pull.apply(found, self._knn.place(scans, hidden))


def _checked_devices(device: Array | None, scans: Scans, offsets: Offsets) -> Array:
    """Kernels check no bounds, so this does."""
    if device is None or len(device) != len(scans):
        raise ValueError("offsets need a device for each scan")
    if len(device) and (device.min() < 0 or device.max() >= len(offsets)):
        raise ValueError("a device must be an index into the offsets")
    return np.array(device, np.int64)


def _with_only(survey: Survey, aps: Sequence[int]) -> tuple[Survey, Array]:
    """The survey as the radios `aps` give it, or all if none, and which of its scans remain."""
    scans = survey.scans
    if not len(aps) or (chosen := np.isin(scans.radio, aps)).all():
        return survey, np.arange(len(survey))
    if not chosen.any():
        raise UserError("the survey has none of the APs in positioning.aps")
    offsets = np.append(0, chosen.cumsum())[scans.offsets]
    scans = Scans(offsets, scans.radio[chosen], scans.rssi_dbm[chosen], scans.heading_deg)
    kept = np.flatnonzero(np.diff(offsets))
    places = survey.x[kept], survey.y[kept], survey.level[kept]
    return Survey(take(scans, kept), *places, survey.levels), kept
