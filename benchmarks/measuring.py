"""Timing whole commands, and watching the memory of all their processes."""

import contextlib
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil

MOBSTREAM = [sys.executable, "-m", "mobstream"]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    """The most that the command and its children held at one time, sampled every 20 ms."""
    output: str


def resident_mb(process):
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total / 2**20


def measure(*command, watch_memory=False):
    began, peak_mb = time.perf_counter(), 0.0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    while watch_memory and process.poll() is None:
        peak_mb = max(peak_mb, resident_mb(process))
        time.sleep(0.02)
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{command} failed")
    return Run(time.perf_counter() - began, peak_mb, output)


def simulate(path, *options):
    with path.open("wb") as out:
        command = [*MOBSTREAM, "simulate", "--tidy", *map(str, options)]
        subprocess.run(command, stdout=out, stderr=subprocess.DEVNULL, check=True)
    return path


def with_site_files(data, truth):
    """Install a simulation's survey, and return the options that add its inventory."""
    measure(*MOBSTREAM, "survey", truth / "survey.jsonl", "--data", data)
    return ["--set", f"inventory={truth / 'inventory.csv'}"]
