"""APs that die under load, which shows with no usual: their devices time out and never leave.

Devices also time out in a feed that has no leaves, when the whole feed stops, and when a few of a
crowd's leaves are lost. None of these says anything about an AP.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mobstream.contacts.stays import BY_LEAVE, BY_TIMEOUT, Stays
from mobstream.kernels.id_table import IdTable
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS, LEAVE, Array, Associations, blocks, ends

# All of these are set by hand.
_LEAST_DEVICES = 5
_MOST_LOST_SHARE = 0.25  # Of the leaves of an AP's last hour.
_LEAVES_A_TIMEOUT = 2  # A feed with more reports leaves.

_AT_AP = np.dtype([("id", "<i8"), ("leaves", "<f4"), ("timeouts", "<i4")])
"""The leaves of about an hour before an AP's last event, and the timeouts since. It is part of the
data format."""


class Hearing(NamedTuple):
    """The APs that are places: their ids, and their last events before a window and at its end."""

    ids: Array
    before: Array
    last: Array
    place_of_ap: Array
    """For each AP of the stays, its number among these, or their count."""


@dataclass
class Endings:
    """How stays have lately ended: at each AP, and on the site over about a day."""

    at_aps: Array = field(default_factory=lambda: np.empty(0, _AT_AP))
    leaves: float = 0
    timeouts: float = 0

    def cut_off(self, window: Window, events: Associations, stays: Stays, aps: Hearing) -> Array:
        """Take in a window, and mark the APs whose devices have been cut off."""
        kept = float(np.exp((window.start - window.end) / DAY_MS))
        self.leaves = self.leaves * kept + int(np.count_nonzero(events["action"] == LEAVE))
        self.timeouts = self.timeouts * kept + int(
            np.count_nonzero(stays["ended_by"] == BY_TIMEOUT)
        )
        self.at_aps = own = IdTable(self.at_aps).take(aps.ids)

        ap, end = _ended(stays, BY_LEAVE, window, aps)
        own["leaves"] *= np.exp((aps.before - aps.last) / HOUR_MS)
        own["leaves"] += np.bincount(ap, np.exp((end - aps.last[ap]) / HOUR_MS), len(own))
        own["timeouts"][aps.last > aps.before] = 0

        ap, end = _ended(stays, BY_TIMEOUT, window, aps)
        ap, end = ap[end > aps.last[ap]], end[end > aps.last[ap]]
        if len(ap) and self.leaves > _LEAVES_A_TIMEOUT * self.timeouts:
            # The site must have been heard in the second half of the wait.
            heard = np.full(len(events) + 1, aps.before.max())
            for block in blocks(len(events)):
                heard[1:][block] = ends(events[block])
            heard.sort()
            alive = heard.searchsorted(end, "right") > heard.searchsorted((aps.last[ap] + end) // 2)
            own["timeouts"] += np.bincount(ap[alive], minlength=len(own))
        least = np.maximum(_LEAST_DEVICES, _MOST_LOST_SHARE * own["leaves"])
        return np.asarray(own["timeouts"] >= least)


def _ended(stays: Stays, cause: int, window: Window, aps: Hearing) -> tuple[Array, Array]:
    """The AP and the end, in epoch ms, of each stay that ended so at an AP that is a place."""
    found = stays.compress(stays["ended_by"] == cause)
    ap, end = aps.place_of_ap[found["ap"]], window.start + found["end"].astype(np.int64)
    return ap[ap < len(aps.ids)], end[ap < len(aps.ids)]
