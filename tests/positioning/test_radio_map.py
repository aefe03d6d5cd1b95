import math
from collections import defaultdict
from dataclasses import astuple, replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mobstream.errors import UserError
from mobstream.kernels.fast_math import decay, log
from mobstream.model.events import Scans
from mobstream.positioning import RadioMap, Survey
from mobstream.positioning.diagnosis import score
from mobstream.positioning.field import fit_field, krige, score_tile, take
from mobstream.positioning.memory import OFFSET, TRACK
from mobstream.positioning.preparation import Fitted, prepare
from mobstream.positioning.survey import without_glitches

A, B, C, NEW = 1, 2, 3, 999
P, Q = {A: -50, B: -60, C: -90}, {A: -70, B: -75, C: -40}
both_estimators = pytest.mark.parametrize("estimator", ["auto", "knn"])


def scans_of(*scans):
    readings = [reading for scan in scans for reading in sorted(scan.items())]
    return Scans(
        np.cumsum([0, *map(len, scans)]),
        np.array([radio for radio, _ in readings], np.int64),
        np.array([rssi_dbm for _, rssi_dbm in readings], np.float32),
        np.full(len(scans), np.nan, np.float32),
    )


def survey_of(*rows):
    """Each row is (x, y, scan) or (x, y, scan, building, floor)."""
    placed = [row[3:] or (None, None) for row in rows]
    levels = list(dict.fromkeys(placed))
    x, y = np.array([row[:2] for row in rows], float).T
    level = np.array([levels.index(place) for place in placed])
    return Survey(scans_of(*(row[2] for row in rows)), x, y, level, levels)


def campus(seed, points, repeats=1):
    """Scans under log-distance path loss in two buildings of two floors, 40 m by 20 m."""
    corner, top = (0, 0, 0, 0), (40, 20, 2, 2)
    aps = np.random.default_rng(0).integers(corner, top, (40, 4))
    rng = np.random.default_rng(seed)
    rows = []
    for x, y, building, floor in rng.integers(corner, top, (points, 4)).tolist():
        range_m = np.hypot(aps[:, 0] - x + 50 * (aps[:, 2] - building), aps[:, 1] - y)
        mean_dbm = -35 - 30 * np.log10(range_m + 1) - 12 * abs(aps[:, 3] - floor)
        for rssi_dbm in rng.normal(mean_dbm, 4, (repeats, len(aps))).astype(np.float32).tolist():
            scan = {radio: value for radio, value in enumerate(rssi_dbm) if value > -80}
            rows.append((x + 50 * building, y, scan, str(building), str(floor)))
    return rows


def held_out(survey, *settings):
    return score(RadioMap(survey, *settings).locate_held_out(), survey.levels, survey)


def slow_distance(scan, surveyed, known):
    def powered(readings):
        return np.array([((readings.get(r, -105) + 105) / 105) ** math.e for r in known])

    q = powered(scan)
    sharing = [powered(other) for other in surveyed if other.keys() & scan.keys()]
    return min((abs(q - f).sum() / (q + f).sum() for f in sharing), default=math.inf)


def slow_centre(places, weights):
    point = np.average(places, axis=0, weights=weights)
    variance = np.average(((places - point) ** 2).sum(axis=1), weights=weights)
    for _ in range(3 if variance > 1e-20 else 0):
        pull = weights / np.sqrt(((places - point) ** 2).sum(axis=1) + variance)
        point = np.average(places, axis=0, weights=pull)
    return point


def slow_locate(rows, scan, k, weighted):
    known = sorted({radio for row in rows for radio in row[2]})
    surveyed = defaultdict(list)
    for x, y, readings, *level in rows:
        surveyed[x, y, tuple(level)].append(readings)
    ranked = sorted((slow_distance(scan, s, known), at) for at, s in surveyed.items())

    def weight(d):
        return 1 if not weighted else d**-2 - ranked[k][0] ** -2

    votes = [(weight(d), *at) for d, at in ranked[:k] if d < math.inf]

    def support(level):
        in_building = sum(w for w, _, _, other in votes if other[0] == level[0])
        return in_building, sum(w for w, _, _, other in votes if other == level)

    level = max((vote[3] for vote in votes), key=support)
    on_level = np.array([vote[:3] for vote in votes if vote[3] == level])
    return *slow_centre(on_level[:, 1:], on_level[:, 0]), level


