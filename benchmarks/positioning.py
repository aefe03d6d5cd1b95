"""Accuracy and speed of positioning on public surveys, beside scikit-learn's kNN.

    python benchmarks/positioning.py [SURVEY...]

The surveys are read from the folder `positioning` under MOBSTREAM_DATA. Every estimator is set up
from the training file alone, and scored on the test file.
"""

import gzip
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from threadpoolctl import threadpool_limits

from mobstream.events import Array, Scans
from mobstream.intake.feeds.readings import is_reading
from mobstream.intake.survey import read_survey
from mobstream.positioning import Located, RadioMap, Survey
from mobstream.positioning.fingerprints import UNHEARD_DBM

DATA = Path(os.environ.get("MOBSTREAM_DATA", Path(__file__).parents[2] / "shared" / "data"))
SURVEYS = {
    "UJIIndoorLoc": ["ujiindoorloc/trainingData.csv.gz", "ujiindoorloc/validationData.csv.gz"],
    "CETC331": ["sodindoorloc/Training_CETC331.csv.gz", "sodindoorloc/Testing_CETC331.csv.gz"],
    "HCXY": ["sodindoorloc/Training_HCXY_AP_30.csv.gz", "sodindoorloc/Testing_HCXY_AP.csv.gz"],
    "DSI1": ["dsi/DSI1.mat.gz"],
    "TUT1": ["tampere/TUT1.mat.gz"],
    "TUT3": ["tampere/TUT3.mat.gz"],
    "LIB1": ["uji_library/LIB1.mat.gz"],
}
K_CHOICES = (1, 3, 5, 7, 11, 15, 21, 31)
TUNING_SCANS_A_FOLD = 600
SINGLE_CALLS = 50


def load(paths: list[Path]) -> list[Survey]:
    """The training and the test survey."""
    if len(paths) == 2:
        return [read_survey([path])[0] for path in paths]
    with gzip.open(paths[0]) as file:
        tables = loadmat(file, simplify_cells=True)["database"]
    return [from_matrix(tables[f"{p}Macs"], tables[f"{p}Labels"]) for p in ("training", "test")]


def from_matrix(rssi_dbm: Array, labels: Array) -> Survey:
    """`labels` has the columns x, y, z, floor and building."""
    kept = is_reading(rssi_dbm).any(axis=1)
    rssi_dbm, labels = rssi_dbm[kept], labels[kept]
    heard = is_reading(rssi_dbm)
    offsets = np.append(0, heard.sum(axis=1).cumsum())
    headings = np.full(len(labels), np.nan, np.float32)
    scans = Scans(offsets, heard.nonzero()[1], rssi_dbm[heard].astype(np.float32), headings)
    levels, level = np.unique(labels[:, [4, 3]].round().astype(int), axis=0, return_inverse=True)
    return Survey(scans, labels[:, 0], labels[:, 1], level, [(str(b), str(f)) for b, f in levels])


def dense(scans: Scans, radios: Array) -> Array:
    matrix = np.full((len(scans), len(radios)), UNHEARD_DBM, np.float32)
    scan = np.repeat(np.arange(len(scans)), np.diff(scans.offsets))
    known = np.isin(scans.radio, radios)
    matrix[scan[known], radios.searchsorted(scans.radio[known])] = scans.rssi_dbm[known]
    return matrix


def tune(signals: Array, survey: Survey) -> tuple[int, str]:
    """scikit-learn's best k and weights, in five folds grouped by position."""
    place = np.column_stack([survey.x, survey.y])
    total_m = {(k, weights): 0.0 for k in K_CHOICES for weights in ("uniform", "distance")}
    for train, held in GroupKFold(5).split(signals, groups=survey.position):
        held = np.random.default_rng(0).permutation(held)[:TUNING_SCANS_A_FOLD]
        search = NearestNeighbors(n_neighbors=max(K_CHOICES)).fit(signals[train])
        distance, nearest = search.kneighbors(signals[held])
        for k, weights in total_m:
            weight = np.maximum(distance[:, :k], 1e-6) ** (-1 if weights == "distance" else 0)
            weight /= weight.sum(axis=1, keepdims=True)
            guess = (place[train][nearest[:, :k]] * weight[..., None]).sum(axis=1)
            total_m[k, weights] += np.linalg.norm(guess - place[held], axis=1).sum()
    return min(total_m, key=total_m.__getitem__)


