"""The radio map as a scikit-learn estimator, and the tables of scans that it takes.

scikit-learn is slow to import, so neither the service nor any command imports this module.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from mobstream.errors import UserError
from mobstream.model.events import SCAN, WEAKEST_DBM, Array, Scans, gather_scans, is_reading
from mobstream.model.ids import radio_id
from mobstream.positioning.radio_map import Located, RadioMap
from mobstream.positioning.survey import UNHEARD_MARKS, Survey


def column_names(table: Any) -> list[str] | None:
    """A data frame's column names, an array's column numbers, or None for a list of dicts."""
    if hasattr(table, "columns"):
        return [str(name) for name in table.columns]
    return None if _holds_dicts(table) else [str(n) for n in range(_grid(table).shape[1])]


def to_scans(table: Any, columns: Sequence[str] | None, heading_deg: Any = None) -> Scans:
    """A scan for each row, even one that heard nothing. `columns` names a wide table's columns."""
    radio_of = cache(_radio)
    if _holds_dicts(table):
        count = len(table)
        row = np.repeat(np.arange(count), [len(scan) for scan in table])
        radio = np.array([radio_of(ap) for scan in table for ap in scan], np.int64)
        rssi_dbm = _numbers([value for scan in table for value in scan.values()])
    else:
        grid = _grid(table)
        if columns is None:
            raise ValueError("X needs AP names, as in fit: give dicts or a data frame")
        if grid.shape[1] != len(columns):
            raise ValueError(f"X has {grid.shape[1]} columns, but fit had {len(columns)}")
        count = len(grid)
        row, column = np.nonzero(_is_heard(grid))
        radio = np.array([radio_of(ap) for ap in columns], np.int64)[column]
        rssi_dbm = grid[row, column]
    heard = _is_heard(rssi_dbm)
    if (wrong := heard & ~is_reading(rssi_dbm)).any():
        raise ValueError(
            f"row {row[wrong][0]} of X holds {rssi_dbm[wrong][0]:g}, which is neither a signal"
            f" from {WEAKEST_DBM} to 0 dBm nor unheard (NaN, 0, 100 or 127)"
        )
    readings = np.zeros(heard.sum(), SCAN)
    readings["ts"], readings["radio"] = row[heard], radio[heard]
    readings["rssi_dbm"] = rssi_dbm[heard]
    heads, scans = gather_scans(readings)
    offsets = scans.offsets[heads["ts"].searchsorted(np.arange(count + 1))]
    headings = per_row(heading_deg, count, "heading").astype(np.float32) % 360
    return Scans(offsets, scans.radio, scans.rssi_dbm, headings)


def per_row(values: Any, count: int, name: str) -> Array:
    """One object for each row, from as many or from one for all. What is missing is None."""
    if hasattr(values, "isna"):
        values = np.where(values.isna(), np.array(None), np.asarray(values, object))
    column = np.asarray(values, object)
    if column.shape not in ((), (count,)):
        raise ValueError(f"{name} needs one value for each of the {count} rows of X")
    return np.where(column != column, np.array(None), np.broadcast_to(column, count))


def _radio(name: object) -> int:
    try:
        return radio_id(str(name))
    except ValueError as error:
        raise ValueError(f"an AP's name in X {error}") from None


def _is_heard(rssi_dbm: Array) -> Array:
    return np.asarray(~(np.isnan(rssi_dbm) | np.isin(rssi_dbm, UNHEARD_MARKS)))


def _holds_dicts(table: Any) -> bool:
    if isinstance(table, Mapping):
        raise ValueError("X is a list of scans: write [scan] for a single one")
    if hasattr(table, "columns") or hasattr(table, "toarray"):
        return False
    return all(isinstance(scan, Mapping) for scan in table)


def _grid(table: Any) -> Array:
    if hasattr(table, "toarray"):
        table = table.toarray()
    elif hasattr(table, "isna"):
        table = table.astype(float)  # NumPy cannot convert the NA of pandas.
    grid = _numbers(table)
    if grid.ndim != 2:
        raise ValueError("X needs a row for each scan and a column for each AP, or a list of dicts")
    return grid


def _numbers(values: Any) -> Array:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must hold only signals in dBm: {error}") from None


