"""The `groups` analysis, from a window's visits to its tables."""

import numpy as np

from mobstream.analysis import Analysis, AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.analysis import Visits, visits_of
from mobstream.contacts.roles import PERSONAL
from mobstream.groups.grouping import NONE, Grouping, update
from mobstream.groups.history import WindowVisits
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, Array
from mobstream.model.state import State, without
from mobstream.results.tables import table, text
from mobstream.strangers import surplus_of


def gather(inputs: WindowInputs) -> Visits:
    """Each node's time at each place, taken while the window's timelines are at hand."""
    return visits_of(inputs.timelines, inputs.observations.aps)


def analyse(context: WindowContext, state: State) -> AnalysisResult:
    """`groups` lists the window's nodes. `group_places` also counts the members that are away.

    Equipment and passers-by are in no group, and lose any history from before they were known.
    """
    personal = context.roles == PERSONAL
    dropped = np.append(context.ids[~personal], surplus_of(context).gone)
    # Each copy of the history is large, so none has a name here that would keep it alive.
    grouping, places = update(
        Grouping.restored(without(state, dropped) or state), _window_visits(context, personal)
    )
    group = grouping.group_of(context.ids)
    # Only names in use go into the file: another could be the home of a device in no group.
    used, place = np.unique(places["place"], return_inverse=True)
    tables = {
        "groups": table(
            "groups",
            window=context.window.start,
            device=text(np.arange(len(context.ids)), context.labels),
            group=np.where(group == NONE, np.nan, group),
        ),
        "group_places": table(
            "group_places",
            window=context.window.start,
            place=text(place, [name.decode() for name in grouping.history.places[used]]),
            **{name: places[name] for name in ("group", "devices", "rank", "weight")},
        ),
    }
    return AnalysisResult(tables, grouping.stored())


def _window_visits(context: WindowContext, counted: Array) -> WindowVisits:
    visits: Visits = context.gathered
    calendar = Calendar(context.settings.zone, DAY_MS)
    start, end = calendar.window_at(context.window.start)
    elapsed = (context.window.end - start) / (end - start)
    day = calendar.local(start).toordinal()
    return WindowVisits(context.ids[counted], visits.places, visits.time_ms[counted], day, elapsed)


ANALYSIS = Analysis("groups", analyse, gather)
