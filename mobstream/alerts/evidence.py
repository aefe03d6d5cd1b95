"""What the window detectors know of the day so far, and which devices none of them may judge."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mobstream.alerts import identity_swap, jumps
from mobstream.alerts.features import DailyFeatures, ScoredDay
from mobstream.alerts.history import DeviceHistory
from mobstream.alerts.identity_swap import SwapScores
from mobstream.alerts.novelty import Novelty, displaced, novelty
from mobstream.model import grid
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, Array
from mobstream.occupancy.places import place_path
from mobstream.settings.declarations import Settings

# These were chosen by hand. The first three say how much history a device needs to be judged.
_SWAP_DAYS, _NEW_PLACE_DAYS = 3, 4
_KNOWN_WEIGHT = 3.0
_CROWD_SHARE, _CROWD = 0.15, 200  # This share of the devices, or this many, are a crowd.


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
    def known_by_places(self) -> Array:
        """A device known by its APs has no habits to judge a day of fixes by, and the reverse."""
        places = self.history.places
        layers = (places.key >= 0, places.key < 0)
        known = np.array([places.total(places.weight * n) > _KNOWN_WEIGHT for n in layers])
        seen = np.array([places.total(places.hours * n) > 0 for n in layers])
        comparable = known.any(axis=0) & (known >= seen).all(axis=0)
        return np.asarray(comparable & (self.history.roster["days"] >= _SWAP_DAYS))

    @cached_property
    def known_by_contacts(self) -> Array:
        places, contacts = self.history.places, self.history.contacts
        return np.asarray((contacts.total(contacts.weight) > 0) & (places.total(places.hours) == 0))

    @cached_property
    def settled(self) -> Array:
        """Marks the devices that have been known long enough for a place to be new to them."""
        return np.asarray(self.known_by_places & (self.history.roster["days"] >= _NEW_PLACE_DAYS))

    @cached_property
    def place_swaps(self) -> SwapScores:
        return identity_swap.by_places(self.history.places, self.known_by_places)

    @cached_property
    def contact_swaps(self) -> SwapScores:
        history, threshold = self.history, self.thresholds["swapped_contacts"]
        known = self.known_by_contacts
        return identity_swap.by_contacts(history.contacts, known, history.peers(), threshold)

    @cached_property
    def novelty(self) -> Novelty:
        return novelty(self.history.places)

    @cached_property
    def new_place_score(self) -> Array:
        return np.asarray(self.novelty.score / self.day.days**0.5)

    @cached_property
    def values(self) -> Array:
        """Today's `jumps.SERIES`."""
        return self.history.scores(self.day)

    @cached_property
    def jumps(self) -> jumps.Jumps:
        return jumps.jumps(self.history.roster, self.values, jumps.kind_of_day(self.day.weekday))

    @cached_property
    def repeating(self) -> Array:
        return self.history.repeating(self.day)

    @cached_property
    def displaced(self) -> Array:
        """Marks the devices that are at a new place because their own AP has failed."""
        return displaced(self.history.places, self.novelty, self._away, self.day.weekend)

    @cached_property
    def crowd(self) -> Array:
        """Marks the devices that went to one new place together, which is news about the site."""
        places, sizes = np.unique(self.novelty.place[self._away], return_counts=True)
        share = _CROWD_SHARE * self.known_by_places.sum()
        least = max(min(share, _CROWD), self.settings.min_count, 2)
        return np.asarray(self._away & np.isin(self.novelty.place, places[sizes >= least]))

    def exempt(self, scores: dict[str, Array]) -> Array:
        """Mark the devices that get no alert, given each detector's scores by its name."""
        history, repeating = self.history, self.repeating
        # Doing the same again is no news, unless it is with a new partner.
        for name, swaps in self.pair_swaps().items():
            passed = scores[name] > self.thresholds[name]
            repeating = repeating & ~(passed & (passed & ~repeating)[swaps.partner])
        swapped = history.swap_permutation(self.day) != np.arange(len(history.roster))
        explained = repeating | swapped | self.displaced | self.crowd
        return np.asarray(explained | ~history.roster["present"] | history.fixed())

    def pair_swaps(self) -> dict[str, SwapScores]:
        """By the name of the detector that reports those pairs."""
        return {"swapped_places": self.place_swaps, "swapped_contacts": self.contact_swaps}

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

    @cached_property
    def _away(self) -> Array:
        away = self.settled & (self.novelty.hours > self.thresholds["new_place"] / 2)
        swapped = self.place_swaps.pair_swap_score > self.thresholds["swapped_places"]
        return np.asarray(away & ~self.repeating & ~swapped)
