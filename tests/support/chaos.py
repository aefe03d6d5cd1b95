"""A simulated campus published to a service that is being disturbed, beside an undisturbed run."""

import json
import os
import random
import shutil
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

import psutil

from mobstream.simulate import Scenario, Simulation, write_inventory, write_survey
from tests.support.field import WINDOW_TABLES, join, lines
from tests.support.processes import (
    MOBSTREAM,
    Mosquitto,
    Service,
    Subscriber,
    cli,
    exported,
    wait_until,
)

TABLES = (*WINDOW_TABLES, "positions", "building_hours", "groups", "signals", "routes", "alerts")


class Wire:
    """A TCP relay on loopback, whose connections can be cut."""

    def __init__(self, target_port):
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port, self._target, self._open = self._server.getsockname()[1], target_port, []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._server.accept()[0]:
                try:
                    far = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    near.close()
                    continue
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        while self._open:
            with suppress(OSError), self._open.pop() as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.close()
        self.cut()


def tables(data):
    """Live occupancy follows the clock, so only that of closed windows is compared."""
    found = {table: exported(data, table) for table in TABLES}
    end = json.loads(found["windows"].splitlines()[-1])["end"]
    for table in ("occupancy", "flows"):
        rows = exported(data, table).splitlines()
        found[table] = "\n".join(row for row in rows if json.loads(row)["ts"] < end)
    return found


class CalmRun:
    """The messages and what they give undisturbed. Trials only read it, so they can share one."""

    def __init__(self, folder, devices=60, days=3, seed=1, window="6h"):
        self.seed, self.surveyed = seed, folder / "surveyed"
        simulation = Simulation(
            Scenario(devices, days, seed, gps_share=0.1, scan_share=0.1, messy=False)
        )
        write_inventory(simulation, folder / "aps.csv")
        write_survey(simulation, folder / "survey.jsonl")
        self.messages = [chunk for day in simulation.days() for chunk in day.json_lines(40)]
        last = json.loads(self.messages[-1].splitlines()[-1])["ts"]
        # The second takes the clock past the minute that ends the gap, as idle time may or may not.
        self.messages.append(lines(join(last + 5 * 86400 + s, "last", "A") for s in (0, 150)))
        settings = [f"inventory={folder / 'aps.csv'}", f"privacy.key_file={folder / 'key'}"]
        self.options = [f"--set={setting}" for setting in (*settings, f"window.length={window}")]
        (folder / "events").write_bytes(b"".join(self.messages))
        cli("survey", folder / "survey.jsonl", "--data", self.surveyed, *self.options)
        shutil.copytree(self.surveyed, folder / "calm")
        cli("replay", folder / "events", "--leave-open", "--data", folder / "calm")
        self.tables = tables(folder / "calm")


class Trial(ExitStack):
    def __init__(self, folder, calm):
        super().__init__()
        self.folder, self.chance = folder, random.Random(calm.seed)
        self.data = shutil.copytree(calm.surveyed, folder / "data")
        self.messages, self.options, self.expected = list(calm.messages), calm.options, calm.tables
        self.total, self.starts = len(self.messages) - 1, 0
        self.broker = Mosquitto(folder / "mosquitto")
        self.callback(self.broker.stop)
        self.wire = self.enter_context(closing(Wire(self.broker.port)))
        self.subscriber = self.enter_context(closing(Subscriber(self.broker.port)))

    def start(self, *more):
        self.starts += 1
        command = [
            *MOBSTREAM,
            "run",
            "--broker",
            f"mqtt://127.0.0.1:{self.wire.port}",
            *self.options,
        ]
        self.service = Service(
            [*command, "--data", self.data, *more], self.folder / f"{self.starts}.log"
        )
        self.callback(self.service.kill)
        return self.service

    def publish(self, share=1.0):
        count = (
            len(self.messages)
            if share == 1
            else min(int(self.total * share), len(self.messages) - 1)
        )
        self.broker.publish(self.messages[:count])
        del self.messages[:count]

    def workers(self):
        return psutil.Process(self.service.process.pid).children()

    def kill_repeatedly(self, times):
        """Each kill is aimed at a stage, and lands a random moment after it is seen to begin."""
        published = self.subscriber.received
        stages = {
            "start": lambda _: True,
            "ingest": lambda _: "listening on" in self.service.log,
            "close": lambda _: any((self.data / "windows").glob(".draft-*")),
            "publish": lambda before: any(
                "/out/" in message.topic for message in published[before:]
            ),
        }
        hits = dict.fromkeys(stages, 0)
        self.start().wait_for("listening on").kill()
        for number in range(times):
            stage, before = list(stages)[number % len(stages)], len(published)
            self.publish(0.9 / times)
            self.start()
            hit = self._reached(partial(stages[stage], before), insist=not hits[stage])
            time.sleep(self.chance.uniform(0, 0.8 if stage == "start" else 0.02))
            os.kill(self.service.process.pid, signal.SIGKILL)
            self.service.process.wait()
            hits[stage] += hit
        return hits

    def _reached(self, begun, insist):
        """The events so far may close no window. To insist is to publish more until they do."""
        for _ in range(20 if insist else 1):
            deadline = time.monotonic() + (4 if insist else 8)
            while time.monotonic() < deadline:
                if begun():
                    return True
                time.sleep(0.001)
            if insist and "listening on" in self.service.log:
                self.publish(0.04)
        return False

    def check(self, stop=None):
        """Publish the rest; then tables and messages must be those of the undisturbed run."""
        self.publish()
        published = ("windows", "nodes", "positions")
        expected = {t: set(map(_canonical, self.expected[t].splitlines())) for t in published}
        rows = self.subscriber.rows
        starts = {json.loads(row)["window"] for row in expected["windows"]}
        wait_until(lambda: {row["window"] for row in rows("windows")} == starts, "every window")
        wait_until(lambda: set(map(_canonical, rows("nodes"))) == expected["nodes"], "every node")
        positions = expected["positions"]
        wait_until(lambda: set(map(_canonical, rows("positions"))) == positions, "every position")
        (stop or self.service.stop)()
        for table, text in tables(self.data).items():
            same = text == self.expected[table]
            assert same, table
        # Dropping repeats by id leaves each row of a window once.
        assert len(self.subscriber.rows("windows")) == len(expected["windows"])
        assert len(self.subscriber.rows("nodes")) == len(expected["nodes"])
        self.repeated_positions = len(self.subscriber.rows("positions")) - len(
            expected["positions"]
        )
        bodies = [body for table in TABLES for body in self.subscriber.bodies(table)]
        return len(bodies) - len({body["id"] for body in bodies})


def _canonical(row):
    return json.dumps(json.loads(row) if isinstance(row, str) else row, sort_keys=True)
