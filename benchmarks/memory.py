"""Peak memory of `mobstream replay`, service and worker together, on the largest days planned for.

python -m benchmarks.memory [--history DIR]

With `--history`, only the case with 60 days of history is measured. The history is built in DIR,
which takes up to half an hour and 30 GB, or is used as it is if DIR holds it already.
"""

import argparse
import datetime as dt
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.measuring import MOBSTREAM, measure, simulate, with_site_files
from mobstream.simulate import Scenario, Simulation, write_inventory, write_survey
from mobstream.simulate.feeds import LONGEST_KEEP_ALIVE_S

LARGE = ("--devices", 50_000, "--days", 2, "--seed", 11, "--events-per-device", 200)
NOON = 1736164800
HISTORY_DAYS, DAYS_A_REPLAY, MEMBERS, LINES_A_WRITE = 60, 4, 100, 50_000
# From this Friday, the two days after the history are a Tuesday and a Wednesday in term.
MESSY = Scenario(50_000, HISTORY_DAYS + 2, 11, dt.date(2025, 1, 3), events_per_device=200)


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


def site_options(folder):
    members = (folder / "members.txt").read_text()
    return [f"--set=inventory={folder / 'inventory.csv'}", f"--set=routing.members={members}"]


def build_history(folder):
    """Replay 60 days into `folder`/data, and write the two full days after them to last.jsonl.

    What a day leaves behind depends on its devices and stays, and not on how often they were
    reported. So the history has a keep-alive an hour, and no GPS fixes or scans.
    """
    folder.mkdir(parents=True, exist_ok=True)
    campus, data = Simulation(MESSY), folder / "data"
    if data.exists():
        sys.exit(f"{folder} holds an unfinished history; delete it")
    write_inventory(campus, folder / "inventory.csv")
    write_survey(campus, folder / "survey.jsonl")
    (folder / "members.txt").write_text(",".join(campus.device_names[:MEMBERS]))
    measure(*MOBSTREAM, "survey", folder / "survey.jsonl", "--data", data)
    command = [*MOBSTREAM, "replay", "-", "--data", data, *site_options(folder)]
    full_rate_s, campus.keep_alive_s = campus.keep_alive_s, LONGEST_KEEP_ALIVE_S
    days = campus.days()
    for _ in range(HISTORY_DAYS // DAYS_A_REPLAY):
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr) as replay:
            for day in islice(days, DAYS_A_REPLAY):
                repeats = (day.repeats[0], *(rows[:0] for rows in day.repeats[1:]))
                thin = replace(day, scans=day.scans[:0], fixes=day.fixes[:0], repeats=repeats)
                replay.stdin.writelines(thin.json_lines(LINES_A_WRITE))
        if replay.returncode:
            sys.exit("a replay of the history failed")
    campus.keep_alive_s = full_rate_s
    with (folder / "last.part").open("wb") as out:
        for day in days:
            out.writelines(day.json_lines(LINES_A_WRITE))
    (folder / "last.part").rename(folder / "last.jsonl")


def link_or_copy(source, target):
    """A window's files are never written again, so a copy of the directory can share them."""
    (os.link if Path(source).parent.parent.name == "windows" else shutil.copy2)(source, target)


def after_history(folder):
    if not (folder / "last.jsonl").exists():
        build_history(folder)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        data = shutil.copytree(folder / "data", Path(name, "data"), copy_function=link_or_copy)
        label = "50,000 messy, with GPS, scans and inventory, two days after 60"
        report(label, data, folder / "last.jsonl", *site_options(folder))


def without_history(folder):
    crowd = stadium(folder / "stadium.jsonl")
    report("20,000 devices at one AP", folder / "a", crowd)
    campus = simulate(folder / "campus.jsonl", *LARGE, "--assoc-only")
    report("50,000 devices, two days", folder / "b", campus)
    campus = simulate(folder / "campus.jsonl", *LARGE, "--truth", folder / "truth")
    extra = with_site_files(folder / "d", folder / "truth")
    report("50,000 with GPS, scans and inventory, two days", folder / "d", campus, *extra)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--history", type=Path, metavar="DIR")
    history = parser.parse_args().history
    print("| Input | Events a day | Edges | Time | Peak |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        if not history:
            without_history(Path(name))
        after_history((history or Path(name, "history")).resolve())
