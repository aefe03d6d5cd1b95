"""The alerts' state of format 1, in today's form. Either function leaves today's form as it is."""

import numpy as np

from mobstream.model import grid
from mobstream.model.events import DEGREE_M, Array, run_starts
from mobstream.model.state import State

_WINDOW_ORDER = (
    *("clone", "swapped_places", "swapped_contacts", "copied_places", "copied_contacts"),
    *("new_place", "remote_place", "importance", "mobility"),
)
_LIVE_KEYS = {
    f"movers.{events}.{old}": f"movers.{events}_{new}.scores"
    for events in ("assoc", "gps")
    for old, new in (("haste", "speed"), ("returns", "returns"))
}
_MERGED_BY = {
    **dict.fromkeys(("weight", "hours", "held"), np.add),
    **dict.fromkeys(("when", "on_workday", "on_weekend"), np.bitwise_or),
    "held_on": np.maximum,
}


def window_state_from_format_1(state: State) -> State:
    """For a window's alerts.state.npz: histograms go by name, and cells move to today's grid."""
    state = dict(state)
    if "scores" in state:
        scores = state.pop("scores")
        state |= {f"detector.{name}.scores": scores[:, n] for n, name in enumerate(_WINDOW_ORDER)}
    if len(state.get("places", ())):
        state["places"] = _regridded(state["places"])
    return state


def live_state_from_format_1(state: State) -> State:
    """For watch.state.npz: the histograms of the device detectors go by their names."""
    return {_LIVE_KEYS.get(key, key): array for key, array in state.items()}


def _regridded(habits: Array) -> Array:
    """Each old cell becomes the one that holds its middle. Two that become one are added up."""
    habits, old = habits.copy(), ~habits["place"] >> 56 == 1
    north_m, east_m = (
        ((~habits["place"][old] >> shift) % 2**28 - 2**27 + 0.5) * grid.CELL_M for shift in (28, 0)
    )
    lat = north_m / DEGREE_M
    lon = east_m / DEGREE_M / np.cos(np.radians(np.floor(lat).clip(-90, 89) + 0.5))
    habits["place"][old] = grid.on_globe(np.radians(lat), np.radians(lon))
    habits = habits[np.lexsort((habits["place"], habits["device"]))]
    firsts = np.flatnonzero(run_starts(habits["device"], habits["place"]))
    merged = habits[firsts]
    for name, merge in _MERGED_BY.items():
        merged[name] = merge.reduceat(habits[name], firsts)
    return np.asarray(merged)
