"""The tables `occupancy`, `flows`, `utilisation` and `aps` of a closed window, from its stays."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mobstream.analysis import Analysis, AnalysisResult, WindowInputs
from mobstream.contacts.roles import ap_places
from mobstream.contacts.strangers import ROOM_FOR_APS, surplus_aps
from mobstream.kernels.id_table import IdTable
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, HOUR_MS, Array, blocks, ends
from mobstream.model.inventory import AccessPoint
from mobstream.model.state import decode_state, encode_state, nested
from mobstream.occupancy import ap_health, counting, utilisation
from mobstream.occupancy.cut_off import Endings, Hearing
from mobstream.occupancy.missing import missing_devices
from mobstream.occupancy.nights import BEDTIME_MS, with_sleepers
from mobstream.occupancy.people import WHOLE, DeviceMix, people_of
from mobstream.occupancy.places import (
    AP,
    LEVELS,
    SITE,
    Places,
    flows,
    place_id,
    places_among,
)
from mobstream.occupancy.store import Occupancy, flows_table
from mobstream.occupancy.tables import final_instants
from mobstream.occupancy.usual import Expected, Usual
from mobstream.results.tables import table, text

# These are set by hand.
_ONE_VISIT_H = 2
"""A silent AP that was never in use for longer than one visit lasts is a stranger."""
_KEPT_MS = 35 * DAY_MS  # An unlisted AP that is silent this long is dropped.


@dataclass
class _HandedOn:
    visits: Array = field(default_factory=lambda: np.empty(0, counting.VISIT))
    aps: Array = field(default_factory=lambda: np.empty(0, ap_health.AP_STATE))
    unlisted: list[str] = field(default_factory=list)
    """The names of the APs in `aps` that the inventory lacks."""
    mix: DeviceMix = field(default_factory=DeviceMix)
    endings: Endings = field(default_factory=Endings)


class _Heard(NamedTuple):
    """What the events say of the APs that are places."""

    number: Array
    """Each AP's number among them, or their count if it is no place."""
    last: Array
    cut_off: Array


def gather(inputs: WindowInputs) -> Callable[[], AnalysisResult]:
    """Every AP of the inventory is listed, and every other that is known and has room."""
    config, window, previous = inputs.config, inputs.observations.window, inputs.previous
    stays, first_stay = inputs.timelines.presence.stays, inputs.timelines.site.first
    stored = previous.state("occupancy", without="usual") if previous else {}
    state = decode_state(_HandedOn, stored)
    aps, places = _places(inputs, state)
    instants, settings = final_instants(*window), config.settings
    counts, heard = _count(inputs, instants, places, state), _heard(inputs, places, state)
    listed, is_place = set(config.inventory.aps), places.of_ap[:, AP] >= 0
    state.unlisted = [
        ap.name for ap, own in zip(aps, is_place, strict=True) if own and ap not in listed
    ]

    def judge() -> AnalysisResult:
        """What is usual takes much memory, so it is not read while the events are held."""
        usual = Usual(previous.state("occupancy", "usual") if previous else {})
        usual.configure(settings.zone, config.periods, settings.min_count, settings.people_scale)
        usual.follow(places.ids, places.level)
        # The time before a site's first stay says nothing of what is usual.
        expected = usual.judge(instants, counts.devices, counts.people, since=first_stay)
        occupancy = Occupancy.of(instants, places, counts, expected, settings.people_scale)
        first_hour = Calendar(settings.zone, HOUR_MS).window_at(window.start).start
        hours = np.arange(first_hour, window.end, HOUR_MS)
        moves = flows(counts.moves, hours, places, settings.people_scale / WHOLE)
        after = replace(state, aps=state.aps.copy())
        health = _aps(after.aps, heard, stays, occupancy, expected, places, settings.ap_limit)
        tables = {
            "flows": flows_table(moves, places.names),
            "utilisation": _utilisation(window.start, occupancy),
            "aps": table("aps", window=window.start, **health),
        }
        handed_on = encode_state(after) | nested(usual=usual.stored())
        summary: dict[str, object] = {"people_scale": settings.people_scale}
        return AnalysisResult(tables, handed_on, summary, {"occupancy": occupancy.parts()})

    return judge


