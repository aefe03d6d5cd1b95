import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from mobstream.groups import eigen, history
from mobstream.groups.grouping import NONE, Grouping, inherited
from mobstream.model.state import devices_of, without
from tests.groups.planted import Population, grouped, labels, sighting


def days_of(grouping, device):
    """A {place: share} for each day."""
    past = grouping.history
    rows = past.vectors(np.flatnonzero(past.devices == device)).toarray()
    return [{past.places[p].decode(): round(row[p], 2) for p in row.nonzero()[0]} for row in rows]


def as_bytes(grouping):
    return {name: (array.dtype, array.tobytes()) for name, array in grouping.stored().items()}


@pytest.mark.parametrize("seed", range(3))
def test_planted_groups_are_found_and_keep_their_ids_while_others_move(seed):
    population = Population(2500, 40, seed)
    grouping, _ = grouped(map(population.day, range(1, 11)))
    before = grouping.group_of(population.devices)
    assert adjusted_rand_score(population.group, labels(before)) >= 0.9
    same_mean = population.group < 2
    assert adjusted_rand_score(population.group[same_mean], labels(before[same_mean])) >= 0.9
    population.group[:250] = population.group[250:500]
    for day in range(11, 25):
        grouping, _ = grouped([population.day(day)], grouping)
        after = grouping.group_of(population.devices)
        assert np.mean(((after == before) & (after != NONE))[250:]) >= 0.95
        before = after


@pytest.mark.parametrize(
    ("cluster", "earlier", "expected"),
    [
        ([0, 0, 0, 1, 1], [3, 3, 3, 3, 3], [3, 3, 3, 9, 9]),
        ([0, 0, 0, 0, 0], [3, 3, 4, 4, 4], [4, 4, 4, 4, 4]),
        ([1, 1, 0, 0, 2], [3, 3, 4, 4, 4], [3, 3, 4, 4, NONE]),
        ([0, 0, 1, 1, 1], [NONE] * 5, [10, 10, 9, 9, 9]),
    ],
    ids=["split", "merger", "leaver", "new"],
)
def test_ids_follow_the_larger_part(cluster, earlier, expected):
    assert inherited(np.array(cluster), np.array(earlier), 9)[0].tolist() == expected


def test_an_id_is_never_used_again():
    first, second = {1: {"a": 1}, 2: {"a": 1}}, {3: {"b": 1}, 4: {"b": 1}}
    grouping, _ = grouped([sighting(1, first), sighting(100, {}), sighting(101, second)])
    assert grouping.group_of(np.arange(1, 5)).tolist() == [NONE, NONE, 2, 2]


def test_a_group_is_described_by_its_eigen_behaviour():
    hours = {1: {"a": 2, "b": 5, "c": 3}, 2: {"a": 2.5, "b": 5, "c": 2.5}}
    grouping, places = grouped([sighting(1, hours)])
    [vector] = eigen.eigen_behaviours(grouping.history.vectors(slice(None)).toarray()).vectors
    assert places[["devices", "rank", "place"]].tolist() == [(2, 1, 1), (2, 2, 2), (2, 3, 0)]
    assert places["weight"] == pytest.approx(vector[[1, 2, 0]] / vector.sum(), abs=1e-3)


def test_a_description_covers_every_mode():
    days = [sighting(day, {1: {"ab"[day % 2]: 1}, 2: {"ba"[day % 2]: 1}}) for day in range(1, 7)]
    assert grouped(days)[1]["weight"].tolist() == [0.5, 0.5]


def test_the_matrix_rolls_and_forgets_old_places():
    days = [sighting(day, {1: {f"place {day}": 1}}) for day in range(1, 66)]
    grouping, _ = grouped(days)
    assert days_of(grouping, 1) == [{f"place {day}": 1} for day in range(6, 66)]
    assert len(grouping.history.places) == history.DAYS


def test_a_day_keeps_its_longest_places():
    grouping, _ = grouped([sighting(1, {1: {f"{n:02}": n for n in range(1, 13)}})])
    assert days_of(grouping, 1) == [
        pytest.approx({f"{n:02}": n / 68 for n in range(5, 13)}, abs=0.01)
    ]


def test_short_windows_add_up_to_the_day_and_count_by_how_much_is_over():
    night, _ = grouped([sighting(1, {1: {"m": 6}, 2: {"z": 1}}, elapsed=0.25)])
    assert days_of(night, 1) == [{"m": 0.25}]
    rest = [sighting(1, {1: {"a": 2}}, elapsed=0.5), sighting(1, {1: {"m": 2}})]
    whole, _ = grouped([sighting(1, {1: {"a": 2, "m": 8}, 2: {"z": 1}})])
    assert as_bytes(grouped(rest, night)[0]) == as_bytes(whole)


def test_a_day_whose_last_window_never_came_counts_in_full():
    grouping, _ = grouped([sighting(1, {1: {"a": 6}}, 0.25), sighting(2, {1: {"b": 1}})])
    assert days_of(grouping, 1) == [{"a": 1}, {"b": 1}]


def test_a_regular_is_remembered_for_longer_than_a_passer_by():
    regular = [sighting(day, {1: {"a": 1}}) for day in (1, 2)]
    grouping, _ = grouped([*regular, sighting(3, {1: {"a": 1}, 2: {"b": 1}}), sighting(10, {})])
    assert grouping.history.devices.tolist() == [1, 2]
    grouping, _ = grouped([sighting(11, {})], grouping)
    assert (grouping.history.devices.tolist(), list(grouping.history.places)) == ([1], [b"a"])


def test_the_longest_absent_make_room(monkeypatch):
    monkeypatch.setattr(history, "_MOST_DEVICES", 2)
    grouping, _ = grouped(sighting(day, {day: {"a": 1}}) for day in (1, 2, 3))
    assert grouping.history.devices.tolist() == [2, 3]


def test_there_may_be_more_places_than_two_bytes_can_number():
    population = Population(30_000, 4, attendance=1)
    population.places = [f"{number:06}" for number in range(999_999)]
    past = history.AssociationHistory()
    for day in (1, 2, 3):
        past = history.advanced(past, seen := population.day(day))
    assert len(past.places) > 1 << 16
    kept = past.places[past.vectors(slice(0, 500))[2::3].indices]
    assert set(kept.astype(int)) <= set(seen.time_ms[:500].indices)


@pytest.mark.parametrize("gone", [[1], [1, 2], [1, 2, 3]])
def test_state_is_valid_without_some_devices(gone):
    hours = {1: {"a": 1, "own": 0.1}, 2: {"a": 1}, 3: {"a": 1}}
    grouping, _ = grouped([sighting(1, hours), sighting(2, hours, elapsed=0.5)])
    rest = without(grouping.stored(), gone)
    assert set(devices_of(rest)) == {1, 2, 3} - set(gone)
    grouping, _ = grouped([sighting(2, {4: {"a": 1}, 5: {"a": 1}})], Grouping.restored(rest))
    assert set(grouping.members["device"]) == {1, 2, 3, 4, 5} - set(gone)
    assert list(grouping.history.places) == [b"a"]


def test_the_same_input_gives_the_same_bytes_and_is_left_alone(monkeypatch):
    days = list(map(Population(2500, 30).day, range(1, 5)))
    before, _ = grouped(days[:-1])
    stored = as_bytes(before)
    one, places = grouped(days[-1:], before)
    monkeypatch.setattr("mobstream.kernels.THREADS", 1)
    other, again = grouped(days[-1:], Grouping.restored(before.stored()))
    assert (as_bytes(one), places.tobytes()) == (as_bytes(other), again.tobytes())
    assert as_bytes(before) == stored
