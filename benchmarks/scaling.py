"""How `replay`'s time grows with devices and with events, and what the alerts add to it.

python -m benchmarks.scaling
"""

import json
import shutil
import tempfile
from pathlib import Path

from benchmarks.measuring import MOBSTREAM, measure, simulate

LOADS = ((500, 100), (5000, 100), (5000, 1000), (50_000, 100))
"""Devices, and events a device and day."""
DAYS, REPEATS = 3, 2


def replayed(file, data, *options):
    shutil.rmtree(data, ignore_errors=True)
    return measure(*MOBSTREAM, "replay", file, "--data", data, *options).seconds


if __name__ == "__main__":
    print("| Devices | Events | Edges | Everything on | Without alerts | Alerts add |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        file, data = Path(name) / "events", Path(name) / "data"
        for devices, rate in LOADS:
            simulate(file, f"--devices={devices}", f"--days={DAYS}", f"--events-per-device={rate}")
            whole, without = (
                min(replayed(file, data, *options) for _ in range(REPEATS))
                for options in ([], ["--set=analyses=groups,signals,routing"])
            )
            windows = [json.loads(f.read_text()) for f in data.glob("windows/*/manifest.json")]
            events, edges = (
                sum(window[count] for window in windows) for count in ("events", "edges")
            )
            print(
                f"| {devices:,} | {events:,} | {edges:,} | {whole:.1f} s | {without:.1f} s"
                f" | {whole / without - 1:.0%} |",
                flush=True,
            )
