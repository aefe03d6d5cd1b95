"""Accuracy and speed of positioning on public surveys, beside scikit-learn's kNN and faiss.

    python benchmarks/positioning.py [SURVEY...]

The surveys are read from the folder `positioning` under MOBSTREAM_DATA. Every estimator is set up
from the training file alone, and scored on the test file.
"""

import csv
import gzip
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.spatial.distance import cdist
from scipy.stats import gmean
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from threadpoolctl import threadpool_limits

from mobstream.model.events import Array, Scans, is_reading
from mobstream.positioning import Located, RadioMap, Survey
from mobstream.positioning.field import take
from mobstream.positioning.knn import first_heading
from mobstream.positioning.memory import OFFSET
from mobstream.positioning.neighbours import UNHEARD_DBM
from mobstream.positioning.preparation import aged, averaged, prepare
from mobstream.positioning.survey_files import read_survey

DATA = Path(os.environ.get("MOBSTREAM_DATA", Path(__file__).parents[2] / "shared" / "data"))
SURVEYS = {
    "UJIIndoorLoc": ["ujiindoorloc/trainingData.csv.gz", "ujiindoorloc/validationData.csv.gz"],
    "CETC331": ["sodindoorloc/Training_CETC331.csv.gz", "sodindoorloc/Testing_CETC331.csv.gz"],
    "HCXY": ["sodindoorloc/Training_HCXY_AP_30.csv.gz", "sodindoorloc/Testing_HCXY_AP.csv.gz"],
    "DSI1": ["dsi/DSI1.mat.gz"],
    "TUT1": ["tampere/TUT1.mat.gz"],
    "TUT3": ["tampere/TUT3.mat.gz"],
    "LIB1": ["uji_library/LIB1.mat.gz"],
    "Mannheim": ["mannheim/offline.final.trace.txt.gz", "mannheim/online.final.trace.txt.gz"],
}
K_CHOICES = (1, 3, 5, 7, 11, 15, 21, 31)
TUNING_SCANS_A_FOLD = 600
SINGLE_CALLS = 200
DEAD_SHARE, DEAD_DRAWS = 0.1, 10


def load(paths: list[Path]) -> list[Survey]:
    """The training and the test survey. Mannheim's test scans are averaged, as in its paper."""
    if len(paths) == 2:
        train, test = (read_survey([path])[0] for path in paths)
        if paths[0].parent.name == "mannheim":
            test = means(test, np.zeros(len(test), int))
        return [train, test]
    with gzip.open(paths[0]) as file:
        tables = loadmat(file, simplify_cells=True)["database"]
    return [from_matrix(tables[f"{p}Macs"], tables[f"{p}Labels"]) for p in ("training", "test")]


def means(survey: Survey, facing: Array) -> Survey:
    """One mean scan for each position and value of `facing`."""
    _, first = np.unique(np.column_stack([survey.position, facing]), axis=0, return_index=True)
    scans = averaged(survey, first, facing)
    return Survey(scans, survey.x[first], survey.y[first], survey.level[first], survey.levels)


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


def miss_m(found: Located, test: Survey) -> Array:
    return np.asarray(np.hypot(found.x - test.x, found.y - test.y))


def without(scans: Scans, radios: Array) -> Scans:
    kept = ~np.isin(scans.radio, radios)
    offsets = np.append(0, kept.cumsum())[scans.offsets]
    return Scans(offsets, scans.radio[kept], scans.rssi_dbm[kept], scans.heading_deg)


def growth_with_dead_aps(radio_map: RadioMap, train: Survey, test: Survey) -> float:
    """By what share the mean error grows, over several draws of the APs that died."""
    rng, count = np.random.default_rng(0), round(DEAD_SHARE * len(train.radios))
    draws = [rng.choice(train.radios, count, replace=False) for _ in range(DEAD_DRAWS)]
    after_m = [miss_m(radio_map.locate(without(test.scans, dead)), test) for dead in draws]
    return float(np.nanmean(after_m) / np.nanmean(miss_m(radio_map.locate(test.scans), test)) - 1)


