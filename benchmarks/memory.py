"""Peak memory of `mobstream replay`, service and worker together, on the largest days planned for.

python -m benchmarks.memory
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import MOBSTREAM, measure, simulate, with_site_files

LARGE = ("--devices", 50_000, "--days", 2, "--seed", 11, "--events-per-device", 200)
NOON = 1736164800


def stadium(path, devices=20_000):
    """Everyone arrives within an hour, and stays for two to three."""
    random = np.random.default_rng(11)
    with path.open("w") as out:
        for device in range(devices):
            arrives = NOON + int(random.integers(3600))
            leaves = arrives + int(random.integers(7200, 10800))
            for ts in [*range(arrives, leaves, 600), leaves]:
                action = {arrives: "join", leaves: "leave"}.get(ts, "seen")
                event = {"type": "assoc", "ts": ts, "device": f"fan{device}", "ap": "stadium"}
                print(json.dumps(event | {"event": action}), file=out)
    return path


def report(name, data, *arguments):
    run = measure(*MOBSTREAM, "replay", *arguments, "--data", data, watch_memory=True)
    last = json.loads(max((data / "windows").glob("*/manifest.json")).read_text())
    counts = " | ".join(f"{last[column]:,}" for column in ("events", "edges"))
    print(f"| {name} | {counts} | {run.seconds:.0f} s | {run.peak_mb:,.0f} MiB |", flush=True)


if __name__ == "__main__":
    print("| Input | Events a day | Edges | Time | Peak |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        crowd = stadium(folder / "stadium.jsonl")
        report("20,000 devices at one AP", folder / "a", crowd)
        campus = simulate(folder / "campus.jsonl", *LARGE, "--assoc-only")
        report("50,000 devices, two days", folder / "b", campus)
        campus = simulate(folder / "campus.jsonl", *LARGE, "--truth", folder / "truth")
        extra = with_site_files(folder / "d", folder / "truth")
        report("50,000 with GPS, scans and inventory, two days", folder / "d", campus, *extra)
