"""How fast the dashboard and the API answer at size, and what open dashboards cost the intake.

python -m benchmarks.web make DIR       50,000 devices and 90 windows, of which two are real,
                                        and an open day up to 18:00
python -m benchmarks.web answers DIR
python -m benchmarks.web watching DIR
python -m benchmarks.web ingest DIR
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import quantiles

import psutil
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.measuring import MOBSTREAM, measure, simulate, with_site_files
from mobstream.datadir import DataDir
from mobstream.model.events import DAY_MS
from mobstream.model.tables import table_names
from mobstream.positioning.store import PositionStore
from mobstream.results import parquet
from mobstream.results.archive import Archive
from mobstream.results.tables import SCHEMAS, TIME, device_columns

CAMPUS = ("--devices", 50_000, "--seed", 11, "--events-per-device", 200)
WINDOWS, EVENING_S = 90, 1736359200
LINKED = ("stays", "edges", "embeddings", "routes")
DASHBOARDS, POLL_S = 10, 3
ROUNDS, MESSAGES, MESSAGE_BYTES = 32, 400, 50_000
SECRET = "for-the-benchmark"
DEVICE_TOKEN = secrets.token_hex(32)


def make(data):
    with tempfile.TemporaryDirectory() as folder:
        truth, file = Path(folder, "truth"), Path(folder, "events")
        days = ("--days", 3, "--clones", 2, "--truth", truth)
        command = list(map(str, [*MOBSTREAM, "simulate", *CAMPUS, *days]))
        with subprocess.Popen(command, stdout=subprocess.PIPE) as campus, file.open("wb") as out:
            while lines := campus.stdout.readlines(1 << 20):
                out.writelines(lines if json.loads(lines[0])["ts"] < EVENING_S else ())
        options = with_site_files(data, truth)
        measure(*MOBSTREAM, "replay", file, "--leave-open", "--data", data, *options)
    lengthen(data)


def lengthen(data):
    """Put copies of the last window before the first. The largest tables are only linked."""
    with closing(Archive(DataDir.open(data))) as archive:
        windows = archive.store.windows()
        model, manifest = windows[-1], windows[-1].manifest
        for days in range(len(windows), WINDOWS):
            start, back = model.start - days * DAY_MS, days * DAY_MS
            with archive.store.committing(start, 1) as folder:
                for name in table_names():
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
            if (file := archive.of(PositionStore).file(model.start // DAY_MS)).exists():
                rows = pa.concat_tables(_earlier(p, back) for p in parquet.read(file, "positions"))
                parquet.write(archive.of(PositionStore).file(start // DAY_MS), "positions", [rows])
                sql = "INSERT INTO position_days VALUES (?,?)"
                archive.progress.db.change(sql, (start // DAY_MS, manifest["arrived"]))


def _earlier(rows, back_ms):
    for number, field in enumerate(rows.schema):
        if field.type == TIME:
            moved = pc.subtract(rows[number].cast(pa.int64()), back_ms).cast(TIME)
            rows = rows.set_column(number, field, moved)
    return rows


@contextmanager
def started(*arguments):
    command = [*MOBSTREAM, *map(str, arguments), "--set=http.port=0"]
    environment = os.environ | {"MOBSTREAM_HTTP_DEVICE_TOKEN": DEVICE_TOKEN}
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            said = (re.search(r"dashboard is at (\S+)/", line) for line in process.stderr)
            yield process, next(filter(None, said))[1]
        finally:
            process.kill()


def processor_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def readers_of(process):
    reader = "mobstream.web.readers:ReaderProcess"
    return [child for child in process.children() if reader in child.cmdline()]


def fetch(url, body=None, token=DEVICE_TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        return response.read()


def pages(url):
    def first(table):
        return json.loads(fetch(f"{url}/api/{table}&limit=1"))["rows"][0]

    device = first("positions?since=2025-01-07T11:00&source=scan")
    ap, building = first("signals?window=latest")["ap"], device["building"]
    return device["device"], [
        *("/", "/?at=2025-01-07T11:00", "/map", f"/map?building={building}", "/windows"),
        *("/alerts", "/place", f"/place?name={ap}", f"/place?name={building}"),
        f"/device?device={device['device']}",
        *("/rooms", "/aps", "/aps?aps.sort=-roams&aps.page=50", "/place?level=room"),
        f"/alerts?id={first('alerts?about=device')['id']}",
        f"/device?device={device['device']}&at=2025-01-06T11:00",
        "/device?all.sort=device&all.find=p1",
        "/windows?at=2024-11-20",
        f"/place?name={building}&from=2024-10-10",
        "/rooms?from=2024-10-10",
    ]


def time_pages(data):
    """Seconds to each page's first answer and to its whole one, in a new server for each token."""
    found = {}
    for token in (DEVICE_TOKEN, None):
        with started("serve", "--data", data) as (_, url):
            for path in pages(url)[1]:
                if token or not path.startswith(("/device", "/alerts?id")):
                    began = time.perf_counter()
                    body, first = fetch(url + path, token=token), time.perf_counter() - began
                    while b'id="unread"' in body:
                        body = fetch(url + path, token=token)
                    found.setdefault(path, []).extend([first, time.perf_counter() - began])
    print("| Page | First answer | Whole | For aggregates | Whole |\n|---|---|---|---|---|")
    for path, seconds in found.items():
        print(f"| `{path}` |", " | ".join(f"{each:.2f}" for each in seconds), "|")


