"""People, roles and the usual on messy campuses that are fed as RADIUS, against the truth.

python -m benchmarks.campus [SEED...]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.campus import replay, simulate

SEEDS = (101, 102, 103)
"""None of these was looked at while the methods were made."""
ROLES = ("personal", "fixed", "passer-by")


def figures(folder):
    signed_in = replay(folder, "accounts", "analyses=[]")
    unknown = replay(folder, "none", "analyses=[]", "privacy.accounts=false")
    levels, marked = ("building", "room"), signed_in.incidents_marked()
    found = {
        "Error of `devices` as people: building, room": [
            signed_in.people_error(level, "devices") for level in levels
        ],
        "Error of `people`: building, room": [signed_in.people_error(each) for each in levels],
        "The same without accounts": [unknown.people_error(each) for each in levels],
        "Wrong roles: personal, fixed, passer-by": list(map(signed_in.wrong_roles().get, ROLES)),
        "Wrong roles without accounts": list(map(unknown.wrong_roles().get, ROLES)),
    }
    for week, errors in signed_in.usual_errors().items():
        found[f"Week {week}: error of `usual`, and of last week's count"] = errors
    found["Ordinary rows of buildings that are marked"] = [signed_in.marked_share()]
    cells = {name: ", ".join(f"{share:.1%}" for share in shares) for name, shares in found.items()}
    return cells | {"Crowds and evacuations that are marked": f"{sum(marked)} of {len(marked)}"}


if __name__ == "__main__":
    seeds, columns = list(map(int, sys.argv[1:])) or SEEDS, []
    with tempfile.TemporaryDirectory() as name:
        for seed in seeds:
            folder = simulate(Path(name, "campus"), "--people=800", "--days=42", f"--seed={seed}")
            columns.append(figures(folder))
            shutil.rmtree(folder)
    print("| | " + " | ".join(f"Seed {seed}" for seed in seeds) + " |")
    print("|---" * (len(seeds) + 1) + "|")
    for row in columns[0]:
        print(f"| {row} | " + " | ".join(column[row] for column in columns) + " |")
