"""How fast the dashboard and the API answer at size, and what open dashboards cost the intake.

python -m benchmarks.web make DIR       50,000 devices and 90 windows, of which two are real
python -m benchmarks.web answers DIR
python -m benchmarks.web ingest DIR     it adds to DIR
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
from statistics import median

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
    """A day's events go to a webhook as fast as it takes them, with dashboards and without."""
    with tempfile.TemporaryDirectory() as folder:
        (secret := Path(folder, "secret")).write_text(SECRET)
        file = simulate(Path(folder, "events"), *CAMPUS, "--days", 1, "--start", "2025-01-08")
        shutil.copytree(data, copy := Path(folder, "data"), copy_function=_link_or_copy)
        hook, hours = f"--set=feeds.events.secret_file={secret}", "--set=embedding.provisional=0"
        with (
            started("run", "--data", copy, hook, hours) as (process, url),
            file.open("rb") as lines,
        ):
            paths, rounds = pages(url)[1], {0: [], DASHBOARDS: []}
            for path in paths:
                fetch(url + path)
            _round(process, url, lines, [])
            while True:
                for watching in (0, DASHBOARDS, DASHBOARDS, 0):
                    if not (found := _round(process, url, lines, paths[:watching])):
                        return _compare(rounds)
                    rounds[watching].append(found)


def _link_or_copy(source, target):
    return Path(target).hardlink_to(source) if "parquet" in source else shutil.copy(source, target)


def _round(process, url, lines, paths, messages=1500):
    """Events a second; and processor time for each, in the service and in its readers."""
    if (
        len(bodies := [b"".join(lines.readlines(50_000)) for _ in range(messages)])
        and not bodies[-1]
    ):
        return None
    stop, events = threading.Event(), sum(body.count(b"\n") for body in bodies)
    watchers = [threading.Thread(target=watch, args=(url + path, stop)) for path in paths]
    own, theirs, began = processor_s([process]), processor_s(readers_of(process)), time.monotonic()
    for watcher in watchers:
        watcher.start()
    for body in bodies:
        fetch(f"{url}/in/events", body, {"Authorization": f"Bearer {SECRET}"})
    seconds = time.monotonic() - began
    own, theirs = processor_s([process]) - own, processor_s(readers_of(process)) - theirs
    stop.set()
    for watcher in watchers:
        watcher.join()
    return events / seconds, 1e6 * own / events, theirs / seconds


def _compare(rounds):
    print("| Dashboards | Rounds | Events a second | Service, µs an event | Readers, of a core |")
    print("|---|---|---|---|---|")
    for watching, found in rounds.items():
        rate, own, theirs = map(median, zip(*found, strict=True))
        print(f"| {watching} | {len(found)} | {rate:,.0f} | {own:.2f} | {theirs:.0%} |")


if __name__ == "__main__":
    {"make": make, "answers": answers, "ingest": ingest}[sys.argv[1]](Path(sys.argv[2]))
