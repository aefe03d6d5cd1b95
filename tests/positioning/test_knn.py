import math
from statistics import fmean

import numpy as np
import pytest

from mobstream.errors import UserError
from mobstream.model.ids import radio_id
from mobstream.positioning import Survey
from mobstream.positioning.estimator import to_scans
from mobstream.positioning.knn import PaperKnn

APS = {"a": (0, 0), "b": (9, 0), "c": (0, 9), "d": (9, 9)}


def hear(random, x, y, heading):
    return {
        ap: round(-40 - 3 * math.dist(at, (x, y)) + 5 * math.cos(math.radians(heading) + n) + noise)
        for n, ((ap, at), noise) in enumerate(zip(APS.items(), random.normal(0, 3, 4), strict=True))
        if ap != "d" or x > 3
    }


def surveyed(headed=True):
    """Rows of x, y, heading and readings on a grid, with some headings missing, and the survey."""
    random = np.random.default_rng(1)
    rows = [
        (x, y, (heading + random.uniform(-9, 9)) % 360, hear(random, x, y, heading))
        for x in range(0, 10, 2)
        for y in range(0, 10, 3)
        for heading in random.choice(8, random.integers(1, 9), replace=False) * 45
        for _ in range(random.integers(1, 4))
    ]
    x, y, headings, readings = zip(*rows, strict=True)
    scans = to_scans(readings, None, headings if headed else None)
    level = np.zeros(len(rows), np.int32)
    return rows, Survey(scans, np.array(x, float), np.array(y, float), level, [(None, None)])


def mean_scans(rows, place):
    """The mean signal of each AP at a place, by rounded heading."""
    here = [(round(h / 45) % 8 * 45, scan) for x, y, h, scan in rows if (x, y) == place]
    return {
        heading: {ap: fmean(s.get(ap, -105) for h, s in here if h == heading) for ap in APS}
        for heading, _ in here
    }


def slow_distances(rows, scan, heading, angles, aps):
    facing = sorted(range(0, 360, 45), key=lambda h: abs((h - heading + 180) % 360 - 180))[:angles]
    distances = []
    for place in sorted({row[:2] for row in rows}):
        means = mean_scans(rows, place)
        chosen = [means[h] for h in facing if h in means] or list(means.values())
        fingerprint = [fmean(mean[ap] for mean in chosen) for ap in aps]
        distances.append(math.dist(fingerprint, [scan.get(ap, -105) for ap in aps]))
    return np.array(distances)


@pytest.mark.parametrize("aps", ["abcd", "bd"])
@pytest.mark.parametrize("angles", [1, 2, 3, 4, 8, None])
def test_neighbours_are_those_of_a_slow_search(angles, aps):
    rows, survey = surveyed()
    random = np.random.default_rng(2)
    headings = [359.9, 0.1, 22, 23, 337, 338, *random.uniform(0, 360, 6), math.nan]
    scans = [hear(random, *random.uniform(0, 9, 2), 0) | {"new": -50} for _ in headings]
    hidden = random.integers(0, 20, len(scans))
    knn = PaperKnn(survey, 3, angles=angles, aps=[radio_id(ap) for ap in aps])
    found = knn.nearest(to_scans(scans, None, headings), 5, hidden)
    for i, (scan, heading) in enumerate(zip(scans, headings, strict=True)):
        view = (0, 8) if math.isnan(heading) else (heading, angles or 3)
        distances = slow_distances(rows, scan, *view, aps)
        distances[hidden[i]] = math.inf
        assert found.distance[i] == pytest.approx(np.sort(distances)[:5])
        assert distances[found.position[i]] == pytest.approx(found.distance[i])


@pytest.mark.parametrize("weighted", [False, True])
def test_k_has_the_least_squared_error_with_each_position_left_out(weighted):
    rows, survey = surveyed()
    places = np.array(sorted({row[:2] for row in rows}))
    squared = np.zeros(len(places) - 1)
    for number, place in enumerate(places):
        for heading, scan in mean_scans(rows, tuple(place)).items():
            distances = slow_distances(rows, scan, heading, 3, APS)
            order = [other for other in np.argsort(distances) if other != number]
            for k in range(1, len(places)):
                weights = 1 / distances[order[:k]] if weighted else None
                squared[k - 1] += math.dist(np.average(places[order[:k]], 0, weights), place) ** 2
    assert PaperKnn(survey, weighted=weighted).k == squared.argmin() + 1


def test_a_survey_without_headings_ignores_that_of_the_scan():
    knn = PaperKnn(surveyed(headed=False)[1], 3, angles=1)
    found = knn.nearest(to_scans([{"a": -50, "b": -60}] * 3, None, [0, 180, None]), 3)
    assert np.isfinite(found.distance).all()
    assert (found.distance == found.distance[0]).all()


def test_a_scan_with_none_of_the_chosen_aps_has_no_neighbours():
    knn = PaperKnn(surveyed()[1], aps=[radio_id("d")])
    assert (knn.nearest(to_scans([{"a": -50}, {}], None), 2).position == -1).all()


@pytest.mark.parametrize("bad", [{"k": 0}, {"angles": 0}, {"angles": 9}, {"aps": [7]}])
def test_a_bad_setting_is_named(bad):
    with pytest.raises(UserError, match=f"positioning.{next(iter(bad))}"):
        PaperKnn(surveyed()[1], **bad)
