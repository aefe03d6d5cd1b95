"""A subscriber that prints what the service publishes. It sees only what any other would."""

import json
import threading
from collections import defaultdict
from datetime import datetime
from typing import Any

import paho.mqtt.client as mqtt

from mobstream.broker import Broker

Row = dict[str, Any]
_SHOWN = 3


class Viewer:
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
    scored = sorted((row for row in nodes if row[score] is not None), key=lambda row: -row[score])
    return "   ".join(f"{row['device'][:9]} {row[score]:.2f}" for row in scored[:_SHOWN])


def _place(row: Row) -> str:
    if row["source"] == "gps":
        where = f"GPS {row['lat']:.5f}, {row['lon']:.5f}"
    else:
        where = f"kNN {row['building']} floor {row['floor']}, x {row['x']:.0f}, y {row['y']:.0f}"
    return f"{row['device'][:9]} {row['ts'][11:16]} {where}, within {row['error_m']:.0f} m"
