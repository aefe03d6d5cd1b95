"""The paper's results on the Mannheim survey, through the command line.

    MOBSTREAM_DATA=path/to/data python benchmarks/mannheim.py

Each setup is scored twice: by `survey --test --average`, and by replaying the 60 averaged online
points as scan events and exporting their positions. It fails if a figure is not the expected one.
"""

import csv
import gzip
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from math import dist
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

APS = (
    "00:0f:a3:39:dd:cd",
    "00:0f:a3:39:e1:c0",
    "00:14:bf:3b:c7:c6",
    "00:14:bf:b1:97:81",
    "00:14:bf:b1:97:8a",
    "00:14:bf:b1:97:8d",
    "00:14:bf:b1:97:90",
)


class Setup(NamedTuple):
    """Settings of `knn`, and the k and sum of squared errors that the paper's method gives."""

    without: str | None
    weighted: bool
    k: int
    squared_sum: str
    angles: int = 3
    k_given: bool = False

    def settings(self) -> list[str]:
        aps = [ap for ap in APS if not (self.without and ap.endswith(self.without))]
        values = {"estimator": "knn", "weighted": self.weighted, "angles": self.angles, "aps": aps}
        if self.k_given:
            values["k"] = self.k
        return [f"--set=positioning.{key}={json.dumps(value)}" for key, value in values.items()]


TABLE = (
    Setup("dd:cd", False, 8, "277.41"),
    Setup("dd:cd", True, 9, "266.91"),
    Setup("e1:c0", False, 7, "264.52"),
    Setup("e1:c0", True, 7, "252.08"),
    Setup(None, False, 8, "224.59"),
    Setup(None, True, 9, "205.06"),
    Setup("97:90", True, 6, "229.02", angles=1, k_given=True),
)


def traces(shared: Path) -> tuple[Path, Path]:
    folder = shared / "positioning" / "mannheim"
    return folder / "offline.final.trace.txt.gz", folder / "online.final.trace.txt.gz"


def mobstream(*arguments: object) -> str:
    command = [sys.executable, "-m", "mobstream", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def figures(report: str) -> tuple[int, str]:
    """The k and the test's sum of squared errors in what `survey` printed."""
    return int(re.findall(r"k=(\d+)", report)[0]), re.findall(r"errors: ([\d.]+)", report)[0]


def online_events(online: Path) -> list[dict[str, Any]]:
    """One scan event for each point, with its true x and y, read without mobstream's reader."""
    heard: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    headings = {}
    with gzip.open(online, "rt") as lines:
        for line in lines:
            if not line.startswith("#"):
                _, _, (_, pos), (_, degree), *cells = (c.split("=") for c in line.split(";"))
                headings[pos] = float(degree)
                for ap, value in cells:
                    if value.strip().endswith(",3"):
                        heard[pos][ap].append(float(value.split(",")[0]))
    return [
        {
            "type": "scan",
            "ts": f"2025-01-06T12:{number // 60:02}:{number % 60:02}Z",
            "device": f"point-{number}",
            "heading": headings[pos],
            "rssi": {ap: fmean(values) for ap, values in by_ap.items()},
            "truth": [float(value) for value in pos.split(",")[:2]],
        }
        for number, (pos, by_ap) in enumerate(heard.items())
    ]


def replayed(data: Path, events: list[dict[str, Any]], settings: Sequence[str]) -> str:
    """The sum of squared errors of the positions that `replay` gives with the map in `data`."""
    file = data.with_suffix(".jsonl")
    file.write_text("\n".join(json.dumps(event | {"truth": None}) for event in events))
    mobstream("replay", file, "--data", data, *settings)
    rows = csv.DictReader(io.StringIO(mobstream("export", "positions", "--data", data)))
    # Devices are exported as pseudonyms, so the times tell which row is whose.
    pairs = zip(sorted(rows, key=lambda row: row["ts"]), events, strict=True)
    misses = (dist((float(row["x"]), float(row["y"])), event["truth"]) for row, event in pairs)
    return f"{sum(miss**2 for miss in misses):.2f}"


def main() -> None:
    shared = Path(os.environ.get("MOBSTREAM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    offline, online = traces(shared)
    events = online_events(online)

    def run(settings: Sequence[str]) -> tuple[int, str, str]:
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder) / "data"
            test = ["--test", online, "--average"]
            report = mobstream("survey", offline, *test, "--data", data, *settings)
            return *figures(report), replayed(data, events, settings)

    print("| Estimator | APs | Weighted | Angles | k | `survey --test` | `replay` | Expected (k) |")
    print("|---|---|---|---|---|---|---|---|")
    differing = 0
    for setup in TABLE:
        k, tested, served = run(setup.settings())
        same = (k, tested) == (setup.k, setup.squared_sum)
        differing += not same or served != tested
        aps = f"without `…{setup.without}`" if setup.without else "all seven"
        print(
            f"| `knn` | {aps} | {'yes' if setup.weighted else 'no'} | {setup.angles} | {k}"
            f" | {tested} | {served} | {setup.squared_sum} ({setup.k}) |",
            flush=True,
        )
    _, tested, served = run([])
    print(f"| `auto` | every AP heard | | | | {tested} | {served} | |")
    if differing:
        sys.exit(f"{differing} of {len(TABLE)} setups differ from what is expected")


if __name__ == "__main__":
    main()