def seconds(call: Callable[[], object]) -> float:
    """The least processor time of three runs, summed over threads."""
    runs = []
    for _ in range(3):
        began = time.process_time()
        call()
        runs.append(time.process_time() - began)
    return min(runs)


def one_scan(scans: Scans, index: int) -> Scans:
    begin, end = scans.offsets[index : index + 2]
    readings = scans.radio[begin:end], scans.rssi_dbm[begin:end]
    return Scans(np.array([0, end - begin]), *readings, scans.heading_deg[index : index + 1])


def accuracy(found: Located, train: Survey, test: Survey) -> list[str]:
    placed = found.level >= 0
    miss_m = np.hypot(found.x - test.x, found.y - test.y)[placed]
    pairs = zip(found.level, test.level, strict=True)
    hits = np.mean([ours >= 0 and train.levels[ours] == test.levels[true] for ours, true in pairs])
    cells = [f"{miss_m.mean():.2f}", f"{hits:.1%}" if len(train.levels) > 1 else ""]
    cells.append(str((~placed).sum()))
    radius_m = found.error_m[placed]
    if np.isnan(radius_m).all():
        return [*cells, ""]
    covered = (miss_m <= radius_m)[np.argsort(radius_m)]
    thirds = "/".join(f"{100 * third.mean():.0f}" for third in np.array_split(covered, 3))
    return [*cells, f"{covered.mean():.0%} ({thirds})"]


def speed(
    build: Callable[[], object], singly: Callable[[], object], batch: Callable[[], object], n: int
) -> list[str]:
    rates = SINGLE_CALLS / seconds(singly), n / seconds(batch)
    return [f"{1000 * seconds(build):.0f}", *(f"{rate:,.0f}" for rate in rates)]


def measure_ours(estimator: str, train: Survey, test: Survey) -> list[str]:
    radio_map = RadioMap(train, estimator)
    singles = [one_scan(test.scans, index) for index in range(SINGLE_CALLS)]
    timings = speed(
        lambda: RadioMap(train, estimator),
        lambda: [radio_map.locate(scan) for scan in singles],
        lambda: radio_map.locate(test.scans),
        len(test),
    )
    scores = accuracy(radio_map.locate(test.scans), train, test)
    return [f"`{estimator}`, k={radio_map.k}", *scores, *timings]


def measure_scikit_learn(train: Survey, test: Survey) -> list[str]:
    """Its timings are for the position alone, from a matrix that is already made."""
    radios = np.unique(train.scans.radio)
    signals, queries = dense(train.scans, radios), dense(test.scans, radios)
    k, weights = tune(signals, train)
    place = np.column_stack([train.x, train.y])
    model = KNeighborsRegressor(k, weights=weights).fit(signals, place)
    level = KNeighborsClassifier(k, weights=weights).fit(signals, train.level).predict(queries)
    x, y = model.predict(queries).T
    timings = speed(
        lambda: model.fit(signals, place),
        lambda: [model.predict(query[None]) for query in queries[:SINGLE_CALLS]],
        lambda: model.predict(queries),
        len(test),
    )
    scores = accuracy(Located(x, y, np.full(len(test), np.nan), level), train, test)
    return [f"scikit-learn, k={k}", *scores, *timings]


def main(names: list[str]) -> None:
    if unknown := set(names) - SURVEYS.keys():
        sys.exit(f"no survey named {min(unknown)}; choose from {', '.join(SURVEYS)}")
    if not (DATA / "positioning").is_dir():
        sys.exit(f"no folder named positioning in {DATA}; set MOBSTREAM_DATA")
    header = ["Survey", "Estimator", "Mean error, m", "Floor hits", "Unplaced"]
    header += ["Within `error_m` (thirds)", "Build, ms", "Scans/s singly", "Scans/s in a batch"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for name in names or SURVEYS:
        train, test = load([DATA / "positioning" / file for file in SURVEYS[name]])
        rows = [measure_ours(estimator, train, test) for estimator in ("auto", "knn")]
        for row in [*rows, measure_scikit_learn(train, test)]:
            print("|", " | ".join([name, *row]), "|", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:])