def answers(data):
    """Each is asked once, so that none comes from a cache."""
    time_pages(data)
    with started("serve", "--data", data) as (process, url):
        device, paths = pages(url)[0], ["/metrics", "/healthz"]
        for table in table_names():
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


def opened(url):
    """A page for each dashboard, so that they share no answer. Each has been loaded once."""
    paths = pages(url)[1][:DASHBOARDS]
    for path in paths:
        fetch(url + path)
    return paths


@contextmanager
def dashboards(url, paths):
    stop = threading.Event()

    def watch(path):
        fetch(url + path)
        while not stop.wait(POLL_S):
            fetch(url + path)

    with ThreadPoolExecutor(DASHBOARDS) as pool:
        watchers = [pool.submit(watch, path) for path in paths]
        try:
            yield
        finally:
            stop.set()
    for watcher in watchers:
        watcher.result()


def watching(data, seconds=40):
    """What dashboards alone take. The server's part is what competes for a service's GIL."""
    with started("serve", "--data", data) as (process, url), dashboards(url, opened(url)):
        groups = {"The server": [process], "Its readers": readers_of(process)}
        before = {name: processor_s(group) for name, group in groups.items()}
        time.sleep(seconds)
        for name, group in groups.items():
            print(f"{name}: {(processor_s(group) - before[name]) / seconds:.1%} of a core")


def ingest(data):
    """Events go to a webhook as fast as it takes them, in rounds with dashboards and without.

    The rounds are short and alternate, so that the hour of the day and other load weigh alike.
    """
    with tempfile.TemporaryDirectory() as folder:
        (secret := Path(folder, "secret")).write_text(SECRET)
        file = simulate(Path(folder, "events"), *CAMPUS, "--days", 1, "--start", "2025-01-09")
        shutil.copytree(data, copy := Path(folder, "data"), copy_function=_link_or_copy)
        settings = [f"--set=feeds.events.secret_file={secret}", "--set=embedding.provisional=0"]
        rates = {0: [], DASHBOARDS: []}
        with started("run", "--data", copy, *settings) as (_, url), file.open("rb") as lines:
            _round(url, lines)
            paths = opened(url)
            for count in (0, DASHBOARDS, DASHBOARDS, 0) * (ROUNDS // 4):
                with dashboards(url, paths[:count]):
                    rates[count].append(_round(url, lines))
    for count, found in rates.items():
        low, middle, high = quantiles(found)
        print(f"{count} dashboards: {middle:,.0f} events a second ({low:,.0f} to {high:,.0f})")


def _link_or_copy(source, target):
    return Path(target).hardlink_to(source) if "parquet" in source else shutil.copy(source, target)


def _round(url, lines):
    """Events a second, until the dataflow has read them all."""
    bodies = [b"".join(lines.readlines(MESSAGE_BYTES)) for _ in range(MESSAGES)]
    began = time.monotonic()
    for body in bodies:
        fetch(f"{url}/in/events", body, SECRET)
    while not re.search(rb"dataflow_lag_seconds.* 0.0\n", fetch(f"{url}/metrics")):
        time.sleep(0.1)
    return sum(body.count(b"\n") for body in bodies) / (time.monotonic() - began)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (make, answers, watching, ingest)}
    commands[sys.argv[1]](Path(sys.argv[2]))