def _count(
    inputs: WindowInputs, instants: range, places: Places, state: _HandedOn
) -> counting.Counts:
    seen, timelines = inputs.observations, inputs.timelines
    visits = np.zeros(len(seen.device_index), counting.VISIT)
    visits["device"] = seen.device_index.ids
    carried = state.visits[np.isin(state.visits["device"], seen.device_index.ids)]
    visits[seen.device_index.row_indices(carried["device"])] = carried
    stays, building = timelines.presence.stays, ap_places(seen.aps)["building"].copy()
    found = (timelines.attendance, timelines.history, state.mix, visits["until"][:, SITE])
    people = people_of(stays, seen.window, building, *found)
    days, (start, end) = Calendar(inputs.config.settings.zone, DAY_MS), seen.window
    midnights = sorted({days.window_at(ts).start for ts in range(start, end, DAY_MS // 2)})
    people = with_sleepers(people, start, midnights, places, visits)
    counts = counting.count(stays, people, (start, instants), places, visits)
    state.visits = visits[visits["until"][:, SITE] >= end + BEDTIME_MS]
    return counts


def _places(inputs: WindowInputs, state: _HandedOn) -> tuple[list[AccessPoint], Places]:
    """The window's APs and then the silent ones, and the places of them all.

    An unlisted AP is a stranger with under two events, unless it is known from earlier windows and
    has a stay, or has been in use for longer than one visit.
    """
    seen, inventory = inputs.observations, inputs.config.inventory
    listed, events, known = set(inventory.aps), seen.events["assoc"], IdTable(state.aps)
    past = known.take(np.array([place_id(AP, name) for name in state.unlisted], np.int64))
    recent = (past["last_heard"] > seen.window.start - _KEPT_MS).tolist()
    hours_used = {
        AccessPoint(name): hours
        for name, hours, kept in zip(state.unlisted, past["hours_used"], recent, strict=True)
        if kept and not inventory.find(name)
    }
    silent = sorted((listed | hours_used.keys()) - set(seen.aps), key=lambda ap: ap.name)
    aps = [*seen.aps, *silent]
    stranger = np.array([ap not in listed and hours_used.get(ap, 0) <= _ONE_VISIT_H for ap in aps])
    first = np.zeros(len(aps), np.int64)
    if np.count_nonzero(stranger) > ROOM_FOR_APS:
        ap_of_event = seen.ap_of_events()
        first[ap_of_event] = events["ts"]
        stranger &= np.bincount(ap_of_event, minlength=len(aps)) <= 1
        in_use = np.bincount(inputs.timelines.presence.stays["ap"], minlength=len(aps)) > 0
        stranger &= ~(in_use & [ap in hours_used for ap in aps])
    surplus = surplus_aps(first, stranger.astype(bool))
    return aps, places_among(aps, surplus, inputs.config.settings.site)


def _utilisation(window: int, occupancy: Occupancy) -> pa.Table:
    """A row for each room, floor and building, and for the site."""
    first = int(occupancy.level.searchsorted(AP + 1))
    people, capacity = occupancy.people[:, first:], occupancy.capacity[first:]
    return table(
        "utilisation",
        window=window,
        level=text(occupancy.level[first:], list(LEVELS)),
        place=text(np.arange(len(capacity)), occupancy.names[first:]),
        capacity=capacity,
        **utilisation.figures(occupancy.instants, people, capacity),
    )


def _heard(inputs: WindowInputs, places: Places, state: _HandedOn) -> _Heard:
    """It also gives `state.aps` one row for each AP that is a place."""
    seen, stays = inputs.observations, inputs.timelines.presence.stays
    size, events = int(places.level.searchsorted(AP + 1)), seen.events["assoc"]
    number = np.where(places.of_ap[:, AP] < 0, size, places.of_ap[:, AP])
    state.aps = aps = IdTable(state.aps).take(places.ids[:size])
    aps["known_since"][aps["known_since"] == 0] = seen.window.start
    heard = np.zeros(size + 1, np.int64)
    ap_of_event = seen.ap_of_events()
    for block in blocks(len(events)):
        np.maximum.at(heard, number[ap_of_event[block]], ends(events[block]))
    heard = heard[:size].clip(max=seen.window.end)
    del ap_of_event
    before = aps["last_heard"].copy()
    hearing = Hearing(places.ids[:size], before, np.maximum(before, heard), number)
    return _Heard(number, heard, state.endings.cut_off(seen.window, events, stays, hearing))


def _aps(
    aps: Array,
    heard: _Heard,
    stays: Array,
    occupancy: Occupancy,
    expected: Expected,
    places: Places,
    ap_limit: int,
) -> dict[str, Any]:
    """The columns of the table `aps`. It also brings the APs' state up to date."""
    instants, devices, size = occupancy.instants, occupancy.devices, len(aps)
    missing = missing_devices(devices, expected.devices[expected.row], expected.settled, places)
    load = ap_health.Load(np.array(instants), instants.step, devices[:, :size], missing)
    ap_health.note_silences(aps, heard.last, load, heard.cut_off)
    roamed = ap_health.roaming(stays, heard.number, size)
    roams = np.where(roamed.roams, roamed.roams, np.nan)
    return {
        "ap": text(np.arange(size), places.names[:size]),
        "last_heard": pa.array(aps["last_heard"], mask=aps["last_heard"] == 0),
        "peak_devices": load.devices.max(axis=0, initial=0),
        "roams": roamed.roams,
        "pingpong_share": (roamed.ping_pong / roams).round(3),
        "finding": text(ap_health.findings(aps, load, roamed, ap_limit), ap_health.FINDINGS),
    }


ANALYSIS = Analysis("occupancy", gather=gather)
