"""Signal clusters: planted faults, false findings and processor time.

python -m benchmarks.signals
"""

import time

import numpy as np
from sklearn.metrics import adjusted_rand_score

from mobstream.signals.diagnosis import diagnose, findings
from tests.signals import planted

SEEDS = range(101, 104)
CAMPUSES = {200: range(101, 121), 5000: range(101, 106)}
DROP_DB, DROP_HOURS, DROPS_A_DAY = 15, 4, 8


def timed(fleet):
    start = time.process_time()
    diagnosis = diagnose(fleet)
    findings(fleet, diagnosis, lambda first, stop: f"{first}–{stop}")
    return diagnosis, time.process_time() - start


def spectra():
    cases = {
        "40% faulty": {},
        "40% faulty, 3 dB of noise": {"noise_db": 3},
        "80% faulty": {"shares": (0.2,) * 5},
        "3% faulty": {"shares": (0.97, 0.01, 0.005, 0.005, 0.01)},
        "healthy": {"shares": (1,)},
    }
    for name, options in cases.items():
        for seed in SEEDS:
            fleet, classes = planted.modems(seed, **options)
            found, seconds = timed(fleet)
            pairs = zip(found.departures, classes, strict=True)
            right = sum(planted.names_the_fault(*pair, fleet.axis) for pair in pairs)
            k = found.choice
            print(
                f"{name}, seed {seed}: ARI {adjusted_rand_score(classes, found.clusters):.3f},"
                f" {right} of {len(classes)} named rightly,"
                f" K {k.elbow}/{k.stable}/{k.f_rule}, {seconds:.2f} s"
            )


def campus(devices, seeds):
    """Drops are planted where at least three of their hours have enough readings to be judged."""
    rng, judged, false, drops = np.random.default_rng(0), 0, 0, []
    for seed in seeds:
        for readings, mean_dbm in planted.campus_days(devices, seed):
            healthy = diagnose(planted.hourly(readings, mean_dbm))
            judged += np.count_nonzero(healthy.clusters >= 0)
            false += sum(map(bool, healthy.departures))
            firsts = {}
            for ap in rng.choice(len(readings), DROPS_A_DAY, replace=False):
                first = rng.integers(25 - DROP_HOURS)
                if (readings[ap, first : first + DROP_HOURS] >= 5).sum() >= 3:
                    mean_dbm[ap, first : first + DROP_HOURS] -= DROP_DB
                    firsts[ap] = first
            found = diagnose(planted.hourly(readings, mean_dbm)).departures
            drops += [
                any(t.db < 0 and t.first < first + DROP_HOURS and t.stop > first for t in found[ap])
                for ap, first in firsts.items()
            ]
    print(
        f"{devices:,} devices, {len(seeds)} weeks: {false} findings in {judged:,} healthy AP-days;"
        f" {sum(drops)} of {len(drops)} drops found"
    )


def speed():
    readings, mean_dbm = map(
        np.concatenate, zip(*(d for s in (1, 2) for d in planted.campus_days(5000, s)), strict=True)
    )
    for aps in (300, 3000):
        fleet = planted.hourly(readings[:aps], mean_dbm[:aps])
        print(f"{aps:,} APs: {1000 * np.median([timed(fleet)[1] for _ in range(7)]):.0f} ms")


if __name__ == "__main__":
    spectra()
    for devices, seeds in CAMPUSES.items():
        campus(devices, seeds)
    speed()
