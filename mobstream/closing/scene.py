"""What an analysis is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from mobstream.closing.conditions import Conditions
from mobstream.closing.observations import Observations
from mobstream.closing.placing import Placed
from mobstream.closing.reception import Spectrum
from mobstream.config import Settings
from mobstream.events import Array
from mobstream.presence.graph import Graph
from mobstream.results.state import State
from mobstream.results.store import StoredWindow
from mobstream.windows import Window


@dataclass(frozen=True)
class Sources:
    """A window's events and stays. They are large, and are let go before the graph is made."""

    seen: Observations
    placed: Placed
    conditions: Conditions
    spectra: list[Spectrum]
    previous: StoredWindow | None


@dataclass(frozen=True)
class Outcome:
    tables: dict[str, pa.Table]
    state: State
    """Handed to the same analysis at the next window."""
    summary: dict[str, object] = field(default_factory=dict)
    """Columns of the `windows` table."""


@dataclass(frozen=True)
class Scene:
    """A window as analyses see it. Its nodes are numbered in the order of `ids`."""

    window: Window
    settings: Settings
    ids: Array
    labels: pa.Array
    roles: Array
    graph: Graph
    previous: StoredWindow | None
    coverage: float = 1.0
    gathered: Any = None
    """What this analysis took from the `Sources`."""
    earlier: dict[str, Outcome] = field(default_factory=dict)
    """Of the analyses before this one. One that is off, or has failed, is missing."""


class Analysis(NamedTuple):
    analyse: Callable[[Scene, State], Outcome]
    gather: Callable[[Sources], Any] = lambda _sources: None
