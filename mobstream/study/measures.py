"""The paper's measures of devices' vectors through the windows: distances, norms and paths."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy
from threadpoolctl import threadpool_limits

from mobstream.embedding.alignment import procrustes
from mobstream.embedding.scores import FAINT, FAINT_AFFINITY
from mobstream.kernels import in_blocks
from mobstream.model.events import Array
from mobstream.results.store import StoredWindow
from mobstream.study import reading

# A rotation explains almost any change of fewer devices than this.
MIN_SHARED = 3
_ROUNDING = 1e-6

MEASURES = ("distance_mean", "distance_cv", "norm_mean", "norm_cv")
_PAIRS_AT_ONCE = 64  # Of windows, given to a thread at a time.
_ROWS_AT_ONCE = 500  # Devices worked on at a time, which bounds memory.

_MIN_WINDOWS = 3  # With two points, Pearson's r is always ±1.

_MIN_DEVICES = 3  # For the same reason.

COLUMNS = ["device", "window", "x", "y", "mobility", "role"]
MOST, LEAST = "most mobile", "least mobile"


@dataclass(frozen=True)
class VectorHistory:
    """The vectors of a sample of devices through the windows, which the analyses start from."""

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
) -> VectorHistory:
    """Of personal devices. Windows in which none is active are left out.

    Only one window is in memory whole at a time.
    """
    appearances: Counter[str] = Counter()
    scored = []
    for window in windows:
        if names := reading.importances(window)[0].index.tolist():
            appearances.update(names)
            scored.append(window)
    chosen = {*_sample(appearances, max_devices, seed), *filter(appearances.get, including)}
    devices = pd.Index(sorted(chosen), name="device", dtype=str)

    norms = np.full((len(devices), len(scored)), np.nan)
    directions = np.empty((len(scored), len(devices), 0), np.float32)
    for column, window in enumerate(scored):
        importance, median = reading.importances(window)
        norms[:, column] = importance[importance.index.isin(devices)].reindex(devices)
        vectors = reading.directions(window, devices)
        vectors[~(norms[:, column] >= _faint_share(window) * median)] = np.nan
        if (wider := vectors.shape[1] - directions.shape[2]) > 0:
            directions = np.pad(directions, [(0, 0), (0, 0), (0, wider)])
        directions[column, :, : vectors.shape[1]] = vectors
    starts = pd.to_datetime([window.start for window in scored], unit="ms", utc=True)
    columns = starts.tz_convert(zone).rename("window")
    return VectorHistory(pd.DataFrame(norms, devices, columns), directions, len(appearances))


def _faint_share(window: StoredWindow) -> float:
    """The share of the median norm under which the service gives no mobility either."""
    affinity = any(row["method"] == "affinity" for row in window.rows("windows"))
    return FAINT_AFFINITY if affinity else FAINT


def _sample(appearances: Counter[str], count: int, seed: int) -> list[str]:
    """Devices seen once come last: they have no distance, and random MACs make many of them."""
    names = sorted(appearances)
    shuffled = [names[i] for i in np.random.default_rng(seed).permutation(len(names))]
    return sorted(shuffled, key=lambda name: appearances[name] < 2)[:count]


def pair_distances(history: VectorHistory, *, align: bool = True) -> pd.DataFrame:
    """1 − cos(xᵢR, xⱼ) for each device (rows) and each pair of windows i < j (columns).

    R is the orthogonal Procrustes rotation of window i onto window j, fitted to the devices that
    are active in both. Without `align` it is the identity, as in the paper, and the distance then
    includes whatever the frame drifted in between.
    """
    earlier, later = np.triu_indices(len(history.windows), 1)
    present = history.pointing
    found = np.full((len(earlier), len(history.devices)), np.nan, np.float32)

    def measure(first: int, stop: int) -> None:
        for pair in range(first, stop):
            i, j = earlier[pair], later[pair]
            shared = np.flatnonzero(present[i] & present[j])
            if len(shared) >= MIN_SHARED:
                before, after = (history.directions[k].take(shared, axis=0) for k in (i, j))
                if align:
                    before = before @ procrustes(before, after)
                found[pair, shared] = cosine_distance(before, after)

    # The matrices are too small for BLAS's own threads to pay.
    with threadpool_limits(1):
        in_blocks(measure, len(earlier), _PAIRS_AT_ONCE)
    pairs = pd.MultiIndex.from_arrays(
        [history.windows[earlier], history.windows[later]], names=["earlier", "later"]
    )
    return pd.DataFrame(found.T, history.devices, pairs, copy=False)


def cosine_distance(a: Array, b: Array) -> Array:
    """Between unit rows, as ½‖a − b‖². What is only rounding becomes 0, lest it be correlated."""
    step = a - b
    distance = np.minimum(np.einsum("ij,ij->i", step, step) / 2, 2)
    return np.asarray(np.where(distance < _ROUNDING, 0, distance))


def square(distances: pd.Series, seen: pd.Series) -> pd.DataFrame:
    """One value a pair of windows, as a symmetric matrix. The diagonal is 0 where `seen`."""
    matrix = np.diag(np.where(seen, 0, np.nan))
    earlier, later = np.triu_indices(len(seen), 1)
    matrix[earlier, later] = matrix[later, earlier] = distances
    return pd.DataFrame(matrix, seen.index, seen.index)


def nearest(window: StoredWindow, labels: list[str], count: int) -> pd.DataFrame | None:
    """The active devices nearest to the one that `labels` name; None if it is not active."""
    found = reading.active(window)[["importance"]]
    if not (itself := found.index.isin(labels)).any():
        return None
    directions = reading.directions(window, found.index)
    found.insert(0, "distance", cosine_distance(directions, directions[itself][:1]))
    others = found[~itself].dropna().reset_index()
    return others.sort_values(["distance", "device"], ignore_index=True).head(count)


def measures(distances: pd.DataFrame, norms: pd.DataFrame) -> pd.DataFrame:
    """A CV is the sample standard deviation over the mean, in percent. It needs two values."""
    found = pd.DataFrame({"windows": norms.count(axis=1)})
    for name, values in (("distance", distances), ("norm", norms)):
        mean, deviation = np.full((2, len(values)), np.nan)
        for first in range(0, len(values), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            part = values.iloc[rows].astype(float)
            mean[rows], deviation[rows] = part.mean(axis=1), part.std(axis=1)
        found[f"{name}_mean"] = mean
        found[f"{name}_cv"] = 100 * deviation / np.where(mean > 0, mean, np.nan)
    return found


def cdf(values: pd.Series) -> pd.DataFrame:
    """Each distinct value, and the share of devices at or below it.

    >>> cdf(pd.Series([3, 1, None, 3, 7])).to_numpy().tolist()
    [[1.0, 0.25], [3.0, 0.75], [7.0, 1.0]]
    """
    distinct, counts = np.unique(values.dropna(), return_counts=True)
    return pd.DataFrame({"value": distinct, "share": counts.cumsum() / max(counts.sum(), 1)})


def summary(measured: pd.DataFrame) -> pd.DataFrame:
    """The number of devices that have each measure, and its 10th, 50th and 90th percentile."""
    values = measured[list(MEASURES)]
    found = values.quantile([0.1, 0.5, 0.9]).T.set_axis(["p10", "median", "p90"], axis=1)
    return found.assign(devices=values.count()).rename_axis("measure")


def extremes(measured: pd.DataFrame) -> pd.DataFrame:
    """The devices with the highest and lowest mean distance, and CV of distance.

    A device seen twice is extreme by chance, so only those compete that are active in at least
    half as many windows as the median device.
    """
    rows = []
    for measure in ("distance_mean", "distance_cv"):
        known = measured.dropna(subset=measure)
        values = known.loc[known["windows"] >= known["windows"].median() / 2, measure]
        if len(values):
            rows.append((measure, "highest", values.idxmax(), values.max()))
            rows.append((measure, "lowest", values.idxmin(), values.min()))
    return pd.DataFrame(rows, columns=["measure", "end", "device", "value"])


def zscores(norms: pd.DataFrame) -> pd.DataFrame:
    """Each norm less its window's mean, over its window's deviation; 0 where all are equal."""
    mean, deviation = norms.mean(), norms.std(ddof=0)
    return (norms - mean) / deviation.where(deviation > _ROUNDING * mean, np.inf)


def dendrogram(rows: pd.DataFrame) -> pd.DataFrame:
    """Average linkage on 1 − Pearson's r between rows, as SciPy's linkage matrix.

    r is taken over the windows that two rows share, and counts as 0 if those are fewer than
    three. Time and memory grow with the square of the number of rows.
    """
    merges = np.empty((0, 4))
    if len(rows) > 1:
        unlike = 1 - rows.T.corr(min_periods=_MIN_WINDOWS).fillna(0).to_numpy()
        merges = scipy.cluster.hierarchy.linkage(
            scipy.spatial.distance.squareform(unlike.clip(0, 2), checks=False), "average"
        )
    return pd.DataFrame(merges, columns=["left", "right", "distance", "size"])


def correlations(values: pd.DataFrame, pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    """For each pair, r and its two-sided p over the n devices that have both values.

    They are NaN for fewer than three devices, or if a column is the same for all.
    """
    rows = []
    for a, b in pairs:
        both = values[[a, b]].dropna().to_numpy(float)
        r = p = np.nan
        if len(both) >= _MIN_DEVICES and all(np.ptp(both, 0) > _ROUNDING * np.abs(both).max(0)):
            r, p = scipy.stats.pearsonr(both[:, 0], both[:, 1])
        rows.append((a, b, r, p, len(both)))
    return pd.DataFrame(rows, columns=["a", "b", "r", "p", "n"])


def tsne_paths(history: VectorHistory, windows: int, devices: int, seed: int) -> pd.DataFrame:
    """A point for each device and each of the latest `windows`, from one t-SNE of them all.

    `mobility` is the device's mean distance between consecutive windows. `role` marks the highest
    and the lowest among the devices with the most such steps; the other devices are a sample.
    """
    directions = history.directions[-windows:].copy()
    present = history.pointing[-windows:]
    steps = pd.DataFrame(_align_in_turn(directions, present))
    mobility, counts = steps.mean(), steps.count()
    if not counts.any():
        return pd.DataFrame(columns=COLUMNS)
    steady = mobility[counts == counts.max()].sort_values(kind="stable").index
    roles = {steady[0]: LEAST, steady[-1]: MOST}
    others = np.setdiff1d(np.flatnonzero(present.any(axis=0)), list(roles))
    left_out = np.random.default_rng(seed).permutation(others)[max(devices - len(roles), 0) :]
    present[:, left_out] = False
    device, window = np.nonzero(present.T)
    x, y = _flatten(directions[window, device], seed).T
    starts = history.windows[-windows:][window]
    cells = [history.devices[device], starts, x, y, mobility.to_numpy()[device]]
    return pd.DataFrame(dict(zip(COLUMNS, [*cells, list(map(roles.get, device))], strict=True)))


def _align_in_turn(directions: Array, present: Array) -> Array:
    """Rotate each window onto the one before, in place. Returns the distances that remain."""
    steps = np.full(present.shape, np.nan)
    for now in range(1, len(directions)):
        shared = present[now - 1] & present[now]
        if shared.sum() >= MIN_SHARED:
            before = directions[now - 1, shared]
            directions[now] = directions[now] @ procrustes(directions[now, shared], before)
            steps[now, shared] = cosine_distance(before, directions[now, shared])
    return steps


def _flatten(points: Array, seed: int) -> Array:
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(points) - 1) / 3)
    tsne = TSNE(
        perplexity=perplexity, metric="cosine", init="random", max_iter=500, random_state=seed
    )
    with threadpool_limits(1):
        return np.asarray(tsne.fit_transform(points))
