"""What an analysis of a window is given, and what it gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from mobstream.contacts.analysis import DeviceTimelines
from mobstream.contacts.graph import Graph
from mobstream.contacts.observations import MeanSpectrum, Observations
from mobstream.journal.config import ConfigSnapshot
from mobstream.model.calendar import Window
from mobstream.model.events import Array
from mobstream.model.state import State
from mobstream.results.store import StoredWindow
from mobstream.settings.declarations import Settings


@dataclass(frozen=True)
class WindowInputs:
    """A window's events and stays. They are large, and are let go before the graph is made."""

    observations: Observations
    timelines: DeviceTimelines
    config: ConfigSnapshot
    spectra: list[MeanSpectrum]
    previous: StoredWindow | None


@dataclass(frozen=True)
class AnalysisResult:
    """What an analysis makes of one window."""

    tables: dict[str, pa.Table]
    state: State
    """Handed to the same analysis at the next window."""
    summary: dict[str, object] = field(default_factory=dict)
    """Columns of the `windows` table."""
    large_tables: dict[str, Iterable[pa.Table]] = field(default_factory=dict)
    """Tables in parts that are made as they are written. No other analysis can read them."""


@dataclass(frozen=True)
class WindowContext:
    """A window as analyses see it. Its nodes are numbered in the order of `ids`."""

    window: Window
    settings: Settings
    ids: Array
    labels: pa.Array
    roles: Array
    graph: Graph
    previous: StoredWindow | None
    coverage: float = 1.0
    """The share of the window in which events were arriving, from 0 to 1."""
    gathered: Any = None
    """What this analysis took from the `WindowInputs`."""
    results: dict[str, AnalysisResult] = field(default_factory=dict)
    """The results of the analyses before this one that use the graph, unless off or failed."""


class Analysis(NamedTuple):
    """One step in the processing of a closed window.

    `gather` runs first, and takes what the analysis needs from the inputs before they are freed.
    `analyse` then finds that in the context, and is given the state that it returned last time.
    """

    name: str
    """The name under which its state is stored."""
    analyse: Callable[[WindowContext, State], AnalysisResult] | None = None
    """None if it needs no graph. `gather` then gives a function that makes the result, which is
    called once the events are freed."""
    gather: Callable[[WindowInputs], Any] = lambda _inputs: None