@pytest.mark.parametrize(("k", "weighted"), [(1, True), (7, True), (5, False)])
def test_neighbours_match_the_slow_twin(k, weighted):
    rows = campus(1, 23, repeats=3)
    np.random.default_rng(2).shuffle(rows)
    scans = [{**row[2], NEW: -40} for row in campus(3, 25)]
    radio_map = RadioMap(survey_of(*rows), "auto", k, weighted)
    found = radio_map.locate(scans_of(*scans))
    for i, scan in enumerate(scans):
        x, y, level = slow_locate(rows, scan, k, weighted)
        assert (found.x[i], found.y[i]) == pytest.approx((x, y), abs=1e-6)
        assert radio_map.levels[found.level[i]] == level


@both_estimators
@pytest.mark.parametrize("weighted", [True, False])
def test_a_scan_that_misses_a_weak_ap_is_still_near_its_point(estimator, weighted):
    radio_map = RadioMap(survey_of((0, 0, P), (20, 0, Q)), estimator, weighted=weighted)
    found = radio_map.locate(scans_of({A: -51, B: -61}))
    assert found.x[0] < 0.5
    assert 0 < found.error_m[0] < 20


@both_estimators
def test_a_scan_with_no_known_ap_has_no_position(estimator):
    found = RadioMap(survey_of((0, 0, P), (20, 0, Q)), estimator).locate(
        scans_of({NEW: -40}, {}, Q)
    )
    assert found.level.tolist() == [-1, -1, 0]
    assert np.isnan([found.x[:2], found.y[:2], found.error_m[:2]]).all()


def test_an_ap_at_the_noise_floor_is_still_known():
    radio_map = RadioMap(survey_of((0, 0, {A: -110}), (20, 0, {B: -50})))
    assert radio_map.locate(scans_of({A: -115})).x.tolist() == [0]


@pytest.mark.parametrize(("estimator", "repeats"), [("auto", 3), ("knn", 1)])
def test_a_surveyed_scan_gives_its_point_exactly(estimator, repeats):
    survey = survey_of(*campus(4, 20, repeats))
    survey = replace(survey, y=survey.y + 4_864_920.7782)
    found = RadioMap(survey, estimator, k=5).locate(survey.scans)
    np.testing.assert_array_equal(
        [found.x, found.y, found.level], [survey.x, survey.y, survey.level]
    )


@pytest.mark.parametrize("elsewhere", [("heron", "2"), ("stork", "1")])
def test_other_floors_and_buildings_are_not_averaged_in(elsewhere):
    survey = survey_of((0, 0, {A: -50}, "heron", "1"), (90, 0, {A: -55}, *elsewhere))
    found = RadioMap(survey).locate(scans_of({A: -52}))
    assert (found.x[0], found.level[0]) == (0, 0)


def test_floors_pool_their_votes_for_the_building():
    survey = survey_of(
        (0, 0, {A: -50}, "heron", "1"),
        (60, 0, {A: -53}, "stork", "1"),
        (70, 0, {A: -54}, "stork", "2"),
    )
    found = RadioMap(survey, k=3, weighted=False).locate(scans_of({A: -51}))
    assert (found.x[0], survey.levels[found.level[0]]) == (60, ("stork", "1"))


def test_neighbours_that_all_tie_share_the_weight():
    survey = survey_of(*((x, 0, {A: -50}) for x in range(12)))
    found = RadioMap(survey, k=3).locate(scans_of({A: -60}, {A: -50}))
    assert found.x.tolist() == pytest.approx([1, 1])
    assert np.isfinite(found.error_m).all()


@both_estimators
def test_an_answer_is_the_same_in_any_batch(estimator):
    radio_map = RadioMap(survey_of(*campus(5, 100, repeats=2)), estimator)
    scans = [row[2] for row in campus(6, 50)] + [{NEW: -50}]
    singly = np.hstack([astuple(radio_map.locate(scans_of(scan))) for scan in scans])
    picks = np.random.default_rng(7).integers(len(scans), size=9000)
    together = astuple(radio_map.locate(scans_of(*(scans[pick] for pick in picks))))
    np.testing.assert_array_equal(together, singly[:, picks])


