import numpy as np
import pytest

from mobstream.model.calendar import Window
from mobstream.model.events import ASSOC, HOUR_MS
from mobstream.signals.reception import reception_of


@pytest.mark.parametrize("seed", range(3))
def test_reception_is_that_of_a_plain_count(seed):
    rng, events = np.random.default_rng(seed), np.zeros(200, ASSOC)
    events["device"], ap = (
        np.sort(rng.integers(20, size=200)),
        rng.integers(5, size=200, dtype="i4"),
    )
    events["ts"] = rng.integers(4 * HOUR_MS, size=200)
    events["rssi_dbm"] = rng.choice([np.nan, -40, -55.5, -80], 200)
    found = reception_of(events, ap, 6, Window(HOUR_MS, 4 * HOUR_MS))
    for number in range(6):
        heard = events[(ap == number) & (events["ts"] >= HOUR_MS) & ~np.isnan(events["rssi_dbm"])]
        hours = [heard["rssi_dbm"][heard["ts"] // HOUR_MS == hour] for hour in (1, 2, 3)]
        means = [dbm.mean() if len(dbm) else np.nan for dbm in hours]
        assert found.devices[number] == len(set(heard["device"]))
        assert found.readings[number].tolist() == list(map(len, hours))
        assert found.mean_dbm[number] == pytest.approx(means, nan_ok=True)
