"""`Profiles`: the devices' association matrices as of the latest window, and profile-cast."""

import difflib
import math
import os
from collections.abc import Mapping
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.groups.eigen import POWER, eigen_behaviours
from mobstream.groups.grouping import NONE, Grouping
from mobstream.groups.profiles import most_alike
from mobstream.model.events import distinct
from mobstream.model.ids import pseudonym
from mobstream.results.archive import Archive
from mobstream.results.store import WindowStore
from mobstream.settings.declarations import Settings
from mobstream.study.reading import device_of


class Profiles:
    """What the `groups` analysis knew when this was made. A mistake raises `UserError`."""

    def __init__(
        self, path: str | os.PathLike[str] = "mobstream-data", *, settings: Settings | None = None
    ) -> None:
        self._data = DataDir.open(Path(path).expanduser())
        self._settings = settings or self._data.settings({})
        self._grouping = _latest(WindowStore(self._data.windows))
        self._history = self._grouping.history
        self.places = [name.decode() for name in self._history.places]

    def association_matrix(self, device: str) -> pd.DataFrame:
        """The share of time at each place (columns) on each day of presence (rows)."""
        days = self._days(self._id(device))
        places = distinct(days.indices)
        matrix = pd.DataFrame(
            days[:, places].toarray(),
            pd.Index(map(date.fromordinal, self._history.days), name="day"),
            pd.Index([self.places[place] for place in places], name="place"),
        )
        return matrix[matrix.any(axis=1)]

    def eigen_behaviours(self, device: str, power: float = POWER) -> pd.DataFrame:
        """A row for each eigen-behaviour that it takes to reach `power`, indexed by its weight."""
        if not 0 < power <= 1:
            raise UserError(f"power must be over 0 and at most 1, not {power}")
        matrix = self.association_matrix(device)
        weights, vectors = eigen_behaviours(matrix.to_numpy(), power)
        return pd.DataFrame(vectors, pd.Index(weights, name="weight"), matrix.columns)

    def alike(
        self,
        device: str | None = None,
        places: Mapping[str, float] | None = None,
        count: int = 20,
    ) -> pd.DataFrame:
        """The devices most like one, or like a day divided among places by weight, best first."""
        if (device is None) == (not places):
            raise UserError("give either a device or some places")
        if count < 1:
            raise UserError(f"count must be at least 1, not {count}")
        own = None if device is None else self._id(device)
        target = self._day_at(places or {}) if own is None else self._days(own)
        found = pd.DataFrame(most_alike(self._history, target, count, but=own))
        group = self._grouping.group_of(found["device"].to_numpy())
        ids = found["device"].tolist()
        with closing(Archive(self._data)) as archive:
            names = archive.journal.names(ids)
        return found.assign(
            device=pd.Series([names.get(id_, pseudonym(id_)) for id_ in ids], dtype=str),
            group=pd.Series(group, dtype="Int64").mask(group == NONE),
        )

    def _id(self, device: str) -> int:
        return device_of(device, self._data, self._settings)

    def _days(self, device: int) -> csr_array:
        if not len(rows := np.flatnonzero(self._history.devices == device)):
            raise UserError("that device has not been seen at any place lately")
        return self._history.vectors(rows)

    def _day_at(self, weights: Mapping[str, float]) -> csr_array:
        day = np.zeros((1, len(self.places)))
        for name, weight in weights.items():
            if not (math.isfinite(weight) and weight > 0):
                raise UserError(f"the weight of {name!r} must be a number over 0, not {weight}")
            day[0, self._place(name)] += weight / max(weights.values())
        return csr_array(day / day.sum())

    def _place(self, name: str) -> int:
        if name in self.places:
            return self.places.index(name)
        folded = [place.casefold() for place in self.places]
        if folded.count(name.casefold()) == 1:
            return folded.index(name.casefold())
        near = ", ".join(difflib.get_close_matches(name, self.places, cutoff=0))
        hint = f"; the nearest names are {near}" if near else ""
        raise UserError(f"no device has been seen lately at a place called {name!r}{hint}")


def _latest(store: WindowStore) -> Grouping:
    while windows := store.windows():
        if state := windows[-1].state("groups"):
            return Grouping.restored(state)
        if windows[-1].folder.exists():  # Otherwise a new revision has just replaced it.
            raise UserError("the latest window has no groups; is `groups` among the `analyses`?")
    raise UserError("no window has closed yet")
