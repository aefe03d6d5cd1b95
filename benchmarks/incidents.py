"""The planted incidents that raise alerts on messy campuses, and the alerts that have no cause.

python -m benchmarks.incidents [PEOPLE:SEED...]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.campus import replay, simulate

CAMPUSES = ("800:103", "800:106", "4000:105")
"""None of these was looked at while the detectors were made."""
DAYS = 42


def cells(results):
    found, false = results.incidents_found(), results.false_alerts()
    shares = ["{} of {}".format(*found[kind]) for kind in ("dead_ap", "clone", "crowd")]
    counts = (false.kind[false.severity == each].value_counts() for each in ("warning", "critical"))
    return shares + [", ".join(f"{n} `{k}`" for k, n in each.items()) or "0" for each in counts]


if __name__ == "__main__":
    print("| People | Seed | Dead APs | Clones | Crowds | False warnings | False criticals |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as name:
        for people, seed in (each.split(":") for each in sys.argv[1:] or CAMPUSES):
            options = (f"--people={people}", f"--days={DAYS}", f"--seed={seed}")
            folder = simulate(Path(name, "campus"), *options)
            row = cells(replay(folder, "data", "analyses=['alerts']"))
            print(f"| {int(people):,} | {seed} | {' | '.join(row)} |", flush=True)
            shutil.rmtree(folder)
