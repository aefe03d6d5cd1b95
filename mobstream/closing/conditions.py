"""The settings, inventory and radio map in force at a point in the journal."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from mobstream.config import Settings
from mobstream.inventory import Inventory
from mobstream.journal import Control, Journal, Record

if TYPE_CHECKING:
    from mobstream.positioning import RadioMap

KINDS: tuple[Control, ...] = ("settings", "inventory", "survey")


def settings_record(settings: Settings, *, publish: bool) -> bytes:
    return json.dumps(settings.for_journal() | {"publish": publish}).encode()


def in_force(journal: Journal, seq: int) -> list[Record]:
    return [record for kind in KINDS if (record := journal.latest(kind, seq))]


@dataclass
class Conditions:
    settings: Settings = Settings()  # noqa: RUF009
    publish: bool = False
    inventory: Inventory = Inventory([])  # noqa: RUF009
    survey: bytes = b""

    @classmethod
    def at(cls, journal: Journal, seq: int) -> "Conditions":
        conditions = cls()
        for record in in_force(journal, seq):
            conditions.apply(record)
        return conditions

    def apply(self, record: Record) -> None:
        if record.kind == "settings":
            values = json.loads(record.body)
            self.publish = values.pop("publish")
            self.settings = Settings(**values | {"analyses": tuple(values["analyses"])})
        elif record.kind == "inventory":
            self.inventory = Inventory.from_bytes(record.body)
        elif record.kind == "survey":
            self.survey = record.body

    def radio_map(self) -> "RadioMap | None":
        settings = self.settings
        if not self.survey:
            return None
        return _radio_map(self.survey, settings.estimator, settings.k, settings.weighted)


@lru_cache(1)
def _radio_map(survey: bytes, estimator: str, k: int | None, weighted: bool) -> "RadioMap":
    from mobstream.positioning import RadioMap, Survey

    return RadioMap(Survey.from_bytes(survey), estimator, k, weighted)
