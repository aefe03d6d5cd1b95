"""200 simulated days through Mosquitto, with retention shortened to match. Needs Mosquitto.

python -m benchmarks.soak
"""

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.measuring import resident_mb
from mobstream.simulate import Scenario, Simulation
from tests.support.processes import MOBSTREAM, Mosquitto, Service

DAY_S = 0.6
RETENTION = ("--set=retention.events=8s", "--set=retention.results=24s")
AGGREGATES = ("manifest", "windows", "building_hours")


def sizes_mb(data):
    aggregates = rest = 0
    for file in (Path(root, name) for root, _, names in os.walk(data) for name in names):
        try:
            size = file.stat().st_size / 2**20
        except FileNotFoundError:
            continue
        aggregates, rest = (
            (aggregates + size, rest) if file.stem in AGGREGATES else (aggregates, rest + size)
        )
    return aggregates, rest


if __name__ == "__main__":
    print("| Day | Memory | Aggregates on disk | The rest on disk |\n|---|---|---|---|")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = Mosquitto(folder / "broker")
        stack.callback(broker.stop)
        command = [*MOBSTREAM, "run", "--broker", broker.url, "--data", folder / "data", *RETENTION]
        service = Service(command, folder / "log").wait_for("listening on")
        stack.callback(service.stop)
        for number, day in enumerate(
            Simulation(Scenario(300, 200, seed=11, messy=False)).days(), 1
        ):
            began = time.monotonic()
            broker.publish(day.json_lines(500))
            time.sleep(max(began + DAY_S - time.monotonic(), 0))
            if number % 50 == 0:
                memory = resident_mb(psutil.Process(service.process.pid))
                aggregates, rest = sizes_mb(folder / "data")
                print(
                    f"| {number} | {memory:.0f} MiB | {aggregates:.1f} MiB | {rest:.0f} MiB |",
                    flush=True,
                )
