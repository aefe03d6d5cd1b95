"""The parts of `mobstream demo`: an embedded broker, a campus that publishes, and a subscriber."""

import asyncio
import csv
import json
import logging
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import amqtt.broker
import paho.mqtt.client as mqtt

from mobstream.broker import Broker, Publisher
from mobstream.intake.live import LiveIntake
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import settle
from mobstream.journal.records import Journal
from mobstream.simulate import Simulation
from mobstream.simulate.campus import APS_A_FLOOR, BUILDING_SIDE_M
from mobstream.simulate.simulation import Day

_HOST = "127.0.0.1"

# Set by hand, so that the last day is worth watching.
PACE = 20  # Simulated seconds for each real one.
_LIVE_FROM_S = 10 * 3600 + 1800  # After midnight. Earlier events are sent at once.
_LIVE_BEAT_S = 1
_EVENTS_A_MESSAGE = 500
_CHECK_S = 0.05

# A floor plan for the simulated buildings, which are all alike.
_FOUR_ROOMS = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 72 72">
<rect width="72" height="72" fill="#8a94a3" opacity=".08"/>
<path d="M0 34h72v4H0z" fill="#8a94a3" opacity=".15"/>
<path fill="none" stroke="#8a94a3" stroke-width=".5" d="M.3 34V.3h71.4V34M.3 38v33.7h71.4V38
M36 0v34M36 38v34M0 34h27m4 0h10m4 0h27M0 38h27m4 0h10m4 0h27"/>
</svg>
"""

Row = dict[str, Any]
_SHOWN = 3  # Devices named for each score.


class _DrainingBroker(amqtt.broker.Broker):  # type: ignore[misc]
    """amqtt confirms a message before forwarding it, and stops forwarding when its sender leaves.

    The service leaves as soon as its last result is confirmed, which would then be lost.
    """

    async def _client_message_loop(self, client_session: Any, handler: Any) -> None:
        await super()._client_message_loop(client_session, handler)
        confirmed = client_session.delivered_message_queue
        while not confirmed.empty():
            message = confirmed.get_nowait()
            await self._broadcast_message(client_session, message.topic, message.data)


@contextmanager
def embedded_broker() -> Iterator[Broker]:
    """Run a real MQTT broker on a thread, on loopback. A crash loses its messages."""
    for name in ("amqtt", "transitions", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{_HOST}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }

    async def start() -> amqtt.broker.Broker:
        server = _DrainingBroker(config)
        await server.start()
        return server

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    server = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield Broker(_HOST, port, protocol="3.1.1")
    finally:
        asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


@dataclass
class DemoIntake:
    """Publishes the simulated campus to the broker, beside the service's own MQTT intake."""

    simulation: Simulation
    broker: Broker
    site: str
    intake: LiveIntake
    linger: bool
    """Whether the last day is played out to be watched, and the service then stays up."""
    endless = leave_open = True

    def run(self, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        """Publish each day and journal it. Returns when done; with `linger`, once `stop` is set."""
        done, mqtt = threading.Event(), self.intake.mqtt
        assert mqtt
        mqtt.client_id = "demo-service"
        with ThreadPoolExecutor(1) as pool:
            listening = pool.submit(self.intake.run, journal, ids, done)

            def stopped() -> bool:
                return stop.is_set() or listening.done()

            try:
                while not (mqtt.subscribed.wait(_CHECK_S) or stopped()):
                    pass
                with closing(Publisher(self.broker, "demo-campus")) as publisher:
                    publisher.connect(retry=False)
                    sent, topic = 0, f"mobstream/{self.site}/in/simulator"
                    for number, day in enumerate(self.simulation.days(), 1):
                        live = self.linger and number == self.simulation.scenario.days
                        whole = [day.json_lines(_EVENTS_A_MESSAGE)]
                        for payloads in _paced(day, stop) if live else whole:
                            messages = [(topic, lines) for lines in payloads]
                            sent += len(messages)
                            if not publisher.send(messages, stopped):
                                break
                            while mqtt.messages < sent and not stopped():
                                stop.wait(_CHECK_S)
                        if stopped():
                            break
                if not stopped():
                    settle(journal, until=day.end_s * 1000)
                while self.linger and not stopped():
                    stop.wait(_CHECK_S * 4)
            finally:
                done.set()
            listening.result()


def _paced(day: Day, stop: threading.Event) -> Iterator[Iterable[bytes]]:
    """The messages of each beat: at once until mid-morning, and from then on at `PACE`."""
    due, began = list[bytes](), 0.0

    def messages() -> Iterator[bytes]:
        for first in range(0, len(due), _EVENTS_A_MESSAGE):
            yield b"".join(due[first : first + _EVENTS_A_MESSAGE])

    for line in day.json_lines(1):
        after_s = (json.loads(line)["ts"] - day.start_s - _LIVE_FROM_S) / PACE
        while after_s > (time.monotonic() - began if began else 0):
            yield messages()
            due, began = [], began or time.monotonic()
            if stop.wait(_LIVE_BEAT_S):
                return
        due.append(line)
    yield messages()


def write_plans(simulation: Simulation, folder: Path) -> Path:
    """Returns the file for `http.floor_plans`."""
    campus, file = simulation.campus, folder / "floor-plans.csv"
    (folder / "floor.svg").write_text(_FOUR_ROOMS)
    with file.open("w", newline="") as out:
        rows = csv.writer(out)
        rows.writerow(["building", "floor", "image", "left", "bottom", "right", "top"])
        for building, floor, *_ in campus.aps[::APS_A_FLOOR].tolist():
            corner_m = campus.corner_m[building]
            edges = [*corner_m, *(corner_m + BUILDING_SIDE_M)]
            rows.writerow([campus.building_names[building], floor, "floor.svg", *edges])
    return file


class Viewer:
    """A subscriber that prints what the service publishes. It sees only what any other would."""

    def __init__(self, broker: Broker, site: str) -> None:
        self._nodes: dict[str, list[Row]] = defaultdict(list)
        self._positions: dict[str, dict[str, Row]] = defaultdict(dict)
        self._shown: set[str] = set()
        self._changed = threading.Condition()
        subscribed = threading.Event()
        self._client = broker.client("demo-viewer", v5=False)
        self._client.on_connect = lambda client, *_: client.subscribe(f"mobstream/{site}/out/#", 1)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = self._on_message
        self._client.connect(broker.host, broker.port)
        self._client.loop_start()
        subscribed.wait()

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def wait_for(self, windows: int, timeout_s: float) -> bool:
        """Whether that many windows have been shown."""
        with self._changed:
            return self._changed.wait_for(lambda: len(self._shown) >= windows, timeout_s)

    def _on_message(self, _client: mqtt.Client, _data: object, message: mqtt.MQTTMessage) -> None:
        body = json.loads(message.payload)
        for row in body["rows"]:
            if body["table"] == "positions" and row["ts"][11:13] <= "12":
                self._positions[row["ts"][:10]][row["source"]] = row
            elif body["table"] == "nodes":
                self._nodes[row["window"]].append(row)
            elif body["table"] == "windows" and row["window"] not in self._shown:
                print(self._describe(row), flush=True)
                with self._changed:
                    self._shown.add(row["window"])
                    self._changed.notify_all()

    def _describe(self, window: Row) -> str:
        nodes = self._nodes.pop(window["window"], [])
        positions = self._positions.pop(window["window"][:10], {})
        day = datetime.fromisoformat(window["window"])
        lines = [
            f"Window {day:%a %Y-%m-%d} closed: {window['events']:,} events,"
            f" {len(nodes):,} devices, {window['edges'] or 0:,} edges",
            f"  most mobile     {_top(nodes, 'mobility') or 'none yet: it takes two windows'}",
            f"  most important  {_top(nodes, 'importance') or 'none: nobody met'}",
        ]
        lines += [f"  position        {_place(positions[source])}" for source in sorted(positions)]
        return "\n".join(lines) + "\n"


def _top(nodes: list[Row], score: str) -> str:
    ranked = (row for row in nodes if row[score] is not None and row["role"] == "personal")
    scored = sorted(ranked, key=lambda row: -row[score])
    return "   ".join(f"{row['device'][:9]} {row[score]:.2f}" for row in scored[:_SHOWN])


def _place(row: Row) -> str:
    if row["source"] == "gps":
        where = f"GPS {row['lat']:.5f}, {row['lon']:.5f}"
    else:
        where = f"kNN {row['building']} floor {row['floor']}, x {row['x']:.0f}, y {row['y']:.0f}"
    return f"{row['device'][:9]} {row['ts'][11:16]} {where}, within {row['error_m']:.0f} m"