@both_estimators
def test_only_the_chosen_aps_count(estimator):
    survey = survey_of((9, 9, {C: -50}), (0, 0, P), (20, 0, Q))
    radio_map = RadioMap(survey, estimator, aps=[A, B])
    found = radio_map.locate(scans_of(P | {C: -40}, {C: -40}))
    assert (found.x[0], found.level.tolist()) == (0, [0, -1])
    assert radio_map.locate_held_out().level.tolist() == [-1, 0, 0]
    with pytest.raises(UserError, match="aps"):
        RadioMap(survey, estimator, aps=[NEW])


def test_no_scans_give_empty_columns():
    found = RadioMap(survey_of((0, 0, P))).locate(scans_of())
    assert [len(column) for column in astuple(found)] == [0] * 4


def test_the_error_radius_covers_most_scans_and_rises_with_the_error():
    test = survey_of(*campus(9, 1500))
    found = RadioMap(survey_of(*campus(8, 400, repeats=2))).locate(test.scans)
    miss_m = np.hypot(found.x - test.x, found.y - test.y)
    assert 0.62 < np.mean(miss_m <= found.error_m) < 0.78
    thirds = np.array_split(miss_m[np.argsort(found.error_m)], 3)
    assert all(lower.mean() < higher.mean() for lower, higher in pairwise(thirds))


@both_estimators
def test_a_single_position_is_the_answer_with_an_unknown_error(estimator):
    survey = survey_of((3, 4, P), (3, 4, Q))
    found = RadioMap(survey, estimator).locate(scans_of({A: -80}))
    assert (found.x[0], found.y[0]) == (3, 4)
    assert np.isnan(found.error_m[0])
    assert held_out(survey, estimator) is None


def test_cross_validation_leaves_out_every_scan_of_a_position():
    rows = [(0, 0, {A: -40}), (10, 0, {A: -45}), (30, 0, {A: -70})]
    checked = held_out(survey_of(*rows * 4), "auto", 1, True)
    assert checked.floor_hit_share is None
    assert (checked.mean_m, checked.median_m, checked.p90_m) == pytest.approx((40 / 3, 10, 20))


def test_cross_validation_counts_wrong_floors():
    floors = {-40: "1", -42: "1", -44.5: "2", -70: "2"}
    survey = survey_of(*((dbm, 0, {A: dbm}, None, floor) for dbm, floor in floors.items()))
    assert held_out(survey, "knn", 1, True).floor_hit_share == 0.75


def test_knn_chooses_the_k_with_the_least_held_out_error():
    survey = survey_of(*campus(10, 150))
    errors_m = [held_out(survey, "knn", k).mean_m for k in range(1, 21)]
    assert RadioMap(survey, "knn").k == 1 + np.argmin(errors_m)


def test_k_is_at_most_the_number_of_positions():
    radio_map = RadioMap(survey_of((0, 0, P), (20, 0, Q)), "knn", k=10**9, weighted=False)
    assert radio_map.locate(scans_of(P)).x.tolist() == [10]


