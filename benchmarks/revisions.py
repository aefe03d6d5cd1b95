"""From a late event to its published revisions, through Mosquitto, on an otherwise idle service.

python -m benchmarks.revisions [DEVICES...]

After twelve simulated days have closed, one stay is reported for the last, then one for the first.
"""

import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.measuring import simulate
from tests.support.field import at, lines, stay
from tests.support.processes import MOBSTREAM, Mosquitto, Service, Subscriber, cli, wait_until

DAYS = 12


def measure(folder, devices):
    data = folder / "data"
    cli("replay", simulate(folder / "events", "--devices", devices, "--days", DAYS), "--data", data)
    with ExitStack() as stack:
        broker = Mosquitto(folder / "broker")
        stack.callback(broker.stop)
        windows = Subscriber(broker.port, "mobstream/campus/out/site/windows")
        stack.enter_context(closing(windows))
        run = [*MOBSTREAM, "run", "--broker", broker.url, "--data", data]
        stack.callback(Service(run, folder / "log").wait_for("listening on").kill)

        def revised(day):
            before, began = len(windows.rows("windows")), time.monotonic()
            broker.publish([lines([stay(at("09:00", day), "late", "hall1-0f-01", 3600)])])
            wait_until(lambda: len(windows.rows("windows")) > before, "a revision", 900)
            first_s = time.monotonic() - began
            wait_until(lambda: len(windows.rows("windows")) == before + DAYS - day, "all", 900)
            return f"{first_s:.0f} s", f"{time.monotonic() - began:.0f} s"

        last, _ = revised(DAYS - 1)
        first, rest = revised(0)
    print(f"| {devices:,} | {last} | {first} | {rest} |", flush=True)


if __name__ == "__main__":
    print(f"| Devices | The last day | The first day | All {DAYS} days |\n|---|---|---|---|")
    for size in map(int, sys.argv[1:] or (500, 5000, 20_000)):
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name), size)
