"""The radio map: a survey made ready to locate scans."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mobstream.errors import UserError
from mobstream.events import Array, Scans
from mobstream.kernels import in_blocks
from mobstream.positioning.blending import Blend, Places, Weights
from mobstream.positioning.fingerprints import Fingerprints
from mobstream.positioning.knn import PaperKnn
from mobstream.positioning.survey import Survey
from mobstream.positioning.uncertainty import ErrorModel

ESTIMATORS = ("auto", "knn")
AUTO_K = 7
MAX_CHOSEN_K = 20
_TRIAL_SCANS = 1000
_BLOCK_SCANS = 4096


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


def prepare(survey: Survey) -> Survey:
    """The survey as it is stored."""
    return survey


class RadioMap:
    """Locates scans by their `k` nearest survey positions in signal space.

    `auto` takes the Sørensen distance between powered signals, with tapered weights 1/d².
    `knn` takes the Euclidean distance in decibels, with weights 1/d. Without `k`, weighted `auto`
    takes 7, and the others take what does best on the survey with each position left out in turn.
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
        auto = estimator == "auto"
        self.levels = survey.levels
        self._survey = survey
        self._fingerprints: Fingerprints | PaperKnn
        if auto:
            self._fingerprints = Fingerprints(survey, euclidean=False)
        else:
            self._fingerprints = PaperKnn(survey, k, weighted, angles, aps)
            k = self._fingerprints.k
        self._places = Places(survey)

        if k is None and auto and weighted:
            k = AUTO_K
        choices = [min(k, self._fingerprints.positions)] if k else range(1, MAX_CHOSEN_K + 1)
        power = (2 if auto else 1) if weighted else 0
        self._weights, self._error = self._fit(
            [Weights(choice, power, tapered=auto and weighted) for choice in choices]
        )

    @property
    def k(self) -> int:
        """The number of neighbours, as given or as chosen."""
        return self._weights.k

    def locate(
        self, scans: Scans, offsets: Array | None = None, device: Array | None = None
    ) -> Located:
        """Each scan's answer depends on that scan alone, to the last bit."""
        return self._locate(scans, None)

    def locate_held_out(self) -> Located:
        """Locate each scan of the survey as if its own position had not been surveyed."""
        return self._locate(self._survey.scans, self._survey.position)

    def _locate(self, scans: Scans, hidden: Array | None) -> Located:
        def block(first: int, stop: int) -> tuple[Array, Array, Array, Array]:
            left_out = None if hidden is None else hidden[first:stop]
            neighbours = self._fingerprints.nearest(_cut(scans, first, stop), self.k + 1, left_out)
            found = self._places.blend(neighbours, self._weights)
            error_m = self._error.radius_m(found.spread_m, neighbours.distance[:, 0])
            return found.x, found.y, error_m, found.level

        blocks = in_blocks(block, len(scans), _BLOCK_SCANS)
        if len(blocks) == 1:
            return Located(*blocks[0])
        return Located(*(np.concatenate(column) for column in zip(*blocks, strict=True)))

    def _fit(self, choices: list[Weights]) -> tuple[Weights, ErrorModel]:
        """Try the choices on a sample of held-out scans; keep the best and learn its errors."""
        survey = self._survey
        trial = _spread_out(survey.position, _TRIAL_SCANS)
        neighbours = self._fingerprints.nearest(
            _take(survey.scans, trial), choices[-1].k + 1, survey.position[trial]
        )

        def miss_m(found: Blend) -> Array:
            return np.asarray(np.hypot(found.x - survey.x[trial], found.y - survey.y[trial]))

        best = min(choices, key=lambda w: np.nansum(miss_m(self._places.blend(neighbours, w))))
        found = self._places.blend(neighbours, best)
        return best, ErrorModel.fit(found.spread_m, neighbours.distance[:, 0], miss_m(found))


def _spread_out(position: Array, count: int) -> Array:
    """Up to `count` scans, evenly spaced in order of position."""
    order = np.argsort(position, kind="stable")
    count = min(count, len(order))
    return order[np.arange(count) * len(order) // count]


def _cut(scans: Scans, first: int, stop: int) -> Scans:
    begin, end = scans.offsets[first], scans.offsets[stop]
    return Scans(
        scans.offsets[first : stop + 1] - begin,
        scans.radio[begin:end],
        scans.rssi_dbm[begin:end],
        scans.heading_deg[first:stop],
    )


def _take(scans: Scans, which: Array) -> Scans:
    lengths = np.diff(scans.offsets)[which]
    offsets = np.append(0, np.cumsum(lengths))
    readings = np.repeat(scans.offsets[which] - offsets[:-1], lengths) + np.arange(offsets[-1])
    return Scans(offsets, scans.radio[readings], scans.rssi_dbm[readings], scans.heading_deg[which])
