"""`Study`, which joins a data directory to the analyses."""

import os
from contextlib import closing
from datetime import date
from functools import cached_property
from itertools import combinations, product
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias

import networkx as nx
import pandas as pd

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS
from mobstream.results.archive import Archive
from mobstream.results.erasure import labels_of
from mobstream.results.query import EVERYTHING, Device, RowFilter, read_table, span_of
from mobstream.results.store import StoredWindow, WindowStore
from mobstream.results.tables import SCHEMAS
from mobstream.settings.declarations import Settings
from mobstream.study import measures, reading
from mobstream.study.centrality import CENTRALITIES, Topology, read_topology
from mobstream.study.measures import VectorHistory, correlations, nearest, read_history, tsne_paths
from mobstream.study.reading import device_of

if TYPE_CHECKING:
    from mobstream.study.routing import Trial

When: TypeAlias = str | date
"""A local date or a time: ISO 8601 text, a `date`, a `datetime` or a pandas `Timestamp`."""


class Study:
    """The results in a data directory, whether or not a service is running on it.

    Tables, graphs and neighbours are read anew at each call. The analyses cover the latest
    `max_windows` that had closed when the study was made, and a sample of `max_devices` that
    `seed` determines; they are computed once. A mistake raises `UserError`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = "mobstream-data",
        *,
        max_devices: int = 5000,
        max_windows: int = 120,
        seed: int = 0,
        settings: Settings | None = None,
    ) -> None:
        _at_least_one(max_devices=max_devices, max_windows=max_windows)
        self._data = DataDir.open(Path(path).expanduser())
        self._store = WindowStore(self._data.windows)
        self._max_devices, self.seed = max_devices, seed
        self.settings = settings or self._data.settings({})
        self.calendar = Calendar(self.settings.zone, self.settings.window_ms)
        closed = self._store.windows()
        detailed = list(filter(_has_graph, closed))
        self._windows = detailed[-max_windows:]
        self.window_counts = {
            "closed": len(closed),
            "expired": len(closed) - len(detailed),
            "studied": len(self._windows),
        }

    def table(
        self, name: str, window: When | None = None, device: str | None = None
    ) -> pd.DataFrame:
        """What `mobstream export` gives, with times in the site's zone."""
        if name not in SCHEMAS:
            raise UserError(f"there is no table {name!r}; the tables are {', '.join(SCHEMAS)}")
        if window is not None and name == "rejects":
            raise UserError("rejects are not counted by window")
        with closing(Archive(self._data)) as archive:
            theirs = None if device is None else Device.of(archive, self._id(device))
            wanted = RowFilter(name, self._span(window), theirs)
            parts = read_table(archive, wanted, self.calendar)
            return reading.frame(name, parts, self.calendar.zone)

    def graph(self, window: When | None = None) -> nx.Graph:
        """The contact graph, by default the latest. Nodes have their scores, edges `seconds`."""
        stored = self._window(window)
        return reading.to_networkx(stored, self.calendar.iso(stored.start))

    def write_graphml(
        self, out: str | os.PathLike[str] | IO[bytes], window: When | None = None
    ) -> None:
        """Write the same graph to a path or a binary file, without holding it in memory."""
        stored = self._window(window)
        start = self.calendar.iso(stored.start)
        if isinstance(out, str | os.PathLike):
            with Path(out).open("wb") as file:
                reading.write_graphml(stored, start, file)
        else:
            reading.write_graphml(stored, start, out)

    def neighbours(self, device: str, window: When | None = None, count: int = 10) -> pd.DataFrame:
        """The active devices at the least cosine distance from one, nearest first."""
        _at_least_one(count=count)
        stored, labels = self._window(window), self._labels(device)
        if (found := nearest(stored, labels, count)) is not None:
            return found
        for other in reversed(self._store.windows()):
            if reading.active(other).index.isin(labels).any():
                raise UserError(
                    f"the device has no scores in the window of {self.calendar.iso(stored.start)};"
                    f" the last in which it has is that of {self.calendar.iso(other.start)}"
                )
        raise UserError("no stored window has scores for that device")

    @cached_property
    def history(self) -> VectorHistory:
        """The devices and windows that the analyses cover, with their vectors."""
        return read_history(self._windows, self.calendar.zone, self._max_devices, self.seed)

    @cached_property
    def topology(self) -> Topology:
        """The centralities, and how much of them is sampled."""
        return read_topology(self._windows, self.history.devices, self.seed)

    def pair_distances(self, *, align: bool = True) -> pd.DataFrame:
        """Cosine distance for each device (rows) and each pair of windows (columns)."""
        if align:
            return self._pairs.copy()
        return measures.pair_distances(self.history, align=False)

    def distances(self, device: str | None = None) -> pd.DataFrame:
        """Windows by windows: one device's cosine distances, or the mean of all devices'."""
        history, pairs = self.history, self._pairs
        if device is None:
            return measures.square(pairs.mean(), history.norms.notna().any())
        labels = self._labels(device)
        if history.sampled and not history.devices.isin(labels).any():
            zone = self.calendar.zone
            history = read_history(self._windows, zone, self._max_devices, self.seed, labels)
            pairs = measures.pair_distances(history)
        for label in history.devices.intersection(labels):
            return measures.square(pairs.loc[label], history.norms.loc[label].notna())
        raise UserError("no window of the study has scores for that device")

    def measures(self) -> pd.DataFrame:
        """For each device, its active windows and the mean and CV (%) of its distance and norm."""
        return self._measures.copy()

    def summary(self) -> pd.DataFrame:
        """The 10th, 50th and 90th percentile of each measure."""
        return measures.summary(self._measures)

    def cdf(self, measure: str) -> pd.DataFrame:
        """Each `value` of a measure, and the `share` of devices at or below it."""
        if measure not in measures.MEASURES:
            raise UserError(f"the measures are {', '.join(measures.MEASURES)}, not {measure!r}")
        return measures.cdf(self._measures[measure])

    def extremes(self) -> pd.DataFrame:
        """The devices with the highest and lowest mean and CV of distance."""
        return measures.extremes(self._measures)

    def norm_zscores(self) -> pd.DataFrame:
        """Devices by windows: the norm, in standard deviations from the window's mean."""
        return measures.zscores(self.history.norms)

    def dendrogram(self, rows: pd.DataFrame | None = None) -> pd.DataFrame:
        """SciPy's linkage matrix of `norm_zscores()`, or of some of its rows, by Pearson's r."""
        return measures.dendrogram(self.norm_zscores() if rows is None else rows)

    def tsne_paths(self, windows: int = 6, devices: int = 150) -> pd.DataFrame:
        """Points in two dimensions for the latest windows, the most and least mobile marked."""
        _at_least_one(windows=windows, devices=devices)
        return tsne_paths(self.history, windows, devices, self.seed)

    def centralities(self) -> pd.DataFrame:
        """Each device's mean degree, betweenness, closeness, eigenvector and clustering."""
        return self.topology.means.copy()

    def correlations(self) -> pd.DataFrame:
        """Pearson's r and p among the four measures."""
        return correlations(self._measures, combinations(measures.MEASURES, 2))

    def centrality_correlations(self) -> pd.DataFrame:
        """Pearson's r and p of each measure against each centrality."""
        means = self.topology.means
        found = correlations(self._measures.join(means), product(measures.MEASURES, CENTRALITIES))
        return found.assign(sampled=means["sampled"].any())

    def routing(self, days: int = 14, messages: int = 3000, ttl_ms: int = DAY_MS) -> "Trial":
        """Random messages over the latest days' contacts. Its `compare` scores each policy."""
        from mobstream.study.contacts import read_contacts
        from mobstream.study.routing import Trial

        contacts = read_contacts(self._data.path, days=days, settings=self.settings)
        return Trial(contacts, messages, ttl_ms, self.seed)

    @cached_property
    def _pairs(self) -> pd.DataFrame:
        return measures.pair_distances(self.history)

    @cached_property
    def _measures(self) -> pd.DataFrame:
        return measures.measures(self._pairs, self.history.norms)

    def _span(self, when: When | None) -> Window:
        if when is None:
            return EVERYTHING
        return span_of(when.isoformat() if isinstance(when, date) else str(when), self.calendar)

    def _window(self, when: When | None) -> StoredWindow:
        """The last window that `when` touches."""
        start, end = self._span(when)
        if not (closed := self._store.windows()):
            raise UserError("no window has closed yet")
        if not (touched := [window for window in closed if start <= window.start < end]):
            first, last = (self.calendar.iso(closed[i].start) for i in (0, -1))
            raise UserError(f"there is no window at {when}; they run from {first} to {last}")
        if not _has_graph(touched[-1]):
            name = self.calendar.iso(touched[-1].start)
            raise UserError(f"the window of {name} is past retention.results; only counts remain")
        return touched[-1]

    def _id(self, device: str) -> int:
        return device_of(device, self._data, self.settings)

    def _labels(self, device: str) -> list[str]:
        """How the tables may show a device."""
        with closing(Archive(self._data)) as archive:
            return [*labels_of(archive, self._id(device)), str(device)]


def _has_graph(window: StoredWindow) -> bool:
    """A folder that a new revision has just replaced is read through its successor."""
    return (window.folder / "edges.parquet").exists() or not window.folder.exists()


def _at_least_one(**numbers: int) -> None:
    for name, number in numbers.items():
        if number < 1:
            raise UserError(f"{name} must be at least 1, not {number}")
