"""What the window detectors know of the day so far."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mobstream.alerts import identity_swap, jumps
from mobstream.alerts.features import DailyFeatures, ScoredDay
from mobstream.alerts.history import DeviceHistory
from mobstream.alerts.identity_swap import SwapScores
from mobstream.alerts.novelty import Novelty, novelty
from mobstream.model import grid
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, Array
from mobstream.occupancy.places import place_path
from mobstream.settings.declarations import Settings

# A device is judged by its places after this many days, and with this much habit. Set by hand.
_KNOWN_DAYS, _KNOWN_WEIGHT = 4, 3.0


@dataclass(frozen=True)
class Evidence:
    """Every array has a row for each device of `history`, and is worked out once."""

    history: DeviceHistory
    day: ScoredDay
    progress: float
    """The share of a usual day that has been observed. It is 1 only once the day is over."""
    thresholds: dict[str, float]
    """By the detector's name."""
    settings: Settings
    features: DailyFeatures
    node: Array
    """Each device's node in the window, or -1."""
    labels: pa.Array
    """By node."""

    @cached_property
    def settled(self) -> Array:
        """Marks the devices with enough habit. That of APs cannot judge a day of fixes."""
        places = self.history.places
        layers = (places.key >= 0, places.key < 0)
        known = np.array([places.total(places.weight * n) > _KNOWN_WEIGHT for n in layers])
        seen = np.array([places.total(places.hours * n) > 0 for n in layers])
        comparable = known.any(axis=0) & (known >= seen).all(axis=0)
        return np.asarray(comparable & (self.history.roster["days"] >= _KNOWN_DAYS))

    @cached_property
    def place_swaps(self) -> SwapScores:
        swaps = identity_swap.by_places(self.history.places, self.settled)
        return self._so_far(swaps, self.settled)

    @cached_property
    def contact_swaps(self) -> SwapScores:
        places, contacts = self.history.places, self.history.contacts
        known = (contacts.total(contacts.weight) > 0) & (places.total(places.hours) == 0)
        peers, threshold = self.history.peers(), self.thresholds["swapped_contacts"]
        return self._so_far(identity_swap.by_contacts(contacts, known, peers, threshold), known)

    @cached_property
    def partner(self) -> Array:
        """The device with which each has swapped today, or its own number."""
        own = partner = np.arange(len(self.node))
        for name, swaps in ("places", self.place_swaps), ("contacts", self.contact_swaps):
            passed = swaps.score > self.thresholds[f"swapped_{name}"]
            partner = np.where(passed, swaps.partner, partner)
        return np.where(partner[partner] == own, partner, own)

    @cached_property
    def novelty(self) -> Novelty:
        return novelty(self.history.places, self.settled)

    @cached_property
    def values(self) -> Array:
        """Today's `jumps.SERIES`. They are NaN until the day is over."""
        return self.history.scores(self.day) * (np.nan if self.progress < 1 else 1)

    @cached_property
    def jumps(self) -> jumps.Jumps:
        return jumps.jumps(self.history.roster, self.values, jumps.kind_of_day(self.day.weekday))

    def place(self, key: int) -> tuple[str, tuple[str, ...]]:
        """A place's name in a sentence, and the names by which it can be silenced."""
        if key < 0:
            return grid.names(np.array([key]))[0], ()
        if (ap := self.features.aps.get(key)) is None:
            return "an AP", ()
        return ap.name, place_path(ap)

    def label(self, device: int) -> str:
        """The name in the tables of a device, given by its row. It must be in this window."""
        return str(self.labels[int(self.node[device])].as_py())

    def clock(self, slot: int) -> str:
        """The local time at which a slot of the day starts."""
        ts = self.day.start + slot * self.day.slot_ms
        local = Calendar(self.settings.zone, DAY_MS).local(ts)
        if self.day.days > 1:
            return local.strftime("%a %H:%M")
        return "24:00" if ts >= self.day.end else local.strftime("%H:%M")

    def _so_far(self, swaps: SwapScores, judged: Array) -> SwapScores:
        """A few hours resemble many devices, so part of a day counts for less."""
        return swaps._replace(score=np.where(judged, swaps.score * self.progress, np.nan))
