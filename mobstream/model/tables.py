"""How a result table is declared. Each feature declares its own, in its `tables.py`.

Nothing here loads a library, so that any command can list the tables.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from importlib import import_module
from typing import Literal

FEATURES = (
    *("contacts", "embedding", "positioning", "groups"),
    *("signals", "occupancy", "routing", "alerts"),
)
"""The packages that declare tables, in the order in which users see those."""


class Column(Enum):
    """The type of a table's column."""

    TIME = auto()
    TEXT = auto()
    DEVICE = auto()
    """Text that may name a device. Erasure and the `device` filter look in these columns."""
    COUNT = auto()
    SCORE = auto()
    """A 32-bit float."""
    REAL = auto()
    """A 64-bit float."""
    FLAG = auto()
    VECTOR = auto()


TIME, TEXT, DEVICE, COUNT, SCORE, REAL, FLAG, VECTOR = Column
WHOLE_ROW = ("*",)


@dataclass(frozen=True)
class TableSpec:
    """All that storage, export, the API, publishing, retention and erasure know of a table."""

    name: str
    columns: Mapping[str, Column]
    audience: Literal["device", "site", "by row", "internal"] = "device"
    """Who may read it: holders of the device token, also aggregate readers, whom each row's `about`
    says, or no user."""
    published: Literal["with its window", "by device", "live"] | None = None
    """Whether it goes out on MQTT. `by device` gives each device's rows a topic of their own."""
    outlives_retention: bool = False
    small_counts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Columns that count devices. Under `privacy.min_count` each is withheld from aggregate
    readers, together with the columns listed for it, or with the `WHOLE_ROW`."""
    store: str | None = None
    """A `FeatureStore`, as `module:Class`, if the windows' folders are not all there is to it."""

    @property
    def device_columns(self) -> list[str]:
        return [name for name, kind in self.columns.items() if kind is DEVICE]


WINDOWS = TableSpec(
    "windows",
    {
        "window": TIME,
        "end": TIME,
        **dict.fromkeys(("events", "nodes", "edges", "capped"), COUNT),
        "coverage": REAL,
        "method": TEXT,
        "revision": COUNT,
        "failed": TEXT,
        "forward_slack": REAL,
        "new_share": REAL,
        "unknown_aps": TEXT,
        "refused": COUNT,
        "note": TEXT,
        "adaptive_slack": REAL,
    },
    audience="site",
    published="live",
    outlives_retention=True,
    small_counts={"nodes": ("edges", "new_share"), "capped": (), "refused": ()},
)
_EVENTS = TableSpec(
    "events",
    {
        "type": TEXT,
        "ts": TIME,
        "device": DEVICE,
        "peer": DEVICE,
        "ap": TEXT,
        "event": TEXT,
        **dict.fromkeys(("rssi", "heading"), SCORE),
        **dict.fromkeys(("duration_s", "lat", "lon", "x", "y", "accuracy_m"), REAL),
    },
    store="results.export:JournalTables",
)
_REJECTS = TableSpec(
    "rejects",
    {"feed": TEXT, "reason": TEXT, "count": COUNT},
    audience="site",
    store="results.export:JournalTables",
)


@cache
def table_specs() -> dict[str, TableSpec]:
    """Every table, by name."""
    declared = (vars(import_module(f"mobstream.{feature}.tables")) for feature in FEATURES)
    specs = [each for names in declared for each in names.values() if isinstance(each, TableSpec)]
    return {spec.name: spec for spec in (WINDOWS, *specs, _EVENTS, _REJECTS)}


def table_names() -> tuple[str, ...]:
    """Those that users can ask for."""
    return tuple(name for name, spec in table_specs().items() if spec.audience != "internal")
