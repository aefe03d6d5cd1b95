"""The accuracy of `auto` on public surveys, loaded and scored as the benchmark does."""

import runpy
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import gmean

from mobstream.positioning import RadioMap

bench = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/positioning.py"))
# The lower of two tunings of scikit-learn's kNN on each training file.
TUNED_KNN_M = {
    "CETC331": 2.99,
    "HCXY": 3.55,
    "DSI1": 4.25,
    "TUT1": 7.93,
    "TUT3": 8.74,
    "LIB1": 2.42,
    "Mannheim": 1.69,
}


@cache
def run(folder, name):
    train, test = bench.load([folder / "positioning" / file for file in bench.SURVEYS[name]])
    radio_map = RadioMap(train)
    found = radio_map.locate(test.scans)
    return SimpleNamespace(
        train=train, test=test, radio_map=radio_map, found=found, miss_m=bench.miss_m(found, test)
    )


def test_ujiindoorloc_floors_are_right_and_its_error_is_far_under_tuned_knn(shared_data):
    uji = run(shared_data, "UJIIndoorLoc")
    assert uji.train.levels == uji.test.levels
    assert np.mean(uji.found.level == uji.test.level) >= 0.95
    assert uji.miss_m.mean() < 0.75 * 8.69


def test_ujiindoorloc_is_within_six_units(shared_data):
    assert run(shared_data, "UJIIndoorLoc").miss_m.mean() <= 6.0


def test_the_other_surveys_beat_tuned_knn(shared_data):
    ratios = [run(shared_data, name).miss_m.mean() / knn_m for name, knn_m in TUNED_KNN_M.items()]
    assert gmean(ratios) <= 0.78
    assert max(ratios) <= 1.03


def test_mannheim_with_headings_matches_the_paper(shared_data):
    miss_m = run(shared_data, "Mannheim").miss_m
    assert len(miss_m) == 60
    assert miss_m @ miss_m <= 229


@pytest.mark.parametrize("name", bench.SURVEYS)
def test_the_error_radius_rises_with_the_error(shared_data, name):
    result = run(shared_data, name)
    thirds = np.array_split(result.miss_m[np.argsort(result.found.error_m)], 3)
    assert all(lower.mean() < higher.mean() for lower, higher in pairwise(thirds))


def covered(result):
    """Whether each scan is within its radius, from the smallest radius to the largest."""
    return (result.miss_m <= result.found.error_m)[np.argsort(result.found.error_m)]


@pytest.mark.parametrize("name", ["UJIIndoorLoc", "HCXY", "TUT1", "TUT3", "LIB1"])
def test_the_error_radius_covers_each_third(shared_data, name):
    thirds = np.array_split(covered(run(shared_data, name)), 3)
    assert all(0.6 <= third.mean() <= 0.8 for third in thirds)


def test_the_error_radius_covers_what_the_manual_says(shared_data):
    surveys = [covered(run(shared_data, name)) for name in bench.SURVEYS]
    assert np.mean([each.mean() for each in surveys]) == pytest.approx(0.7, abs=0.03)
    assert all(0.5 <= each.mean() <= 0.9 for each in surveys)


@pytest.mark.parametrize("name", bench.SURVEYS)
def test_dead_aps_cost_little(shared_data, name):
    result = run(shared_data, name)
    assert bench.growth_with_dead_aps(result.radio_map, result.train, result.test) < 0.15
