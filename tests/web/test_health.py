"""Each part of a real service is brought to a halt, and then let go."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import psutil
import pytest

from mobstream.datadir import DataDir
from tests.support.field import at, fix, lines, stay
from tests.support.processes import MOBSTREAM, cli, request, wait_until


@pytest.fixture
def data(tmp_path):
    return DataDir(tmp_path / "data")


@contextmanager
def locked(file):
    with closing(sqlite3.connect(file, timeout=60)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def suspended(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def status(data):
    command = [*MOBSTREAM, "status", "--json", "--data", data.path]
    done = subprocess.run(command, capture_output=True, text=True)
    [site] = json.loads(done.stdout)["sites"]
    return done.returncode, site


@pytest.mark.timeout(900)
def test_health_fails_for_each_part_and_recovers(service, mosquitto, data):
    running = service("http.stuck_after=1s", "analyses=[]", "embedding.provisional=0")

    def fails(part):
        def failing():
            reply = request(f"{running.url}/healthz")
            return reply.status == 503 and part in reply.json["failing"]

        wait_until(failing, f"the {part} to fail", 240)

    def recovers():
        wait_until(lambda: request(f"{running.url}/healthz").status == 200, "good health", 240)

    recovers()
    with locked(data.journal_file):
        mosquitto.publish([lines([stay("09:00", "a", "A", 600)])])
        fails("intake")
    recovers()
    with locked(data.progress_file):
        mosquitto.publish([lines([fix("09:10", "a", x=0, y=0)])])
        fails("dataflow")
    recovers()
    [worker] = psutil.Process(running.process.pid).children()
    with suspended(worker):
        fails("worker")
    recovers()
    mosquitto.stop()
    fails("broker")
    assert (
        'mobstream_healthy{part="broker",site="campus"} 0.0'
        in request(f"{running.url}/metrics").text
    )
    wait_until(lambda: request(f"{running.url}/healthz?skip=broker").status == 200, "the rest", 240)
    mosquitto.start()
    recovers()
    with data.rewriting():
        mosquitto.publish([lines([stay(at("09:00", 1), "a", "A", 600)])])
        fails("worker")


def test_status_tells_well_from_unwell_frozen_and_stopped(service, mosquitto, data):
    running = service("http.stuck_after=1s")
    mosquitto.publish([lines([stay("09:00", "a", "A", 600)]), b"nonsense"])
    wait_until(lambda: (found := status(data))[0] == 0 and found[1]["rejects"], "good health", 240)
    with suspended(running.process):
        wait_until(lambda: "process" in status(data)[1]["service"]["checks"], "it to seem frozen")
        said = cli("status", "--data", data.path, status=1).stdout
    for words in ("campus is UNWELL", "frozen", running.url, "1 from events"):
        assert words in said
    running.kill()
    assert "No service is running" in cli("status", "--data", data.path, status=3).stdout


def test_status_describes_a_replayed_directory_and_loads_nothing_heavy(site):
    command = [sys.executable, "-X", "importtime", "-m", "mobstream", "status", "--data"]
    done = subprocess.run([*command, site.data.path], capture_output=True, text=True)
    assert "Closed windows: 2, the latest from 2025-01-07 00:00" in done.stdout
    assert "numpy" not in done.stderr


def test_a_service_starts_without_loading_the_server():
    script = "import sys, mobstream.cli.run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "mobstream.web.listener" in loaded
    assert not {"uvicorn", "starlette", "prometheus_client", "pyarrow"} & set(loaded.split())
