"""The `occupancy` and `flows` tables of a closed window, from its stays."""

import numpy as np

from mobstream.analysis import Analysis, AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.strangers import ROOM_FOR_APS, surplus_aps
from mobstream.model.calendar import Calendar
from mobstream.model.events import HOUR_MS, MINUTE_MS, Array
from mobstream.model.ids import name_id
from mobstream.model.state import State
from mobstream.occupancy import counting
from mobstream.occupancy.baseline import SeasonalBaseline, unusually_quiet
from mobstream.occupancy.places import AP, MAX_APS, Places, flows, places_among
from mobstream.occupancy.store import flows_table, occupancy_table

STEP_MS = 5 * MINUTE_MS  # Between counts, in a window of an hour or more. Set by hand.
_ONE_VISIT_H = 2
"""A silent place that was never in use for more hours than one visit touches is a stranger."""


def gather(inputs: WindowInputs) -> AnalysisResult:
    """Every AP of the inventory is listed, and every other that was heard and has room."""
    seen, settings = inputs.observations, inputs.config.settings
    state = inputs.previous.state("occupancy") if inputs.previous else {}
    usual = SeasonalBaseline(state.get("places"), state.get("usual"))
    places = _places(inputs, usual.ids)
    visits = np.zeros(len(seen.device_index), counting.VISIT)
    visits["device"] = seen.device_index.ids
    carried = state.get("visits", visits[:0])
    carried = carried[np.isin(carried["device"], seen.device_index.ids)]
    visits[seen.device_index.row_indices(carried["device"])] = carried

    start, end = seen.window
    step_ms = STEP_MS if end - start >= HOUR_MS else MINUTE_MS
    instants = range(-(-start // step_ms) * step_ms, end, step_ms)
    counts = counting.count(inputs.timelines.presence.stays, start, instants, places, visits)

    calendar = Calendar(settings.zone, HOUR_MS)
    hours = np.arange(calendar.window_at(start).start, end, HOUR_MS)
    # A place that is silent for a window keeps what is known of it.
    silent = ~np.isin(usual.ids, places.ids)
    surplus = surplus_aps(np.zeros(len(silent)), silent & (usual.busy_hours() <= _ONE_VISIT_H))
    absent = usual.ids[silent & ~surplus][:MAX_APS]
    usual = usual.reindex(np.append(places.ids, absent))
    ts, expected = np.array(instants, np.int64), np.empty(counts.devices.shape, np.float32)
    observed = _hours_observed(inputs, hours)
    for hour, heard in zip(hours.tolist(), observed, strict=True):
        rows, local = slice(*ts.searchsorted([hour, hour + HOUR_MS])), calendar.local(hour)
        expected[rows] = usual.at(local).mean[: len(places)]
        if heard and expected[rows].size:
            mean = counts.devices[rows].mean(axis=0)
            quiet = unusually_quiet(mean[-1], expected[rows.start, -1])  # The last is the site.
            usual.learn(local, np.append(mean, absent * np.nan), quiet)
    tables = {
        "occupancy": occupancy_table(
            ts, places.level, places.names, counts.devices, expected, counts.dwell_s
        ),
        "flows": flows_table(flows(counts.moves, hours, places), places.names),
    }
    under_way = visits[counting.under_way(visits, end)]
    return AnalysisResult(
        tables, {"visits": under_way, "places": usual.ids, "usual": usual.moments}
    )


def _places(inputs: WindowInputs, known: Array) -> Places:
    """An unlisted AP is a stranger with under two events, unless it is `known` and has a stay."""
    seen, inventory = inputs.observations, inputs.config.inventory
    listed, events = set(inventory.aps), seen.events["assoc"]
    unheard = sorted(listed - set(seen.aps), key=lambda ap: ap.name)
    aps = [*seen.aps, *unheard]
    stranger = np.array([ap not in listed for ap in aps], bool)
    first = np.zeros(len(aps), np.int64)
    if np.count_nonzero(stranger) > ROOM_FOR_APS:
        ap_of_event = seen.ap_of_radio[seen.radios.searchsorted(events["ap"])]
        first[ap_of_event] = events["ts"]
        stranger &= np.bincount(ap_of_event, minlength=len(aps)) <= 1
        in_use = np.bincount(inputs.timelines.presence.stays["ap"], minlength=len(aps)) > 0
        stranger &= ~(in_use & np.isin([name_id(f"{AP} {ap.name}") for ap in aps], known))
    return places_among(aps, surplus_aps(first, stranger), inputs.config.settings.site)


def _hours_observed(inputs: WindowInputs, hours: Array) -> list[bool]:
    """Hours before a site's first stay say nothing of what is usual."""
    stays = inputs.timelines.presence.stays
    window = inputs.observations.window
    first = 0 if inputs.previous or not len(stays) else window.start + int(stays["start"].min())
    return [hour + HOUR_MS // 4 >= first for hour in hours.tolist()]


def analyse(context: WindowContext, _state: State) -> AnalysisResult:
    """It needs no graph, so the work is done by the time there is one."""
    result: AnalysisResult = context.gathered
    return result


ANALYSIS = Analysis("occupancy", analyse, gather)