def accuracy(found: Located, train: Survey, test: Survey) -> list[str]:
    placed = found.level >= 0
    missed_m = miss_m(found, test)[placed]
    pairs = zip(found.level, test.level, strict=True)
    hits = np.mean([ours >= 0 and train.levels[ours] == test.levels[true] for ours, true in pairs])
    cells = [f"{missed_m.mean():.2f}", f"{hits:.1%}" if len(train.levels) > 1 else ""]
    radius_m = found.error_m[placed]
    if np.isnan(radius_m).all():
        return [*cells, "", ""]
    covered = (missed_m <= radius_m)[np.argsort(radius_m)]
    thirds = "/".join(f"{100 * third.mean():.0f}" for third in np.array_split(covered, 3))
    by_third = np.array_split(missed_m[np.argsort(radius_m)], 3)
    rising = "/".join(f"{third.mean():.1f}" for third in by_third)
    return [*cells, f"{covered.mean():.0%} ({thirds})", rising]


def rates(radio_map: RadioMap, scans: Scans) -> tuple[float, float]:
    """Scans a second, one by one and in a batch."""
    singles = [take(scans, np.array([index % len(scans)])) for index in range(SINGLE_CALLS)]
    singly = seconds(lambda: [radio_map.locate(scan) for scan in singles])
    return SINGLE_CALLS / singly, len(scans) / seconds(lambda: radio_map.locate(scans))


def by_scikit_learn(train: Survey, test: Survey) -> tuple[int, Located]:
    """A survey with headings is averaged by position and heading first, which suits it better."""
    if np.isfinite(train.scans.heading_deg).any():
        train = means(train, first_heading(train.scans.heading_deg))
    signals, queries = dense(train.scans, train.radios), dense(test.scans, train.radios)
    k, weights = tune(signals, train)
    place = np.column_stack([train.x, train.y])
    x, y = KNeighborsRegressor(k, weights=weights).fit(signals, place).predict(queries).T
    level = KNeighborsClassifier(k, weights=weights).fit(signals, train.level).predict(queries)
    return k, Located(x, y, np.full(len(test), np.nan), level)


def against_faiss(radio_map: RadioMap, train: Survey, test: Survey) -> str:
    """faiss only finds the neighbours, in a matrix that is already made."""
    faiss = import_module("faiss")
    faiss.omp_set_num_threads(1)
    index, queries = faiss.IndexFlatL2(len(train.radios)), dense(test.scans, train.radios)
    index.add(dense(train.scans, train.radios))
    search = partial(index.search, k=radio_map.k)
    singly = SINGLE_CALLS / seconds(lambda: [search(q[None]) for q in queries[:SINGLE_CALLS]])
    batch = len(test) / seconds(lambda: search(queries))
    ours = rates(radio_map, test.scans)
    return (
        f"Scans/s singly: {ours[0]:,.0f} against faiss's {singly:,.0f} ({ours[0] / singly:.0f}×)."
        f" In a batch: {ours[1]:,.0f} against {batch:,.0f} ({ours[1] / batch:.1f}×)."
    )


def with_offsets(radio_map: RadioMap, test: Survey, path: Path) -> str:
    """UJIIndoorLoc's test scans in time order, by phone."""
    with gzip.open(path, "rt") as file:
        rows = [(int(row["TIMESTAMP"]), int(row["PHONEID"])) for row in csv.DictReader(file)]
    ts, phone = np.array(rows).T
    order = np.argsort(ts, kind="stable")
    test = Survey(
        take(test.scans, order), test.x[order], test.y[order], test.level[order], test.levels
    )
    found = radio_map.locate(test.scans, np.zeros(phone.max() + 1, OFFSET), phone[order])
    hits = np.mean(found.level == test.level)
    return f"With an offset per phone: {miss_m(found, test).mean():.2f}, floors {hits:.1%}."


