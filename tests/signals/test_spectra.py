from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from mobstream.model.inventory import AccessPoint
from mobstream.signals.diagnosis import diagnose, findings, whereabouts
from mobstream.signals.fleet import SPECTRUM, Fleet, spectrum_fleets
from tests.signals.planted import modems, named, names_the_fault

MHZ = 2400 + 0.5 * np.arange(200)


def wifi(sources, mhz=MHZ, seed=0):
    rng = np.random.default_rng(seed)
    usual = -90 + 12 * np.exp(-(((mhz - 2437) / 9) ** 2))
    return usual + rng.uniform(-8, 8, (sources, 1)) + rng.normal(0, 0.7, (sources, len(mhz)))


def fleet_of(levels):
    return Fleet(SPECTRUM, named(len(levels)), MHZ, levels)


def words(fleet):
    return findings(fleet, diagnose(fleet)).sources


@pytest.mark.parametrize("shares", [(0.6, 0.12, 0.1, 0.1, 0.08), (0.2,) * 5, (1,)])
def test_planted_faults_are_clustered_and_named(shares):
    fleet, classes = modems(1, shares)
    found = diagnose(fleet)
    assert fleet.levels_db.shape == (421, 4458)
    assert adjusted_rand_score(classes, found.clusters) >= 0.95
    assert found.choice.elbow == found.choice.f_rule == len(shares)
    for terms, fault in zip(found.departures, classes, strict=True):
        assert names_the_fault(terms, fault, fleet.axis)


def test_a_given_k_is_plain_kmeans():
    fleet, classes = modems(2, sources=100, bins=800)
    assert adjusted_rand_score(classes, diagnose(fleet, 5).clusters) == 1
    assert set(diagnose(fleet, 14).clusters) == set(range(14))


def test_deep_fades_of_single_sweeps_raise_no_finding():
    fleet, _ = modems(3, (1,), sources=100, bins=2000, noise_db=0)
    fades = 10 * np.log10(np.random.default_rng(3).exponential(size=fleet.levels_db.shape))
    assert not any(words(replace(fleet, levels_db=fleet.levels_db + fades)))


@pytest.mark.parametrize("sources", [3, 300])
def test_one_faulty_source_is_named_with_its_band_and_size(sources):
    levels = wifi(sources)
    levels[1, 120:140] += 10
    found = diagnose(fleet_of(levels))
    assert np.flatnonzero(found.clusters).tolist() == [1]
    assert found.departures[1][0].db == pytest.approx(10, abs=0.7)
    assert words(fleet_of(levels))[1].endswith("above the rest at 2460–2469.5 MHz; only ap-0001")


def test_several_faults_of_one_source_are_all_named():
    levels = wifi(30)
    levels[4] += np.linspace(0, 8, 200)
    levels[4, :15] += 9
    levels[4, 150:153] -= 20
    terms = diagnose(fleet_of(levels)).departures[4]
    assert [(t.first, t.stop, t.tilt) for t in terms] == [(0, 15, 0), (150, 153, 0), (0, 200, 1)]
    assert [t.db for t in terms] == pytest.approx([9, -20, 8], abs=1)


def test_order_changes_no_bit():
    fleet, _ = modems(4, sources=80, bins=600)
    order = np.random.default_rng(0).permutation(80)
    a, b = diagnose(fleet), diagnose(replace(fleet, levels_db=fleet.levels_db[order]))
    assert a.clusters[order].tolist() == b.clusters.tolist()
    assert [a.departures[i] for i in order] == b.departures
    assert a.choice.wcss.tobytes() == b.choice.wcss.tobytes()
    assert a.centroids.tobytes() == b.centroids.tobytes()


@pytest.mark.filterwarnings("error")
def test_fewer_than_three_sources_give_no_finding():
    levels = wifi(2)
    levels[0, :20] += 30
    assert diagnose(fleet_of(levels[:0])) is None
    assert words(fleet_of(levels[:1])) == [None]
    assert words(fleet_of(levels)) == [None, None]


@pytest.mark.filterwarnings("error")
def test_a_flat_source_is_odd_only_among_shaped_ones():
    assert words(fleet_of(np.linspace(-90.1, -70.3, 5)[:, None] + np.zeros(200))) == [None] * 5
    levels = wifi(10)
    levels[0] = -95
    first, *rest = words(fleet_of(levels))
    assert first.startswith("flat at -95.0 dB") and not any(rest)


@pytest.mark.filterwarnings("error")
def test_grids_of_one_band_are_compared_and_other_bands_kept_apart():
    grids = [MHZ] * 6 + [2402.3 + np.arange(90.0)] * 2 + [5170 + np.arange(160.0)] * 3
    levels = [wifi(1, mhz, seed)[0] for seed, mhz in enumerate(grids)]
    levels[7][60:70] += 12
    low, high = spectrum_fleets(zip(named(11), grids, levels, strict=True))
    assert (len(low.sources), words(high)) == (8, [None] * 3)
    assert words(low)[:7] == [None] * 7
    assert "above the rest at 2462.3–2471.3 MHz" in words(low)[7]


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([{"building": "A", "floor": "2"}] * 2, "together in building A, floor 2"),
        ([{"building": "A", "floor": f} for f in "12"], "together in building A"),
        ([{"building": b} for b in "AAAB"], "3 of them together in building A"),
        ([{"x": 0, "y": 0}, {"x": 12, "y": 16}], "together within 20 m"),
        ([{"lat": 60, "lon": 9}, {"lat": 60, "lon": 9.01}], "scattered over 556 m"),
        ([{}, {}], "locations not known"),
    ],
)
def test_whereabouts(places, expected):
    members = [AccessPoint(str(number), **place) for number, place in enumerate(places)]
    assert whereabouts(members, [*members, AccessPoint("other", building="Z")]) == expected
