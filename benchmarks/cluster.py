"""A backlog of scans, located by one process on one core and by two on a core each.

python -m benchmarks.cluster

Needs Linux, Mosquitto, and UJIIndoorLoc under MOBSTREAM_DATA.
"""

import os
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np

from mobstream.journal.config import settings_record
from mobstream.journal.records import Commit, Journal
from mobstream.model.events import SCAN
from mobstream.positioning.queue import POSITION
from mobstream.positioning.survey_files import read_survey
from mobstream.results.progress import Progress
from mobstream.settings.declarations import Settings
from tests.support.processes import MOBSTREAM, Mosquitto, Service, cli, free_port, wait_until

DATA = Path(os.environ.get("MOBSTREAM_DATA", Path(__file__).parents[2] / "shared" / "data"))
UJI = DATA / "positioning" / "ujiindoorloc"
ROUNDS, NOON_MS = 400, 1736164800000


def fill(data):
    """Journal the test scans many times over, as from 20,000 devices. Returns their number."""
    cli("survey", UJI / "trainingData.csv.gz", "--data", data)
    scans, random = read_survey([UJI / "validationData.csv.gz"])[0].scans, np.random.default_rng(1)
    devices = random.integers(2**62, size=20_000)
    rows = np.zeros(len(scans.radio), SCAN)
    rows["radio"], rows["rssi_dbm"], rows["heading_deg"] = scans.radio, scans.rssi_dbm, np.nan
    with closing(Journal(data / "journal.db")) as journal:
        journal.note("settings", settings_record(Settings(), publish=False))
        for number in range(ROUNDS):
            senders = random.choice(devices, len(scans), replace=False)
            rows["ts"], rows["device"] = (
                NOON_MS + 1000 * number,
                senders.repeat(np.diff(scans.offsets)),
            )
            journal.commit(Commit({"scan": rows}))
    return ROUNDS * len(scans)


def scans_a_second(folder, broker, processes, total):
    shutil.rmtree(folder / "data", ignore_errors=True)
    shutil.copytree(folder / "filled", folder / "data")
    addresses = ",".join(f"127.0.0.1:{free_port()}" for _ in range(processes))
    run = [*MOBSTREAM, "run", "--broker", broker.url, f"--set=cluster.addresses={addresses}"]
    group = [
        Service(
            [
                "taskset",
                "-c",
                core,
                *run,
                f"--set=cluster.process={n}",
                "--data",
                folder / ("other" if n else "data"),
            ],
            folder / f"{n}.log",
        )
        for n, core in zip(range(processes), sorted(os.sched_getaffinity(0)), strict=False)
    ]
    with closing(Progress(folder / "data" / "progress.db")) as progress:

        def located():
            time.sleep(0.1)
            return (
                progress.db.value("SELECT sum(length(body)) FROM positions") or 0
            ) // POSITION.itemsize

        first = wait_until(lambda: (count := located()) > total // 10 and count, "a tenth")
        began = time.perf_counter()
        wait_until(lambda: located() >= total, "every position")
        rate = (total - first) / (time.perf_counter() - began)
    for member in group:
        member.kill()
    return rate


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        total, broker = fill(folder / "filled"), Mosquitto(folder / "broker")
        try:
            runs = [[scans_a_second(folder, broker, n, total) for n in (1, 2)] for _ in range(3)]
        finally:
            broker.stop()
    one, two = map(median, zip(*runs, strict=True))
    print(f"{total:,} scans: {one:,.0f} a second on one core, {two:,.0f} on two: {two / one:.2f}×")
