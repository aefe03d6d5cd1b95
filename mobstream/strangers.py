"""The `strangers` analysis, which keeps surplus one-off devices out of the others' state."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from mobstream.analysis import Analysis, AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.strangers import SIGHTING, remembered, sighted, surplus_devices
from mobstream.model.calendar import EPOCH_DAY, Calendar
from mobstream.model.events import DAY_MS, Array
from mobstream.model.state import State, without

NAME = "strangers"


@dataclass(frozen=True)
class Surplus(AnalysisResult):
    """The strangers that there is no room for, as ids."""

    devices: Array = field(default_factory=lambda: np.empty(0, np.int64))
    gone: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Those of them that have been away for a whole day."""


def gather(inputs: WindowInputs) -> Array:
    """Mark the nodes that have an event which starts in the window."""
    observations = inputs.observations
    reporting = np.zeros(len(observations.device_index), bool)
    for kind, rows in observations.events.items():
        starting = rows["ts"] >= observations.window.start
        reporting[observations.devices[kind][starting]] = True
        if kind == "contact":
            reporting[observations.device_index.row_indices(rows["peer"][starting])] = True
    return np.asarray(reporting[inputs.timelines.present])


def analyse(context: WindowContext, state: State) -> Surplus:
    """Note who was seen, and find who is surplus. It makes no table."""
    calendar, end = Calendar(context.settings.zone, DAY_MS), context.window.end
    day, coming = (calendar.local(ts).toordinal() - EPOCH_DAY for ts in (end - 1, end))
    first_day = state.get("first_day", np.array([day]))
    before = state.get("sightings", np.empty(0, SIGHTING))
    rows = sighted(before, context.ids, context.gathered, day)
    surplus = surplus_devices(rows, day, int(first_day[0]))
    rows["dropped"] = surplus & (rows["last"] < coming - 1)
    return Surplus(
        tables={},
        state={"sightings": remembered(rows, day), "first_day": first_day},
        devices=rows["device"][surplus],
        gone=rows["device"][rows["dropped"]],
    )


def surplus_of(context: WindowContext) -> Surplus:
    """The surplus strangers of this window. There are none if this analysis has failed."""
    found = context.results.get(NAME)
    return found if isinstance(found, Surplus) else Surplus({}, {})


def forgetting(
    analysis: Callable[[WindowContext, State], AnalysisResult],
) -> Callable[[WindowContext, State], AnalysisResult]:
    """The analysis, given a state without the surplus strangers that have gone."""

    def run(context: WindowContext, state: State) -> AnalysisResult:
        gone = surplus_of(context).gone
        return analysis(context, (without(state, gone) if len(gone) else None) or state)

    return run


ANALYSIS = Analysis(NAME, analyse, gather)
