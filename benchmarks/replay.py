"""A whole `mobstream replay` beside the plain bytewax baseline, on the same files.

python -m benchmarks.replay [DEVICES...]
"""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measuring import MOBSTREAM, measure, simulate, with_site_files

BASELINE = [sys.executable, Path(__file__).with_name("baseline.py")]
REPEATS = 3


def compare(folder, devices, sensors):
    options = ["--truth", folder / "truth"] if sensors else ["--assoc-only"]
    file = simulate(
        folder / "week.jsonl", "--devices", devices, "--days", 7, "--seed", 11, *options
    )
    ours = []
    for _ in range(REPEATS):
        shutil.rmtree(data := folder / "data", ignore_errors=True)
        extra = with_site_files(data, folder / "truth") if sensors else []
        ours.append(measure(*MOBSTREAM, "replay", file, "--data", data, *extra).seconds)
    theirs = measure(*BASELINE, file)
    events = int(theirs.output.split()[0])
    feed = "with GPS, scans, inventory" if sensors else "association"
    print(
        f"| {devices:,} | {feed} | {events:,} | {theirs.seconds:.1f} s | {median(ours):.1f} s"
        f" | {theirs.seconds / median(ours):.1f}× |",
        flush=True,
    )


if __name__ == "__main__":
    print("| Devices | Events | Count | Baseline | mobstream | Ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for devices in map(int, sys.argv[1:] or (50, 500, 5000)):
            for sensors in (False, True):
                compare(Path(folder), devices, sensors)
