"""Rows as messages: a topic, and JSON with a schema version and an id that repeats keep."""

import json
from typing import TypeAlias

import pyarrow as pa

from mobstream.config import Settings
from mobstream.results.alerts import Stored
from mobstream.results.export import alerts_table
from mobstream.results.text import json_objects
from mobstream.windows import Calendar

Message: TypeAlias = tuple[str, bytes]

SCHEMA_VERSION = 1


class Envelopes:
    def __init__(self, instance: str, settings: Settings) -> None:
        self._instance, self._site = instance, settings.site
        self._calendar = Calendar(settings.zone, settings.window_ms)

    def of(self, about: str, name: str, key: str, table: pa.Table, **extra: int) -> Message:
        head = {"schema": SCHEMA_VERSION, "id": f"{self._instance}/{name}/{key}"}
        head |= {"site": self._site, "table": name, **extra}
        rows = json_objects(table, self._calendar, ",")[:-1].to_pybytes()
        opening = json.dumps(head, separators=(",", ":"))[:-1].encode()
        return f"mobstream/{self._site}/out/{about}/{name}", b'%b,"rows":[%b]}' % (opening, rows)

    def alert(self, stored: Stored) -> Message:
        """A condition's end is a message of its own."""
        alert = stored.alert
        key = alert.id if alert.end in (None, alert.ts) else f"{alert.id}/ended"
        return self.of(alert.about, "alerts", key, alerts_table([stored], self._calendar))
