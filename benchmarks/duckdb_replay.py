"""A whole `mobstream replay` beside DuckDB, on the same association events, taking turns.

python -m benchmarks.duckdb_replay [DEVICES:DAYS...]
"""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measuring import MOBSTREAM, measure, simulate

SIZES = ("500:7", "5000:7", "5000:28", "50000:2")
REPEATS = 3


def compare(folder, devices, days):
    campus = ("--devices", devices, "--days", days, "--seed", 12, "--events-per-device", 85)
    file, data = simulate(folder / "events", *campus, "--assoc-only"), folder / "data"
    replay = (*MOBSTREAM, "replay", file, "--data", data)
    peer = (sys.executable, "-m", "benchmarks.duckdb_peer", file, folder)
    times = {command: [] for command in (peer, (*replay, "--set=analyses=[]"), replay)}
    for _ in range(REPEATS):
        for command, seconds in times.items():
            shutil.rmtree(data, ignore_errors=True)
            seconds.append(measure(*command).seconds)
    theirs, *ours = map(median, times.values())
    cells = " | ".join(f"{seconds:.1f} s ({theirs / seconds:.1f}×)" for seconds in ours)
    print(f"| {devices:,} | {days} | {theirs:.1f} s | {cells} |", flush=True)


if __name__ == "__main__":
    print("| Devices | Days | DuckDB | `analyses=[]` | Everything on |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for size in sys.argv[1:] or SIZES:
            compare(Path(folder), *map(int, size.split(":")))