def open_floor(points: int) -> Survey:
    """One floor with a point every 9 m² and an AP every 225 m², under log-distance path loss."""
    rng, side_m = np.random.default_rng(0), 3 * points**0.5
    place, aps = rng.uniform(0, side_m, (points, 2)), rng.uniform(0, side_m, (points // 25, 2))
    rssi_dbm = rng.normal(-35 - 32 * np.log10(cdist(place, aps) + 1), 4)
    return from_matrix(np.where(rssi_dbm > -85, rssi_dbm, 0), np.pad(place, ((0, 0), (0, 3))))


def scaling() -> Iterator[str]:
    for points in (1000, 10_000):
        survey, began = open_floor(points), time.process_time()
        radio_map = RadioMap(survey)
        fit_s = time.process_time() - began
        singly, batch = rates(
            radio_map, aged(take(survey.scans, np.arange(1000)), np.random.default_rng(0))
        )
        yield (
            f"A floor of {points:,} points: fitted in {fit_s:.1f} s; "
            f"{len(survey.scans.radio) / points:.0f} APs a scan; "
            f"{1e6 / singly:.0f} µs a scan one by one, {1e6 / batch:.0f} µs in a batch."
        )


def particulars(name: str, radio_map: RadioMap, train: Survey, test: Survey) -> Iterator[str]:
    if name == "UJIIndoorLoc":
        yield with_offsets(radio_map, test, DATA / "positioning" / SURVEYS[name][1])
        yield against_faiss(radio_map, train, test)
        yield f"Loaded in {seconds(lambda: RadioMap(Survey.from_bytes(train.to_bytes()))):.2f} s."
    if name == "Mannheim":
        blind = replace(test.scans, heading_deg=np.full(len(test), np.nan))
        for label, scans in (("With", test.scans), ("Without", blind)):
            missed_m = miss_m(radio_map.locate(scans), test)
            yield f"{label} headings: {missed_m.mean():.2f}, Σ error² {missed_m @ missed_m:.1f}."


def main(names: list[str]) -> None:
    if unknown := set(names) - SURVEYS.keys():
        sys.exit(f"no survey named {min(unknown)}; choose from {', '.join(SURVEYS)}")
    if not (DATA / "positioning").is_dir():
        sys.exit(f"no folder named positioning in {DATA}; set MOBSTREAM_DATA")
    header = ["Survey", "Mean error, m", "Floor hits", "Within `error_m` (thirds)"]
    header += ["Error by third", "Dead APs", "`knn`", "scikit-learn", "Ratio", "Prepare, s"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    notes: list[str] = []
    ratios = {}
    RadioMap(open_floor(100))  # Compiles the kernels, outside the timings.
    for name in names or SURVEYS:
        train, test = load([DATA / "positioning" / file for file in SURVEYS[name]])
        began = time.process_time()
        train = prepare(train)
        prepare_s = time.process_time() - began
        radio_map, (k, theirs) = RadioMap(train), by_scikit_learn(train, test)
        found, theirs_m = radio_map.locate(test.scans), miss_m(theirs, test).mean()
        ratios[name] = np.nanmean(miss_m(found, test)) / theirs_m
        row = [name, *accuracy(found, train, test)]
        row.append(f"{growth_with_dead_aps(radio_map, train, test):+.0%}")
        row.append(f"{np.nanmean(miss_m(RadioMap(train, 'knn').locate(test.scans), test)):.2f}")
        row += [f"{theirs_m:.2f} (k={k})", f"{ratios[name]:.2f}", f"{prepare_s:.1f}"]
        print("|", " | ".join(row), "|", flush=True)
        notes += [f"{name}. {note}" for note in particulars(name, radio_map, train, test)]
        if unplaced := (found.level < 0).sum():
            notes.append(f"{name}. {unplaced} scans have no position, and are left out.")
    if others := [ratio for name, ratio in ratios.items() if name != "UJIIndoorLoc"]:
        notes.append(f"Geometric mean of the ratios but UJIIndoorLoc's: {gmean(others):.3f}.")
    print("", *notes, *(() if names else scaling()), sep="\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:])
