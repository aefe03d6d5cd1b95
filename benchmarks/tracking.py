"""How much tracking cuts the error on simulated walks, through `survey`, `replay` and `export`.

python -m benchmarks.tracking
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from tests.support.field import lines
from tests.support.processes import cli
from tests.support.walks import errors_m, walks


def positions(folder, tracking):
    options = ["--data", folder / tracking, f"--set=positioning.tracking={tracking}"]
    cli("survey", folder / "survey.jsonl", *options)
    cli("replay", folder / "scans", "--set=privacy.pseudonymise=false", *options)
    exported = cli("export", "positions", "--format=jsonl", *options).stdout
    return list(map(json.loads, exported.splitlines()))


if __name__ == "__main__":
    print("| A scan every | Noise | Alone | Tracked | Cut | Within `error_m` | Floors right |")
    print("|---|---|---|---|---|---|---|")
    for interval_s, fading_db in ((1, 0), (1, 3), (2, 0), (2, 3)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _, events, truth = walks(folder, 11, interval_s, scans=300, fading_db=fading_db)
            (folder / "scans").write_bytes(lines(events))
            alone, tracked = (positions(folder, tracking) for tracking in ("false", "true"))
        (before_m, floors_before), (after_m, floors) = (
            errors_m(alone, truth),
            errors_m(tracked, truth),
        )
        within = np.mean(after_m <= [row["error_m"] for row in tracked])
        print(
            f"| {interval_s} s | {np.hypot(2.5, fading_db):.1f} dB | {before_m.mean():.2f} m"
            f" | {after_m.mean():.2f} m | {1 - after_m.mean() / before_m.mean():.0%} | {within:.0%}"
            f" | {floors_before.mean():.1%}, {floors.mean():.1%} |"
        )
