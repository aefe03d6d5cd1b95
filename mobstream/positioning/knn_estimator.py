"""The paper's kNN as an estimator, alone or as a part of `auto`."""

from typing import NamedTuple

import numpy as np

from mobstream.model.events import Array, Scans
from mobstream.positioning.auto import Estimate
from mobstream.positioning.blending import SurveyedPlaces, Weights
from mobstream.positioning.knn import PaperKnn
from mobstream.positioning.survey import Survey


class Paper:
    """Places scans at the mean of the neighbours that `knn` finds, by 1/d if it is weighted."""

    def __init__(self, survey: Survey, knn: PaperKnn) -> None:
        self._knn, self._places = knn, SurveyedPlaces(survey)
        self._weights = Weights(knn.k, int(knn.weighted), False)

    def place(self, scans: Scans, hidden: Array | None = None) -> Estimate:
        """Place scan `i` without position `hidden[i]`."""
        neighbours = self._knn.nearest(scans, self._knn.k + 1, hidden)
        found = self._places.blend(neighbours, self._weights)
        return Estimate(*found, neighbours.distance[:, 0].copy())


class Pull(NamedTuple):
    """The paper's share of an answer is `share` / (1 + (d / `half_db`)⁸), at a distance of d.

    One missed AP throws a Euclidean distance off, so the paper is only trusted on a close match.
    """

    share: float
    half_db: float

    def apply(self, found: Estimate, paper: Estimate) -> Estimate:
        """Move the places towards the paper's, where both are on one level."""
        share = self.share / (1 + np.square(np.square(np.square(paper.distance / self.half_db))))
        moves = found.level == paper.level
        return found._replace(
            x=np.where(moves, found.x + share * (paper.x - found.x), found.x),
            y=np.where(moves, found.y + share * (paper.y - found.y), found.y),
        )
