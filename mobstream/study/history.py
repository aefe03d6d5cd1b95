"""The vectors of a sample of devices through the windows, which the analyses start from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mobstream.embedding.scores import FAINT, FAINT_AFFINITY
from mobstream.events import Array
from mobstream.results.store import StoredWindow
from mobstream.study import reading


@dataclass(frozen=True)
class History:
    norms: pd.DataFrame
    """Devices by windows. NaN where the device is not active."""
    directions: Array
    """Unit vectors, windows by devices by dimensions. NaN where inactive or too faint to point."""
    population: int
    """How many devices were ever active, sampled or not."""

    @property
    def devices(self) -> pd.Index:
        return self.norms.index

    @property
    def windows(self) -> pd.Index:
        return self.norms.columns

    @property
    def pointing(self) -> Array:
        """Windows by devices: true where there is a direction."""
        return np.asarray(~np.isnan(self.directions[:, :, :1]).any(axis=2))

    @property
    def sampled(self) -> bool:
        return len(self.devices) < self.population


def read_history(
    windows: Sequence[StoredWindow],
    zone: str,
    max_devices: int,
    seed: int,
    including: Sequence[str] = (),
) -> History:
    """Windows in which nobody is active are left out. Only one is in memory whole at a time."""
    appearances: Counter[str] = Counter()
    scored = []
    for window in windows:
        if names := reading.active(window).index.tolist():
            appearances.update(names)
            scored.append(window)
    chosen = {*_sample(appearances, max_devices, seed), *filter(appearances.get, including)}
    devices = pd.Index(sorted(chosen), name="device", dtype=str)

    norms = np.full((len(devices), len(scored)), np.nan)
    directions = np.empty((len(scored), len(devices), 0), np.float32)
    for column, window in enumerate(scored):
        importance = reading.active(window)["importance"]
        norms[:, column] = importance.reindex(devices)
        vectors = reading.directions(window, devices)
        vectors[~(norms[:, column] >= _faint_share(window) * importance.median())] = np.nan
        if (wider := vectors.shape[1] - directions.shape[2]) > 0:
            directions = np.pad(directions, [(0, 0), (0, 0), (0, wider)])
        directions[column, :, : vectors.shape[1]] = vectors
    starts = pd.to_datetime([window.start for window in scored], unit="ms", utc=True)
    columns = starts.tz_convert(zone).rename("window")
    return History(pd.DataFrame(norms, devices, columns), directions, len(appearances))


def _faint_share(window: StoredWindow) -> float:
    """The share of the median norm under which the service gives no mobility either."""
    affinity = any(row["method"] == "affinity" for row in window.rows("windows"))
    return FAINT_AFFINITY if affinity else FAINT


def _sample(appearances: Counter[str], count: int, seed: int) -> list[str]:
    """Devices seen once come last: they have no distance, and random MACs make many of them."""
    names = sorted(appearances)
    shuffled = [names[i] for i in np.random.default_rng(seed).permutation(len(names))]
    return sorted(shuffled, key=lambda name: appearances[name] < 2)[:count]
