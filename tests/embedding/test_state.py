import numpy as np
import pytest

from mobstream.embedding import DIMENSIONS, Embedding
from mobstream.model.events import DAY_MS


def with_rows(state, rows, now_ms=0):
    vectors = np.outer(list(rows.values()), np.ones(DIMENSIONS))
    return state.advanced(np.array(list(rows), np.int64), vectors, now_ms)


def test_the_stored_format_is_three_plain_arrays(tmp_path):
    state = with_rows(Embedding.empty(), {2**63 - 1: 1, 4: 2})
    np.savez(tmp_path / "state.npz", **state.stored("vectors"))
    with np.load(tmp_path / "state.npz") as arrays:
        loaded = Embedding.restored(arrays, "vectors")
    np.testing.assert_equal(vars(loaded), vars(state))
    types = {name: array.dtype for name, array in vars(loaded).items()}
    assert types == {"devices": np.int64, "vectors": np.float32, "active_ms": np.int64}


def test_vectors_are_found_by_id_and_unknown_ids_give_nan():
    state = with_rows(Embedding.empty(), {9: 1, 4: 2})
    found = state.vectors_of(np.array([10, 9, 0, 4, 5]))
    np.testing.assert_equal(found[:, 0], [np.nan, 1, np.nan, 2, np.nan])


def test_a_new_vector_replaces_the_old_and_absent_devices_stay():
    state = with_rows(with_rows(Embedding.empty(), {9: 1, 4: 2}), {9: 3, 6: 4}, DAY_MS)
    assert state.devices.tolist() == [4, 6, 9]
    assert state.vectors[:, 0].tolist() == [2, 4, 3]
    assert state.active_ms.tolist() == [0, DAY_MS, DAY_MS]


@pytest.mark.parametrize(("days", "devices"), [(119, [4, 6]), (120, [6])])
def test_a_device_is_dropped_after_120_idle_days(days, devices):
    state = with_rows(with_rows(Embedding.empty(), {4: 1}), {6: 1}, days * DAY_MS)
    assert state.devices.tolist() == devices
