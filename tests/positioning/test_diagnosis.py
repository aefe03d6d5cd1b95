import math
from dataclasses import replace

import numpy as np
import pytest

from mobstream.model.ids import radio_id
from mobstream.positioning import Located, Survey
from mobstream.positioning.diagnosis import averaged, idle_aps, score, weak_areas
from mobstream.positioning.estimator import to_scans

LEVELS = [("Heron", "1"), ("Heron", "2")]
GRID = [(x, y, level) for level in (0, 1) for x in range(0, 40, 2) for y in range(0, 20, 2)]


def survey_of(places, readings, headings=None, levels=LEVELS):
    x, y, level = np.array(places).T
    return Survey(to_scans(readings, None, headings), x * 1.0, y * 1.0, level, levels)


def located(survey, miss_m, level=None):
    level = survey.level if level is None else np.array(level)
    return Located(survey.x + miss_m, survey.y, np.full(len(survey), 2.0), level)


def test_a_planted_weak_area_is_found_on_its_floor_alone():
    survey = survey_of(GRID, [{"a": -50}] * len(GRID))
    weak = (np.hypot(survey.x - 30, survey.y - 10) <= 4) & (survey.level == 1)
    (area,) = weak_areas(survey, located(survey, np.where(weak, 9.0, 1.0)))
    assert (area.level, area.x, area.y, area.radius_m) == (LEVELS[1], 30, 10, 4)
    assert (area.positions, area.mean_m, area.wrong_floor_share) == (weak.sum(), 9, 0)


def test_a_wrong_floor_makes_an_area_weak_and_even_errors_do_not():
    survey = survey_of(GRID, [{"a": -50}] * len(GRID))
    assert weak_areas(survey, located(survey, 3.0)) == []
    lost = np.hypot(survey.x - 10, survey.y - 10) <= 4
    (area,) = weak_areas(survey, located(survey, 3.0, survey.level | lost))
    assert (area.level, area.x, area.y, area.wrong_floor_share) == (LEVELS[0], 10, 10, 1)


def test_flat_random_stray_and_copied_aps_are_idle_but_a_landmark_is_not():
    random = np.random.default_rng(1)
    readings = []
    for x, y, _ in GRID:
        west, east = (-40 - math.dist((x, y), (at, 0)) + random.normal(0, 3) for at in (0, 40))
        scan = {"west": west, "east": east, "copy": east - 2}
        readings.append(scan | {"flat": -60, "random": random.uniform(-90, -40)})
    readings[50]["stray"], readings[90]["landmark"] = -92, -45
    idle = idle_aps(survey_of(GRID, readings))
    assert set(idle.patternless) == set(map(radio_id, ["flat", "random", "stray"]))
    assert [set(pair) for pair in idle.twins.items()] == [{radio_id("east"), radio_id("copy")}]


def test_a_tiny_survey_is_not_judged():
    assert idle_aps(survey_of(GRID[:5], [{"a": -50}] * 5)) is None


def test_a_score_matches_levels_by_name_and_leaves_out_the_unplaced():
    places = [(0, 0, 0), (5, 0, 0), (9, 0, 1), (7, 0, 1)]
    truth = survey_of(places, [{"a": -50}] * 4, levels=[("HERON", "2"), (None, "1")])
    result = score(located(truth, np.array([1, 2, 6, math.nan]), [1, 0, 0, -1]), LEVELS, truth)
    assert (result.mean_m, result.median_m, result.squared_sum_m2) == (3, 2, 41)
    assert result.p90_m == pytest.approx(5.2)
    assert result.floor_hit_share == result.covered_share == 2 / 3
    unnamed = replace(truth, level=truth.level * 0, levels=[(None, None)])
    assert score(located(unnamed, 1.0), LEVELS, unnamed).floor_hit_share is None
    assert score(located(truth, math.nan, [-1] * 4), LEVELS, truth) is None


def test_averaging_joins_headings_across_north_and_keeps_others_apart():
    readings = [{"a": -50, "b": -70}, {"a": -60}, {"a": -80}, {"a": -40}]
    mean = averaged(survey_of([(1, 2, 0)] * 4, readings, [358, 4, 90, None])).scans
    expected = to_scans([{"a": -55, "b": -70}, {"a": -80}, {"a": -40}], None)
    assert mean.rssi_dbm.tolist() == expected.rssi_dbm.tolist()
    assert mean.offsets.tolist() == expected.offsets.tolist()
    assert mean.heading_deg == pytest.approx([1, 90, math.nan], abs=1e-3, nan_ok=True)
