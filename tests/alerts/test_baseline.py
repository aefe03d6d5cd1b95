from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from mobstream.alerts.baseline import SeasonalBaseline

MONDAY = datetime(2025, 1, 6, 10, tzinfo=UTC)


def taught(values, every_days=1, suspect=()):
    usual = SeasonalBaseline().reindex(np.array([7]))
    for number, value in enumerate(values):
        usual.learn(MONDAY + timedelta(number * every_days), np.array([value]), number in suspect)
    return usual


def test_like_days_stand_in_for_a_weekday_that_has_not_been_seen():
    values = [10.0, 30.0, 14.0, 22.0]
    friday = taught(values).at(MONDAY + timedelta(4))
    assert (*friday.mean, *friday.deviation) == pytest.approx((np.mean(values), np.std(values)))
    assert np.isnan(taught(values).at(MONDAY + timedelta(5)).mean[0])
    assert np.isnan(taught(values).at(MONDAY + timedelta(hours=1)).mean[0])


def test_a_weekday_of_its_own_is_learned():
    usual = taught([100.0 if day % 7 == 2 else 10.0 for day in range(35)])
    wednesday, thursday = (usual.at(MONDAY + timedelta(day)).mean[0] for day in (2, 3))
    assert (wednesday, thursday) == pytest.approx((100, 10), abs=2)


def test_an_anomaly_is_not_learned_until_it_is_the_routine():
    once = taught([10.0, 10.0, 500.0, 10.0], 7, suspect={2}).at(MONDAY)
    assert (once.mean[0], once.deviation[0]) == (10, 0)
    lasting = taught([10.0] * 2 + [500.0] * 20, 7, suspect=range(2, 22)).at(MONDAY)
    assert lasting.mean[0] > 450


def test_what_is_known_follows_the_ids():
    means = taught([10.0]).reindex(np.array([3, 7])).at(MONDAY).mean
    np.testing.assert_array_equal(means, [np.nan, 10])
