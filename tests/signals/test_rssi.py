import numpy as np
import pytest

from mobstream.signals.diagnosis import diagnose
from tests.signals.planted import campus_days, hourly

pytestmark = pytest.mark.filterwarnings("error")


def quiet(aps=40):
    rng = np.random.default_rng(0)
    return np.full((aps, 24), 30), rng.normal(-62, 5, (aps, 1)) + rng.normal(0, 1.5, (aps, 24))


def departing(readings, mean_dbm):
    found = diagnose(hourly(readings, mean_dbm)).departures
    return {ap: [(t.first, t.stop) for t in terms] for ap, terms in enumerate(found) if terms}


@pytest.mark.parametrize("devices", [200, 5000])
def test_the_simulated_campus_is_healthy_until_an_ap_drops(devices):
    for readings, mean_dbm in campus_days(devices, 1):
        assert departing(readings, mean_dbm) == {}
        ap = readings[:, 12:16].min(1).argmax()
        mean_dbm[ap, 12:16] -= 15
        assert departing(readings, mean_dbm) == {ap: [(12, 16)]}


@pytest.mark.parametrize(
    "spans", [[(9, 11)], [(0, 6)], [(12, 24)], [(8, 22)], [(0, 4), (21, 24)], [(3, 6), (14, 18)]]
)
def test_a_drop_is_named_by_its_hours(spans):
    readings, mean_dbm = quiet()
    for first, stop in spans:
        mean_dbm[7, first:stop] -= 15
    assert departing(readings, mean_dbm) == {7: spans}
    for term in diagnose(hourly(readings, mean_dbm)).departures[7]:
        assert term.db == pytest.approx(-15, abs=2.5)


def test_empty_and_thin_hours_raise_no_finding():
    readings, mean_dbm = quiet()
    readings[0, :8], mean_dbm[0, :8] = 0, np.nan
    readings[1, :8], mean_dbm[1, :8] = 4, -95
    readings[2, 3:] = 0
    assert departing(readings, mean_dbm) == {}
    assert diagnose(hourly(readings, mean_dbm)).clusters[:3].tolist() == [0, 0, -1]


def test_what_the_whole_fleet_does_is_no_finding():
    readings, mean_dbm = quiet()
    mean_dbm[:, 10:14] -= 15
    assert departing(readings, mean_dbm) == {}
