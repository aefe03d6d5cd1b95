"""Every command's time on a small, a large and a very large site, and an idle service's load.

python -m benchmarks.commands [DEVICES...]
"""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.measuring import MOBSTREAM, simulate
from tests.support.processes import Mosquitto, Service

DAYS = 2
LAST_DAY = "2025-01-07"


def seconds(*command):
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    if done.returncode and "status" not in command:
        sys.exit(f"{command} failed: {done.stderr.decode()}")
    return time.perf_counter() - began


def idle_load(folder, data):
    """The share of a core that the service and its worker use, with no event coming."""
    with ExitStack() as stack:
        broker = Mosquitto(folder / "broker")
        stack.callback(broker.stop)
        command = [*MOBSTREAM, "run", "--broker", broker.url, "--data", data]
        service = Service(command, folder / "log").wait_for("listening on")
        stack.callback(service.stop)
        time.sleep(10)
        family = [parent := psutil.Process(service.process.pid), *parent.children()]
        before = sum(sum(process.cpu_times()[:2]) for process in family)
        time.sleep(30)
        return (sum(sum(process.cpu_times()[:2]) for process in family) - before) / 30


def commands(folder, devices):
    truth, data = folder / "truth", folder / "data"
    campus = ["--devices", devices, "--days", DAYS, "--seed", 13]
    events = simulate(folder / "events", *campus, "--truth", truth)
    names = [row.split(",")[1] for row in (truth / "groups.csv").read_text().splitlines()[1:101]]
    device, members = names[4], f"--set=routing.members={','.join(names * (devices > 1000))}"
    inventory = f"--set=inventory={truth / 'inventory.csv'}"
    yield "`python -c pass`", min(seconds(sys.executable, "-c", "pass") for _ in range(5))
    for quick in (["--help"], ["status", "--data", folder]):
        yield f"`{quick[0]}`", min(seconds(*MOBSTREAM, *quick) for _ in range(5))
    for name, *rest in (
        ("simulate", "--tidy", *campus),
        ("check", events),
        ("survey", truth / "survey.jsonl"),
        ("replay", events, inventory, members),
        ("rebuild", "--set=contacts.min_duration=90s"),
        *((f"export {t}", "--window", LAST_DAY) for t in ("nodes", "stays", "edges", "positions")),
        *((f"export {t}", "--window", LAST_DAY) for t in ("occupancy", "routes", "alerts")),
        ("export all", "--device", device),
        ("report", "--out", folder / "report.html"),
        ("graph",),
        *((name, device) for name in ("neighbours", "alike", "pseudonym")),
        ("routes evaluate",),
        ("silence", "--device", device),
        ("backup", folder / "backup"),
        ("forget", device),
    ):
        yield f"`{name}`", seconds(*MOBSTREAM, *name.split(), *rest, "--data", data)


if __name__ == "__main__":
    sizes, rows = list(map(int, sys.argv[1:])) or [50, 5000, 50_000], defaultdict(list)
    for devices in sizes:
        with tempfile.TemporaryDirectory() as name:
            for command, took_s in commands(Path(name), devices):
                rows[command].append(f"{took_s:.{2 if took_s < 1 else 1}f} s")
                print(devices, command, rows[command][-1], file=sys.stderr)
            rows["Idle `run`, of a core"].append(
                f"{idle_load(Path(name), Path(name) / 'data'):.1%}"
            )
    print("| Command |", " | ".join(f"{devices:,} devices" for devices in sizes), "|")
    print("|---" * (len(sizes) + 1) + "|")
    for command, cells in rows.items():
        print(f"| {command} | {' | '.join(cells)} |")
