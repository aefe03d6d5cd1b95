"""How fast the dashboard and the API answer at size, and what open dashboards cost the intake.

python -m benchmarks.web make DIR       50,000 devices and 90 windows, of which two are real
python -m benchmarks.web answers DIR
python -m benchmarks.web ingest DIR
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.measuring import MOBSTREAM, measure, simulate, with_site_files
from mobstream.datadir import DataDir
from mobstream.events import DAY_MS
from mobstream.results import parquet
from mobstream.results.archive import Archive
from mobstream.results.tables import SCHEMAS, TABLES, TIME, device_columns

CAMPUS = ("--devices", 50_000, "--seed", 11, "--events-per-device", 200)
WINDOWS = 90
LINKED = ("stays", "edges", "embeddings", "routes")
DASHBOARDS, POLL_S = 10, 3
MESSAGES, MESSAGE_BYTES = 4000, 50_000
SECRET = "for-the-benchmark"


def make(data):
    with tempfile.TemporaryDirectory() as folder:
        truth = Path(folder, "truth")
        file = simulate(Path(folder, "events"), *CAMPUS, "--days", 2, "--truth", truth)
        measure(*MOBSTREAM, "replay", file, "--data", data, *with_site_files(data, truth))
    lengthen(data)


def lengthen(data):
    """Put copies of the last window before the first. The largest tables are only linked."""
    with closing(Archive(DataDir.open(data))) as archive:
        windows = archive.store.windows()
        model, manifest = windows[-1], windows[-1].manifest
        for days in range(len(windows), WINDOWS):
            start, back = model.start - days * DAY_MS, days * DAY_MS
            with archive.store.committing(start, 1) as folder:
                for name in TABLES:
                    if (file := model.folder / f"{name}.parquet").exists() and name in LINKED:
                        (folder / file.name).hardlink_to(file)
                    elif file.exists():
                        rows = (_earlier(part, back) for part in parquet.read(file, name))
                        parquet.write(
                            folder / file.name,
                            name,
                            [pa.concat_tables([*rows] or [SCHEMAS[name].empty_table()])],
                        )
                parquet.write_summary(folder, manifest | {"window": start, "end": start + DAY_MS})
            if (file := archive.positions.file(model.start // DAY_MS)).exists():
                rows = pa.concat_tables(_earlier(p, back) for p in parquet.read(file, "positions"))
                parquet.write(archive.positions.file(start // DAY_MS), "positions", [rows])
                sql = "INSERT INTO position_days VALUES (?,?)"
                archive.progress.db.change(sql, (start // DAY_MS, manifest["arrived"]))


def _earlier(rows, back_ms):
    for number, field in enumerate(rows.schema):
        if field.type == TIME:
            moved = pc.subtract(rows[number].cast(pa.int64()), back_ms).cast(TIME)
            rows = rows.set_column(number, field, moved)
    return rows


@contextmanager
def started(*arguments, **more):
    command = [*MOBSTREAM, *map(str, arguments), "--set=http.port=0"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, **more) as process:
        try:
            said = (re.search(r"dashboard is at (\S+)/", line) for line in process.stderr)
            yield process, next(filter(None, said))[1]
        finally:
            process.kill()


def processor_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def readers_of(process):
    return [child for child in process.children() if "mobstream.web.answering" in child.cmdline()]


def fetch(url, body=None, headers=()):
    with urllib.request.urlopen(urllib.request.Request(url, body, dict(headers))) as response:
        return response.read()


def pages(url):
    def first(table):
        return json.loads(fetch(f"{url}/api/{table}&limit=1"))["rows"][0]

    device = first("positions?window=latest&source=scan")
    ap, building = first("signals?window=latest")["ap"], device["building"]
    return device["device"], [
        *("/", "/?at=2025-01-07T11:00", "/map", f"/map?building={building}", "/windows"),
        *("/alerts", "/place", f"/place?name={ap}", f"/place?name={building}"),
        f"/device?device={device['device']}",
    ]


def answers(data):
    """Each is asked once, so that none comes from a cache."""
    with started("serve", "--data", data) as (process, url):
        device, paths = pages(url)
        paths += ["/device", "/windows?window=2024-11-20", "/metrics", "/healthz"]
        for table in TABLES:
            paths.append(f"/api/{table}?limit=10000")
            if table != "rejects":
                paths.append(f"/api/{table}?since=2025-01-07T15:00&format=csv")
            if device_columns(table):
                paths.append(f"/api/{table}?device={device}")
        paths += ["/api/stays?ap=nowhere", "/api/occupancy?level=site"]
        paths.append(f"/api/edges?cursor={1736208000000}.10.400000")
        print("| Request | Seconds | Processor seconds | Rows |\n|---|---|---|---|")
        for path in paths:
            before, began = processor_s([process, *readers_of(process)]), time.perf_counter()
            body = fetch(url + path)
            seconds = time.perf_counter() - began
            used = processor_s([process, *readers_of(process)]) - before
            rows = len(json.loads(body).get("rows", ())) if body.startswith(b"{") else ""
            print(f"| `{path}` | {seconds:.2f} | {used:.2f} | {rows} |", flush=True)


def watch(url, stop):
    while not stop.is_set():
        fetch(url)
        stop.wait(POLL_S)


def ingest(data):
    """The same events go to a webhook as fast as it takes them, with dashboards and without."""
    with tempfile.TemporaryDirectory() as folder:
        (secret := Path(folder, "secret")).write_text(SECRET)
        file = simulate(Path(folder, "events"), *CAMPUS, "--days", 1, "--start", "2025-01-08")
        with file.open("rb") as lines:
            bodies = [b"".join(lines.readlines(MESSAGE_BYTES)) for _ in range(MESSAGES)]
        print("| Dashboards | Events a second | Service, µs an event | Readers, µs an event |")
        print("|---|---|---|---|")
        for watching in (0, DASHBOARDS, DASHBOARDS, 0):
            shutil.copytree(data, copy := Path(folder, "data"), copy_function=_link_or_copy)
            settings = [f"--set=feeds.events.secret_file={secret}", "--set=embedding.provisional=0"]
            with started("run", "--data", copy, *settings) as (process, url):
                print(f"| {watching} | {_timed(process, url, bodies, watching)} |", flush=True)
            shutil.rmtree(copy)


def _link_or_copy(source, target):
    return Path(target).hardlink_to(source) if "parquet" in source else shutil.copy(source, target)


def _send(url, bodies):
    """It ends when the dataflow has read them all."""
    for body in bodies:
        fetch(f"{url}/in/events", body, {"Authorization": f"Bearer {SECRET}"})
    while not re.search(rb"dataflow_lag_seconds.* 0.0\n", fetch(f"{url}/metrics")):
        time.sleep(0.25)


def _timed(process, url, bodies, watching):
    """Each dashboard is on a page of its own, so that they share no answer."""
    first, rest, stop = bodies[:100], bodies[100:], threading.Event()
    _send(url, first)
    paths = pages(url)[1][:watching] if watching else []
    watchers = [threading.Thread(target=watch, args=(url + path, stop)) for path in paths]
    for path, watcher in zip(paths, watchers, strict=True):
        fetch(url + path)
        watcher.start()
    own, theirs, began = processor_s([process]), processor_s(readers_of(process)), time.monotonic()
    _send(url, rest)
    seconds, events = time.monotonic() - began, sum(body.count(b"\n") for body in rest)
    own, theirs = processor_s([process]) - own, processor_s(readers_of(process)) - theirs
    stop.set()
    for watcher in watchers:
        watcher.join()
    return f"{events / seconds:,.0f} | {1e6 * own / events:.2f} | {1e6 * theirs / events:.2f}"


if __name__ == "__main__":
    {"make": make, "answers": answers, "ingest": ingest}[sys.argv[1]](Path(sys.argv[2]))