@pytest.mark.parametrize("setting", [{"estimator": "best"}, {"k": 0}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(UserError, match=f"positioning.{next(iter(setting))}"):
        RadioMap(survey_of((0, 0, P)), **setting)


@pytest.fixture(scope="module")
def prepared():
    return prepare(survey_of(*campus(11, 200, repeats=2)))


def test_the_field_beats_the_neighbours_alone(prepared):
    test = survey_of(*campus(12, 500))
    # The field gets no share, and finds no offset to lend to the neighbours.
    neighbours_alone = prepared.with_fitted(prepared.fitted | {"mix": np.array([0.0, 0.5, 0.01])})
    errors_m = []
    for survey in (prepared, neighbours_alone):
        found = RadioMap(survey).locate(test.scans)
        errors_m.append(np.hypot(found.x - test.x, found.y - test.y).mean())
    assert errors_m[0] < 0.9 * errors_m[1]


def test_an_even_survey_draws_answers_to_its_rows_and_a_scattered_one_does_not(monkeypatch):
    def priors(places):
        survey = survey_of(*((x, y, {1: -40 - x}) for x, y in places))
        used = np.ones(len(survey.first_scan), bool)
        field = fit_field(survey, used)
        with monkeypatch.context() as patch:
            patch.setattr("mobstream.positioning.field._PRIOR_WEIGHT", 0.0)
            flat = fit_field(survey, used)
        cells = np.isfinite(flat.silence)
        gap_m = np.hypot(field.x[cells, None] - survey.x, field.y[cells, None] - survey.y).min(1)
        return field.silence[cells] - flat.silence[cells], gap_m

    prior, gap_m = priors([(x, y) for x in range(0, 40, 2) for y in (0, 2)])
    assert prior == pytest.approx(-4 * (gap_m / 2) ** 2, abs=1e-3)
    assert not priors(np.random.default_rng(0).uniform(0, 40, (200, 2)).tolist())[0].any()


def test_the_field_never_reaches_across_floors():
    rows = [(x + 500 * up, 0, {A: -40 - x}, None, str(up)) for x in range(30) for up in (0, 1)]
    survey = survey_of(*rows)
    found = RadioMap(survey).locate(scans_of(*({A: -40.3 - x} for x in range(30))))
    assert (abs(found.x - 500 * found.level - 15) < 18).all()


def test_a_stored_survey_answers_as_it_did(prepared):
    stored, scans = Survey.from_bytes(prepared.to_bytes()), survey_of(*campus(13, 50)).scans
    assert prepare(stored) is stored
    answers = [astuple(RadioMap(s).locate(scans)) for s in (stored, replace(prepared))]
    np.testing.assert_array_equal(*answers)


def test_a_fit_that_lacks_a_part_is_made_again(prepared):
    parts = {name: part for name, part in prepared.fitted.items() if name != "crowding"}
    assert prepare(prepared.with_fitted(parts)) == prepared


def test_readings_too_loud_to_be_true_are_left_out():
    rows = [(x, 0, {A: -50 - x, B: -90 + x}) for x in range(40) for _ in range(3)]
    sound = [*rows, (5, 0, {A: -55, C: -2}), (6, 0, {B: -1})]
    glitched = [*rows, (5, 0, {A: -55, B: -3, C: -2}), (6, 0, {B: -1})]
    assert without_glitches(survey_of(*glitched)) == survey_of(*sound)


def test_a_survey_that_is_loud_throughout_has_no_glitches():
    survey = survey_of(*((x, 0, {A: -5 - x, B: -30 + x}) for x in range(20)))
    assert without_glitches(survey) == survey


def test_a_loud_scan_finds_its_neighbours_without_its_offset(prepared):
    test = survey_of(*campus(18, 300))
    radio_map = RadioMap(prepared.with_fitted(prepared.fitted | {"mix": np.array([0.0, 0.5, 8.0])}))
    loud = replace(test.scans, rssi_dbm=test.scans.rssi_dbm + 12)
    plain_m, loud_m = (
        score(radio_map.locate(scans), prepared.levels, test).mean_m for scans in (test.scans, loud)
    )
    assert loud_m < 1.1 * plain_m


def test_the_quick_log_and_exp_hold_five_digits():
    for x in np.geomspace(1, 1e250, 200):
        assert log(x) == pytest.approx(math.log(x), abs=1e-5)
    for x in np.linspace(0, 7, 50):
        assert decay(x) == pytest.approx(math.exp(-x), rel=1e-5)
    assert 0 < decay(math.inf) < 1e-6


def test_a_changed_survey_drops_what_was_fitted(prepared):
    assert not replace(prepared, x=prepared.x + 1).fitted


def test_a_loud_device_is_learned_and_placed_better(prepared):
    test, radio_map = survey_of(*campus(14, 400)), RadioMap(prepared)
    loud, offsets = replace(test.scans, rssi_dbm=test.scans.rssi_dbm + 12), np.zeros(2, OFFSET)
    answers = radio_map.locate(loud, offsets, np.ones(len(test), int)), radio_map.locate(loud)
    corrected_m, plain_m = (np.hypot(f.x - test.x, f.y - test.y).mean() for f in answers)
    assert offsets["offset_db"] == pytest.approx([0, 12], abs=1.5)
    assert corrected_m < plain_m


def test_offsets_do_not_depend_on_how_scans_are_cut(prepared):
    scans, radio_map = survey_of(*campus(15, 60)).scans, RadioMap(prepared)
    device, (whole, cut) = np.arange(60) % 3, np.zeros((2, 3), OFFSET)
    together = astuple(radio_map.locate(scans, whole, device))
    pieces = np.split(np.arange(60), [1, 1, 8, 31])
    apart = [astuple(radio_map.locate(take(scans, piece), cut, device[piece])) for piece in pieces]
    np.testing.assert_array_equal(together, np.hstack(apart))
    assert whole.tobytes() == cut.tobytes()


@both_estimators
def test_tracks_do_not_depend_on_how_scans_are_cut(prepared, estimator):
    radio_map, step = RadioMap(prepared, estimator), np.arange(1500)
    scans, ts, device = survey_of(*campus(19, 50, 30)).scans, 10**6 + 500 * step, step % 3
    whole, cut = [(np.zeros(3, OFFSET), np.zeros(3, TRACK)) for _ in range(2)]
    together = astuple(radio_map.follow(scans, ts, device, *whole))
    apart = [
        astuple(radio_map.follow(take(scans, piece), ts[piece], device[piece], *cut))
        for piece in np.split(step, [1, 1, 8, 700])
    ]
    np.testing.assert_array_equal(together, np.hstack(apart))
    assert whole[1].tobytes() == cut[1].tobytes()
    assert whole[1]["streak"].any()


@pytest.mark.parametrize("device", [None, np.array([1]), np.array([-1]), np.array([0, 0])])
def test_a_device_outside_the_offsets_is_refused(device):
    with pytest.raises(ValueError, match="device"):
        RadioMap(survey_of((0, 0, P))).locate(scans_of(P), np.zeros(1, OFFSET), device)


def test_kriging_matches_the_slow_twin():
    rng = np.random.default_rng(16)
    places, cells = rng.uniform(0, 30, (12, 2)), rng.uniform(0, 30, (5, 2))
    between, towards = np.exp(-cdist(places, places) / 20), np.exp(-cdist(places, cells) / 20)
    values, noise = rng.normal(-70, 9, (3, 12)), rng.choice([0.02, 10], (3, 12))
    for y, n, found in zip(values, noise, krige(between, towards, values, noise), strict=True):
        mean = np.average(y, weights=1 / n)
        expected = mean + (y - mean) @ np.linalg.inv(between + np.diag(n)) @ towards
        np.testing.assert_allclose(found, expected)


def test_the_likelihood_matches_the_slow_twin(prepared):
    field, tile = Fitted.of(prepared).field, 2
    radio = np.arange(len(prepared.radios))
    rssi_dbm = np.random.default_rng(17).uniform(-85, -45, len(radio))
    rows = slice(*field.starts[tile : tile + 2])
    residual = np.tile(rssi_dbm[:, None] - field.faint_dbm, 32)
    residual[field.radio[rows]] = rssi_dbm[field.radio[rows], None] + field.loss[rows] / 2
    offset = np.zeros(32)
    for _ in range(2):
        weight = 5 / (4 * 4**2 + (residual - offset) ** 2)
        offset = (weight * residual).sum(axis=0) / (weight.sum(axis=0) + 1 / 8**2)
    expected = field.silence[tile] + field.odds[rows].sum(axis=0) / 16 - offset**2 / (2 * 8**2)
    expected -= len(radio) * field.crowding[tile]
    expected -= 2.5 * np.log1p((residual - offset) ** 2 / (4 * 4**2)).sum(axis=0)

    scratch = np.empty((len(radio), 32), np.float32), np.empty((2, 32), np.float32), np.empty(32)
    found = np.empty((2, 32), np.float32)
    score_tile(field, tile, radio, rssi_dbm, 8.0, scratch, *found)
    np.testing.assert_allclose(found, [expected, offset], atol=1e-3)


def test_a_heading_picks_the_field_that_faced_its_way():
    headings = np.arange(0, 360, 45.0)
    shadow_db = 6 * np.cos(np.radians(headings))
    rows = [(x, 0, {A: -40 - x + db, B: -80 + x - db}) for x in range(40) for db in shadow_db]
    survey = survey_of(*rows)
    survey.scans.heading_deg[:] = np.tile(headings, 40)
    scans = replace(scans_of(*[{A: -60, B: -60}] * 3), heading_deg=np.array([359, 180, np.nan]))
    assert RadioMap(survey).locate(scans).x == pytest.approx([25, 15, 20], abs=1.5)
