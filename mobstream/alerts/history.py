"""What the alerts know of each device: its history, and its day so far."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from mobstream.alerts import jumps
from mobstream.alerts.features import DailyFeatures, ScoredDay, top_contacts
from mobstream.alerts.habits import Habits, Time
from mobstream.model.events import Array, distinct, involving
from mobstream.model.state import State

# Set by hand; benchmarks/alerts.py measures the result.
_PLACE_UNIT_H, _CONTACT_UNIT_H = 0.5, 1 / 600  # See `Habits.unit_h`.
_KEPT_DAYS, _KEPT_DAYS_A_DAY_SEEN = 90, 14  # How long an absent device is remembered.
_ALL_DAY = 0.9  # The share of the covered hours at one AP that makes a day one of `still_days`.
_ALTERNATION_RATE = 0.15  # The least learning rate of `usual_alternation`.
_MOST_ALTERNATION = 6  # The most hours above it that a day with an alert can teach.
_MONDAY_AFTER_FRIDAY = 3  # Days.

ROSTER = np.dtype(
    [
        ("device", "<i8"),
        ("seen_on", "<u2"),  # The last day before today.
        ("days", "<u2"),
        ("still_days", "<u2"),  # Spent at one AP.
        ("unsettled_on", "<u2"),  # The last day that was no ground for tomorrow's mobility.
        ("usual_alternation", "<f4"),  # Hours a day of being heard at two places in turn.
        ("alternation_hours", "<u4"),  # Today's, a bit each.
        ("present", "?"),
        ("alerted", "?"),
        ("sums", "<f4", (3,)),  # Of today's mobility, importance and degree.
        ("windows", "<u4", (3,)),
        *jumps.COURSE,
    ]
)
TRADE = np.dtype([("device", "<i8"), ("peer", "<i8"), ("day", "<i8")])
"""A pair that was reported as swapped. Like `ROSTER`, it is part of the data format."""
_HISTORY = ("days", "still_days", "usual_alternation", *(name for name, *_ in jumps.COURSE))


@dataclass(frozen=True)
class DeviceHistory:
    """Devices are numbered in the order of `roster`, which is that of their ids."""

    roster: Array
    places: Habits
    contacts: Habits
    """Of the devices that are seen at no place."""
    trades: Array

    @classmethod
    def restored(cls, state: State, devices: Array) -> "DeviceHistory":
        """With room for those of the ids in `devices` that are new."""
        before = state.get("roster", np.empty(0, ROSTER))
        ids = distinct(np.append(before["device"], devices))
        roster = np.zeros(len(ids), ROSTER)
        roster[ids.searchsorted(before["device"])] = before
        roster["device"] = ids
        return cls(
            roster,
            Habits.restored(state.get("places"), ids, _PLACE_UNIT_H),
            Habits.restored(state.get("contacts"), ids, _CONTACT_UNIT_H),
            state.get("trades", np.empty(0, TRADE)),
        )

    def stored(self, day: ScoredDay) -> State:
        """Without the devices that have long been gone. A one-off address goes soonest."""
        roster, ids = self.roster, self.roster["device"]
        kept_days = np.minimum(roster["days"].astype(int) * _KEPT_DAYS_A_DAY_SEEN, _KEPT_DAYS)
        kept = roster["present"] | (roster["seen_on"] + kept_days >= day.number)
        places, contacts = self.places, self.contacts
        if not kept.all():
            places = places.where(kept[places.node])
            contacts = contacts.where(kept[contacts.node] & kept[self.peers()])
        return {
            "roster": roster[kept],
            "places": places.stored(ids, "place"),
            "contacts": contacts.stored(ids, "peer"),
            "trades": self.trades[~involving(self.trades, ids[~kept])],
        }

    def rows_of(self, ids: Array) -> Array:
        """The row in `roster` of each id, all of which must be there."""
        return np.asarray(self.roster["device"].searchsorted(ids), np.int32)

    def peers(self) -> Array:
        return self.rows_of(self.contacts.key)

    def add_window(
        self,
        features: DailyFeatures,
        ids: Array,
        counted: Array,
        adjacency: csr_array,
        scores: Array | None,
    ) -> "DeviceHistory":
        """With a window added to today. The arrays have a row for each of its nodes.

        `counted` marks those that are no passers-by. `scores` has mobility, importance and degree.
        """
        number = self.rows_of(ids)
        time = Time(*(column[counted[features.time.node]] for column in features.time))
        places = self.places.add_time(time._replace(node=number[time.node]))
        nodes = np.flatnonzero(counted)
        nowhere = nodes[places.total(places.hours + places.weight)[number[nodes]] == 0]
        met = top_contacts(adjacency, nowhere)
        met = Time(*(column[counted[met.key]] for column in met))
        contacts = self.contacts.add_time(met._replace(node=number[met.node], key=ids[met.key]))
        self.roster["present"][number[nodes]] = True
        alternating = counted[features.alternations.node]
        np.bitwise_or.at(
            self.roster["alternation_hours"],
            number[features.alternations.node[alternating]],
            features.alternations.when[alternating],
        )
        if scores is not None:
            self.roster["sums"][number[nodes]] += np.nan_to_num(scores[nodes])
            self.roster["windows"][number[nodes]] += ~np.isnan(scores[nodes])
        return replace(self, places=places, contacts=contacts)

    def scores(self, day: ScoredDay) -> Array:
        """Today's `jumps.SERIES`. Mobility is unknown unless yesterday was ordinary."""
        roster = self.roster
        hours = self.places.total(self.places.hours) + self.contacts.total(self.contacts.hours)
        with np.errstate(invalid="ignore", divide="ignore"):
            values = np.column_stack([roster["sums"] / roster["windows"], hours])
            values[:, 1:] = np.log(values[:, 1:])
        yesterday = day.number - day.days
        steady = (roster["seen_on"] == yesterday) & (roster["unsettled_on"] != yesterday)
        values[~steady, jumps.MOBILITY] = np.nan
        return np.where(np.isfinite(values), values, np.nan).astype(np.float32)

    def repeating(self, day: ScoredDay) -> Array:
        """Mark the devices that do again what raised an alert on their last day, or on Friday."""
        since = self.roster["seen_on"].astype(int)
        if day.weekday == 0:
            since = np.minimum(since, day.number - _MONDAY_AFTER_FRIDAY)
        again = self.places.repeating(since) | self.contacts.repeating(since)
        return np.asarray(again & ~self.roster["alerted"])

    def with_swaps(self, a: Array, b: Array, day: ScoredDay) -> "DeviceHistory":
        """A device's latest swap takes the place of an earlier one."""
        ids = self.roster["device"]
        pairs = np.unique(np.sort([ids[a], ids[b]], axis=0), axis=1)
        new = np.empty(pairs.shape[1], TRADE)
        new["device"], new["peer"], new["day"] = *pairs, day.number
        earlier = self.trades[~involving(self.trades, pairs.ravel())]
        return replace(self, trades=np.append(earlier, new))

    def swap_permutation(self, day: ScoredDay) -> Array:
        """For each device, the one whose id it has kept since an earlier day, or itself."""
        whose = np.arange(len(self.roster), dtype=np.int32)
        earlier = self.trades[self.trades["day"] < day.number]
        for a, b in zip(
            self.rows_of(earlier["device"]), self.rows_of(earlier["peer"]), strict=True
        ):
            if self.places.swapped(a, b) or self.contacts.swapped(a, b):
                whose[a], whose[b] = b, a
        return whose

    def fixed(self) -> Array:
        """Mark the devices that spend most days at one AP, which are taken for equipment."""
        return np.asarray(self.roster["still_days"] > 0.6 * self.roster["days"])

    def close_day(self, day: ScoredDay, covered_h: float, whole: bool) -> "DeviceHistory":
        """After the day, of which the site was heard for `covered_h`."""
        whose = self.swap_permutation(day)
        kept = whose != np.arange(len(whose))
        return self._with_swaps_settled(day, whose, kept)._close_day(
            day, covered_h, kept | (not whole)
        )

    def _with_swaps_settled(self, day: ScoredDay, whose: Array, kept: Array) -> "DeviceHistory":
        """Two devices that keep each other's ids take their histories along."""
        roster, places, contacts = self.roster, self.places, self.contacts
        if kept.any():
            for name in _HISTORY:
                roster[name] = roster[name][whose]
            places = places.renamed(whose[places.node], places.key)
            contacts = contacts.renamed(whose[contacts.node], roster["device"][whose[self.peers()]])
        unseen = ~involving(self.trades, roster["device"][roster["present"]])
        trades = self.trades[unseen | (self.trades["day"] == day.number)]
        return DeviceHistory(roster, places, contacts, trades)

    def _close_day(self, day: ScoredDay, covered_h: float, unsettled: Array) -> "DeviceHistory":
        roster, places, contacts = self.roster, self.places, self.contacts
        present, alerted, repeating = roster["present"], roster["alerted"], self.repeating(day)
        unsettled = unsettled | alerted | repeating
        values = self.scores(day)
        values[unsettled] = np.nan
        jumps.learn(roster, values, jumps.kind_of_day(day.weekday))
        jumps.restart(roster, repeating)
        rate = np.where(repeating, 1, np.maximum(1 / (roster["days"] + 1.0), _ALTERNATION_RATE))
        more = np.bitwise_count(roster["alternation_hours"]) - roster["usual_alternation"]
        roster["usual_alternation"] += (
            present * rate * np.where(alerted, more.clip(max=_MOST_ALTERNATION), more)
        )
        still = places.total((places.hours > _ALL_DAY * covered_h) & (places.key >= 0)) > 0
        roster["still_days"] += (still & (places.total(places.hours > 0) == 1)) * np.uint16(
            day.days
        )
        roster["days"] += present * np.uint16(day.days)
        roster["seen_on"][present] = roster["unsettled_on"][unsettled] = day.number
        after = replace(
            self,
            places=places.close_day(day.number, day.weekend, alerted, repeating, np.array(False)),
            contacts=contacts.close_day(
                day.number, day.weekend, alerted, repeating, alerted[self.peers()]
            ),
        )
        for name in ("present", "alerted", "alternation_hours", "sums", "windows"):
            roster[name] = 0
        return after
