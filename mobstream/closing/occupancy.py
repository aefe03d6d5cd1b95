"""The `occupancy` and `flows` tables of a closed window, from its stays."""

import numpy as np

from mobstream.closing.scene import Outcome, Scene, Sources
from mobstream.events import MINUTE_MS, Array
from mobstream.presence import levels, occupancy
from mobstream.presence.counts import HOUR_MS
from mobstream.presence.usual import Usual, unusually_quiet
from mobstream.results.occupancy import flows_table, occupancy_table
from mobstream.results.state import State
from mobstream.windows import Calendar

STEP_MS = 5 * MINUTE_MS


def gather(sources: Sources) -> Outcome:
    """Every AP of the inventory is listed, and every other that the window heard of."""
    seen, settings = sources.seen, sources.conditions.settings
    state = sources.previous.state("occupancy") if sources.previous else {}
    unheard = sorted(set(sources.conditions.inventory.aps) - set(seen.aps), key=lambda ap: ap.name)
    places = levels.places_of([*seen.aps, *unheard], settings.site)
    visits = np.zeros(len(seen.roll), occupancy.VISIT)
    visits["device"] = seen.roll.ids
    carried = state.get("visits", visits[:0])
    carried = carried[np.isin(carried["device"], seen.roll.ids)]
    visits[seen.roll.numbers(carried["device"])] = carried

    start, end = seen.window
    step_ms = STEP_MS if end - start >= HOUR_MS else MINUTE_MS
    instants = range(-(-start // step_ms) * step_ms, end, step_ms)
    counts = occupancy.count(sources.placed.presence.stays, start, instants, places, visits)

    calendar = Calendar(settings.zone, HOUR_MS)
    hours = np.arange(calendar.window_at(start).start, end, HOUR_MS)
    usual = Usual(state.get("places"), state.get("usual"))
    # A place that is silent for a window keeps what is known of it.
    absent = usual.ids[~np.isin(usual.ids, places.ids)][: levels.MAX_APS]
    usual = usual.among(np.append(places.ids, absent))
    ts, expected = np.array(instants, np.int64), np.empty(counts.devices.shape, np.float32)
    observed = _hours_observed(sources, hours)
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
        "flows": flows_table(levels.flows(counts.moves, hours, places), places.names),
    }
    under_way = visits[occupancy.under_way(visits, end)]
    return Outcome(tables, {"visits": under_way, "places": usual.ids, "usual": usual.moments})


def _hours_observed(sources: Sources, hours: Array) -> list[bool]:
    """Hours before a site's first stay say nothing of what is usual."""
    stays = sources.placed.presence.stays
    window = sources.seen.window
    first = 0 if sources.previous or not len(stays) else window.start + int(stays["start"].min())
    return [hour + HOUR_MS // 4 >= first for hour in hours.tolist()]


def analyse(scene: Scene, _state: State) -> Outcome:
    """It needs no graph, so the work is done by the time there is one."""
    outcome: Outcome = scene.gathered
    return outcome
