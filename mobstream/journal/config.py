"""The settings, inventory and radio map in force at a point in the journal."""

import json
from dataclasses import dataclass, field
from functools import cache
from hashlib import pbkdf2_hmac
from typing import Any

from mobstream.journal.records import FOR_EVER, ControlKind, Journal, Record
from mobstream.model.calendar import Calendar
from mobstream.model.inventory import Inventory
from mobstream.model.periods import Periods
from mobstream.settings.declarations import Settings

MQTT, WEBHOOK, ALERTMANAGER = "mqtt", "webhook", "alertmanager"
"""The outlets of alerts. Each has its own queue, so that one that is down holds up no other."""
KINDS: tuple[ControlKind, ...] = ("settings", "inventory", "survey")


def hooks(settings: Settings) -> dict[str, str]:
    """The outlets of alerts other than MQTT, with their addresses."""
    urls = {WEBHOOK: settings.webhook, ALERTMANAGER: settings.alertmanager}
    urls |= {notify_outlet(url): url for url in settings.notify}
    return {outlet: url for outlet, url in urls.items() if url}


@cache
def notify_outlet(url: str) -> str:
    """Its name, which is public. An address may hold a password, so the hash is short and slow."""
    digest = pbkdf2_hmac("sha256", url.encode(errors="replace"), b"mobstream outlet", 50_000, 3)
    return f"notify-{url.partition(':')[0].lower()}-{digest.hex()}"


def settings_record(
    settings: Settings,
    key: bytes = b"",
    periods: Periods | None = None,
    *,
    publish: bool,
    live: bool = False,
) -> bytes:
    """`publish` is for a run with a broker, and `live` for one that anybody follows as it goes."""
    outlets = [MQTT] * publish + list(hooks(settings) if live or publish else ())
    run = {"publish": publish, "live": live or publish, "outlets": outlets}
    values = settings.concealed(key).for_journal() | run | {"reach_ms": settings.reach_ms}
    return json.dumps(values | {"periods": periods.rows if periods else ()}).encode()


def in_force(journal: Journal, seq: int, kinds: tuple[ControlKind, ...] = KINDS) -> list[Record]:
    """The latest record of each kind at the journal position `seq`."""
    return [record for kind in kinds if (record := journal.latest(kind, seq))]


@dataclass
class ConfigSnapshot:
    """The settings, inventory and survey as the journal has them at one position."""

    settings: Settings = Settings()  # noqa: RUF009
    """Devices are listed by their pseudonyms, even those that keep their names."""
    publish: bool = False
    live: bool = False
    outlets: tuple[str, ...] = ()
    inventory: Inventory = Inventory([])  # noqa: RUF009
    periods: Periods = Periods()  # noqa: RUF009
    survey: bytes = b""
    map_id: int = 0
    """Changes with the survey. It is 0 without one."""
    derived: dict[str, Any] = field(default_factory=dict)
    """What its users have made from it and keep here. Any change empties it."""

    @classmethod
    def at(
        cls, journal: Journal, seq: int, kinds: tuple[ControlKind, ...] = KINDS
    ) -> "ConfigSnapshot":
        """The records of these `kinds` that are in force at `seq`, including one at `seq`."""
        config = cls()
        for record in in_force(journal, seq, kinds):
            config.apply(record)
        return config

    @classmethod
    def latest(cls, journal: Journal) -> "ConfigSnapshot":
        """The settings that are in force now, without the inventory and the survey."""
        return cls.at(journal, FOR_EVER, ("settings",))

    def apply(self, record: Record) -> None:
        """Move on past a record. One of another kind changes nothing."""
        if record.kind in KINDS:
            self.derived = {}
        if record.kind == "settings":
            values = json.loads(record.body)
            self.publish, _ = values.pop("publish"), values.pop("reach_ms")
            self.live, self.outlets = values.pop("live"), tuple(values.pop("outlets"))
            self.periods = Periods(tuple(map(tuple, values.pop("periods", ()))))
            self.settings = Settings.from_json(values)
        elif record.kind == "inventory":
            self.inventory = Inventory.from_bytes(record.body)
        elif record.kind == "survey":
            self.survey, self.map_id = record.body, record.seq

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.settings.zone, self.settings.window_ms)
