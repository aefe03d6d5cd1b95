"""What an analysis of a window is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mobstream.contacts import strangers
from mobstream.contacts.analysis import DeviceTimelines
from mobstream.contacts.graph import Graph
from mobstream.contacts.observations import MeanSpectrum, Observations
from mobstream.journal.config import ConfigSnapshot
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, Array
from mobstream.model.state import State, without
from mobstream.results.store import StoredWindow
from mobstream.settings.declarations import Settings


@dataclass(frozen=True)
class WindowInputs:
    """A window's events and stays. They are large, and are let go before the graph is made."""

    seen: Observations
    placed: DeviceTimelines
    conditions: ConfigSnapshot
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
    earlier: dict[str, AnalysisResult] = field(default_factory=dict)
    """The results of the analyses before this one. One that is off, or has failed, is missing."""


class Analysis(NamedTuple):
    """One step in the processing of a closed window.

    `gather` runs first, and takes what the analysis needs from the inputs before they are freed.
    `analyse` then finds that in the context, and is given the state that it returned last time.
    """

    analyse: Callable[[WindowContext, State], AnalysisResult]
    gather: Callable[[WindowInputs], Any] = lambda _inputs: None


# Keeping devices that were seen once out of the analyses' state, when there are too many.

NAME = "strangers"
_EPOCH_DAY = 719_163  # The ordinal of 1970-01-01.


@dataclass(frozen=True)
class Surplus(AnalysisResult):
    """The strangers that there is no room for, as ids."""

    devices: Array = field(default_factory=lambda: np.empty(0, np.int64))
    gone: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Those of them that have been away for a whole day."""


def gather(inputs: WindowInputs) -> Array:
    """Mark the nodes that have an event which starts in the window."""
    observations = inputs.seen
    reporting = np.zeros(len(observations.roll), bool)
    for kind, rows in observations.events.items():
        starting = rows["ts"] >= observations.window.start
        reporting[observations.devices[kind][starting]] = True
        if kind == "contact":
            reporting[observations.roll.numbers(rows["peer"][starting])] = True
    return np.asarray(reporting[inputs.placed.present])


def analyse(context: WindowContext, state: State) -> Surplus:
    """Note who was seen, and find who is surplus. It makes no table."""
    calendar, end = Calendar(context.settings.zone, DAY_MS), context.window.end
    day, coming = (calendar.local(ts).toordinal() - _EPOCH_DAY for ts in (end - 1, end))
    first_day = state.get("first_day", np.array([day]))
    before = state.get("sightings", np.empty(0, strangers.SIGHTING))
    rows = strangers.sighted(before, context.ids, context.gathered, day)
    surplus = strangers.surplus_devices(rows, day, int(first_day[0]))
    rows["dropped"] = surplus & (rows["last"] < coming - 1)
    return Surplus(
        tables={},
        state={"sightings": strangers.remembered(rows, day), "first_day": first_day},
        devices=rows["device"][surplus],
        gone=rows["device"][rows["dropped"]],
    )


def surplus_of(context: WindowContext) -> Surplus:
    """The surplus strangers of this window. There are none if this analysis has failed."""
    found = context.earlier.get(NAME)
    return found if isinstance(found, Surplus) else Surplus({}, {})


def forgetting(
    analysis: Callable[[WindowContext, State], AnalysisResult],
) -> Callable[[WindowContext, State], AnalysisResult]:
    """The analysis, given a state without the surplus strangers that have gone."""

    def run(context: WindowContext, state: State) -> AnalysisResult:
        gone = surplus_of(context).gone
        return analysis(context, (without(state, gone) if len(gone) else None) or state)

    return run
