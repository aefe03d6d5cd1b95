from collections import defaultdict

import numpy as np
import pytest

from mobstream.model.events import SCAN, gather_scans


@pytest.mark.parametrize("count", [0, 1, 40, 300])
def test_readings_in_any_order_make_the_same_scans(count):
    rng, readings = np.random.default_rng(count), np.zeros(count, SCAN)
    for name in ("ts", "device", "radio", "rssi_dbm", "heading_deg"):
        readings[name] = rng.integers(-2, 2, count)
    heard = defaultdict(lambda: defaultdict(set))
    for ts, device, radio, rssi_dbm, *_ in sorted(readings.tolist()):
        heard[device, ts][radio].add(rssi_dbm)
    heads, scans = gather_scans(readings)
    assert heads[["device", "ts"]].tolist() == sorted(heard)
    for number, head in enumerate(heads.tolist()):
        own, expected = slice(*scans.offsets[number : number + 2]), heard[head[1], head[0]]
        assert head == min(row for row in readings.tolist() if row[:2] == head[:2])
        assert scans.radio[own].tolist() == list(expected)
        assert scans.rssi_dbm[own] == pytest.approx([np.mean([*v]) for v in expected.values()])
