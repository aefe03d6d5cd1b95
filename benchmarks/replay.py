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
INPUTS = ("association", "with GPS and scans", "with survey and inventory too")


def replayed(folder, file, surveyed, *options):
    shutil.rmtree(data := folder / "data", ignore_errors=True)
    extra = with_site_files(data, folder / "truth") if surveyed else []
    return measure(*MOBSTREAM, "replay", file, "--data", data, *extra, *options).seconds


def compare(folder, devices):
    for feed in INPUTS:
        surveyed = feed == INPUTS[-1]
        if not surveyed:
            options = ["--assoc-only"] if feed == INPUTS[0] else ["--truth", folder / "truth"]
            file = simulate(
                folder / "week", "--devices", devices, "--days", 7, "--seed", 11, *options
            )
            theirs = measure(*BASELINE, file)
        ours = [
            median(replayed(folder, file, surveyed, *options) for _ in range(REPEATS))
            for options in (["--set=analyses=[]"], [])
        ]
        cells = " | ".join(f"{seconds:.1f} s ({theirs.seconds / seconds:.1f}×)" for seconds in ours)
        events = int(theirs.output.split()[0])
        print(
            f"| {devices:,} | {feed} | {events:,} | {theirs.seconds:.1f} s | {cells} |", flush=True
        )


if __name__ == "__main__":
    print("| Devices | Input | Events | Baseline | `analyses=[]` | Everything on |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for devices in map(int, sys.argv[1:] or (50, 500, 5000)):
            compare(Path(folder), devices)