@dataclass(eq=False, repr=False)
class Locator(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Locates Wi-Fi scans. The parameters are the `positioning.*` settings of the same names.

    `X` is an array or a data frame with a row a scan and a column an AP, in dBm, where NaN, 0, 100
    and 127 mean unheard. It may also be a list of dicts from AP to dBm. `aps` holds names, or an
    array's column numbers. Bad input is a `ValueError`.

    >>> scans = [{"a": -40, "b": -80}, {"a": -80, "b": -40}]
    >>> Locator("knn", k=2).fit(scans, [[0, 0], [10, 0]]).predict([{"a": -60, "b": -60}]).tolist()
    [[5.0, 0.0]]
    """

    estimator: str = "auto"
    k: int | None = None
    weighted: bool = True
    angles: int | None = None
    aps: Sequence[str | int] = ()

    def fit(
        self, X: Any, y: Any, floor: Any = None, building: Any = None, heading: Any = None
    ) -> Self:
        """Learn from scans taken at `y`, rows of x and y in metres. Empty scans are left out."""
        columns = column_names(X)
        scans = to_scans(X, columns, heading)
        xy = _coordinates(y, len(scans))
        heard = np.diff(scans.offsets) > 0
        if not heard.any():
            raise ValueError("X has no scan that heard an AP")
        buildings = per_row(building, len(scans), "building")[heard]
        floors = per_row(floor, len(scans), "floor")[heard]
        levels = list(zip(buildings, floors, strict=True))
        labels = sorted(dict.fromkeys(levels), key=lambda pair: (str(pair[0]), str(pair[1])))
        number = {pair: index for index, pair in enumerate(labels)}
        survey = Survey(
            Scans(np.unique(scans.offsets), scans.radio, scans.rssi_dbm, scans.heading_deg[heard]),
            xy[heard, 0],
            xy[heard, 1],
            np.array([number[pair] for pair in levels], np.int32),
            [(_text(building), _text(floor)) for building, floor in labels],
        )
        aps = tuple(radio_id(str(name)) for name in self.aps)
        for name, known in zip(self.aps, np.isin(aps, scans.radio), strict=True):
            if not known:
                raise ValueError(f"aps names {name}, which X never heard")
        try:
            self.map_ = RadioMap(survey, self.estimator, self.k, self.weighted, self.angles, aps)
        except UserError as error:
            raise ValueError(str(error).replace("positioning.", "")) from None
        self.k_ = self.map_.k
        self._columns = columns
        self._named = columns is None or hasattr(X, "columns")
        self._centre = xy[heard].mean(axis=0)
        # An unplaced scan has level -1, which picks the last row.
        self._labels = np.array([*labels, (None, None)], object)
        return self

    def predict(self, X: Any, heading: Any = None) -> Array:
        """A row of x and y for each scan, or of NaN if it heard no known AP."""
        found = self._locate(X, heading)
        return np.column_stack([found.x, found.y])

    def predict_building(self, X: Any, heading: Any = None) -> Array:
        """Each scan's building as it was given to `fit`, or None."""
        level = self._locate(X, heading).level
        return np.array(self._labels[level, 0].tolist())

    def predict_floor(self, X: Any, heading: Any = None) -> Array:
        """Each scan's floor as it was given to `fit`, or None."""
        level = self._locate(X, heading).level
        return np.array(self._labels[level, 1].tolist())

    def predict_error(self, X: Any, heading: Any = None) -> Array:
        """Each scan's `error_m`: about 70% of true positions lie within it."""
        return self._locate(X, heading).error_m

    def score(self, X: Any, y: Any, heading: Any = None) -> float:
        """Minus the mean horizontal error in metres, so that higher is better.

        An unplaced scan counts as put at the survey's centre, so that giving up never pays.
        """
        found = self.predict(X, heading)
        miss = np.where(np.isnan(found), self._centre, found) - _coordinates(y, len(found))
        return -float(np.linalg.norm(miss, axis=1).mean())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        tags.input_tags.allow_nan = tags.input_tags.dict = tags.input_tags.sparse = True
        return tags

    def _locate(self, X: Any, heading: Any) -> Located:
        check_is_fitted(self, "map_", msg="call fit before predicting with this %(name)s")
        columns = column_names(X) if self._named and hasattr(X, "columns") else self._columns
        return self.map_.locate(to_scans(X, columns, heading))


def _coordinates(y: Any, count: int) -> Array:
    xy = np.asarray(y, np.float64)
    if xy.shape != (count, 2) or not np.isfinite(xy).all():
        raise ValueError(f"y needs a finite x and y for each of the {count} rows of X")
    return xy


def _text(label: object) -> str | None:
    return None if label is None else str(label)
