"""How each AP has done in a window: its load, the roams to it, and whether it is still alive."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.contacts.roles import ROAM_GAP_MS
from mobstream.contacts.stays import Stays
from mobstream.kernels import kernel
from mobstream.model.events import DAY_MS, HOUR_MS, MINUTE_MS, Array
from mobstream.occupancy.missing import DEAD_AT_DEVICE_HOURS

FINDINGS: list[str | None] = [None, "dead", "overloaded", "bad roaming", "idle"]
"""Of those that hold, the first is given."""
HEALTHY, DEAD, OVERLOADED, BAD_ROAMING, IDLE = range(len(FINDINGS))

# All of these are set by hand.
PING_PONG_MS = 5 * MINUTE_MS  # A return to the last AP within this time is ping-pong.
_LEAST_ROAMS, _BAD_SHARE = 20, 0.5
_BOUNCING_SHARE = 1 / 3  # Of an AP's devices. Where fewer bounce, the fault is theirs.
_BEYOND_CHANCE, _MOST_PRONE = 3.5, 0.3
"""In deviations; and the largest share of a site's devices that may bounce at a sound AP."""
OVERLOAD_MS = 15 * MINUTE_MS
_IDLE_MS = 7 * DAY_MS

AP_STATE = np.dtype(
    [
        *((name, "<i8") for name in ("id", "known_since", "last_heard")),
        *((name, "<f4") for name in ("hours_used", "missed_device_h")),
        ("dead", "?"),
    ]
)
"""What is handed on about an AP, by the id of its place. It is part of the data format."""
ApStates: TypeAlias = NDArray[np.void]


class Load(NamedTuple):
    """Devices, with a row for each instant and a column for each AP."""

    ts: Array
    step_ms: int
    devices: Array
    missing: Array
    """As `missing_devices` gives them."""


class Roaming(NamedTuple):
    """For each AP."""

    roams: Array
    """To it."""
    ping_pong: Array
    """Those of them that undid the last, or were soon undone."""
    devices: Array
    bouncing: Array
    """The devices that came by ping-pong."""


def roaming(stays: Stays, place_of_ap: Array, size: int) -> Roaming:
    """`place_of_ap` gives each AP's number among the `size` that are wanted, or else `size`."""
    found = np.zeros((len(Roaming._fields), size + 1), np.int64)
    _count_roams(stays, place_of_ap, found, np.full((2, size + 1), -1))
    return Roaming(*found[:, :size])


@kernel
def _count_roams(stays: Stays, place_of_ap: Array, found: Array, last_counted: Array) -> None:
    before_bounced = False
    for number, stay in enumerate(stays):
        before, ap = stays[max(number - 1, 0)], place_of_ap[stay.ap]
        roamed = stay.device == before.device and stay.start - before.end <= ROAM_GAP_MS
        roamed, bounced = roamed and stay.ap != before.ap, False
        if roamed and number + 1 < len(stays):
            after = stays[number + 1]
            returns = after.device == stay.device and after.ap == before.ap
            bounced = returns and after.start - stay.start <= PING_PONG_MS
        ping_pong, before_bounced = roamed and (bounced or before_bounced), bounced
        found[0, ap] += roamed
        found[1, ap] += ping_pong
        for kind in range(1 + ping_pong):
            found[2 + kind, ap] += last_counted[kind, ap] != stay.device
            last_counted[kind, ap] = stay.device


def note_silences(aps: ApStates, heard: Array, load: Load, cut_off: Array) -> None:
    """Take in a window, in which each AP was last `heard` then, or 0.

    `cut_off` marks those whose devices have been cut off since.
    """
    for name in ("missed_device_h", "dead"):
        aps[name][heard > 0] = 0
    aps["last_heard"] = np.maximum(aps["last_heard"], heard)
    aps["hours_used"] += np.count_nonzero(load.devices, axis=0) * (load.step_ms / HOUR_MS)
    missing = (load.missing * (load.ts[:, None] > aps["last_heard"])).sum(axis=0)
    aps["missed_device_h"] += missing * (load.step_ms / HOUR_MS)
    aps["dead"] |= (aps["missed_device_h"] >= DEAD_AT_DEVICE_HOURS) | cut_off


def findings(aps: ApStates, load: Load, roamed: Roaming, most_devices: int) -> Array:
    """An index into `FINDINGS` for each AP, once `note_silences` has taken in the window."""
    end = load.ts[-1] + load.step_ms
    over_ms = np.count_nonzero(load.devices > most_devices, axis=0) * load.step_ms
    idle_ms = np.where(aps["last_heard"], _IDLE_MS, DAY_MS - HOUR_MS)
    # Some devices bounce wherever they are, and a quiet AP may by chance have mostly those.
    prone = np.clip(roamed.bouncing.sum() / max(roamed.devices.sum(), 1), 0.05, _MOST_PRONE)
    by_chance = prone * roamed.devices
    by_chance += _BEYOND_CHANCE * np.sqrt(by_chance * (1 - prone))
    conditions = [
        aps["dead"],
        over_ms >= OVERLOAD_MS,
        (roamed.roams >= _LEAST_ROAMS)
        & (roamed.ping_pong >= _BAD_SHARE * roamed.roams)
        & (roamed.bouncing >= np.maximum(_BOUNCING_SHARE * roamed.devices, by_chance.clip(min=3))),
        end - np.maximum(aps["last_heard"], aps["known_since"]) >= idle_ms,
    ]
    return np.select(conditions, [DEAD, OVERLOADED, BAD_ROAMING, IDLE], HEALTHY)
