"""The `groups` analysis, from a window's scene to its tables."""

import numpy as np

from mobstream.analysis import AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.analysis import Visits, visits_of
from mobstream.groups.grouping import NONE, Grouping, update
from mobstream.groups.history import WindowVisits
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS
from mobstream.model.state import State
from mobstream.results.tables import table, text


def gather(sources: WindowInputs) -> Visits:
    return visits_of(sources.placed, sources.seen.aps)


def analyse(scene: WindowContext, state: State) -> AnalysisResult:
    """`groups` lists the window's nodes. `group_places` also counts the members that are away."""
    grouping, places = update(Grouping.restored(state), _sighting(scene))
    group = grouping.group_of(scene.ids)
    # Only names in use go into the file: another could be the home of a device in no group.
    used, place = np.unique(places["place"], return_inverse=True)
    tables = {
        "groups": table(
            "groups",
            window=scene.window.start,
            device=text(np.arange(len(scene.ids)), scene.labels),
            group=np.where(group == NONE, np.nan, group),
        ),
        "group_places": table(
            "group_places",
            window=scene.window.start,
            place=text(place, [name.decode() for name in grouping.history.places[used]]),
            **{name: places[name] for name in ("group", "devices", "rank", "weight")},
        ),
    }
    return AnalysisResult(tables, grouping.stored())


def _sighting(scene: WindowContext) -> WindowVisits:
    visits: Visits = scene.gathered
    calendar = Calendar(scene.settings.zone, DAY_MS)
    start, end = calendar.window_at(scene.window.start)
    elapsed = (scene.window.end - start) / (end - start)
    day = calendar.local(start).toordinal()
    return WindowVisits(scene.ids, visits.places, visits.time_ms, day, elapsed)
