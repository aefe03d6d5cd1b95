"""What the alerts know of each device: its history, and its day so far."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from mobstream.alerts import jumps
from mobstream.alerts.features import DailyFeatures, ScoredDay, top_contacts
from mobstream.alerts.habits import Habits, Time
from mobstream.model.events import Array, distinct, involving
from mobstream.model.state import State, conformed

# Set by hand; benchmarks/alerts.py measures the result.
_PLACE_UNIT_H, _CONTACT_UNIT_H = 0.5, 1 / 600  # See `Habits.unit_h`.
_KEPT_DAYS, _KEPT_DAYS_A_DAY_SEEN = 90, 14  # How long an absent device is remembered.
_ALTERNATION_FADE = 0.7  # For each day of presence.
_TRADE_DAYS = 7  # How long a swap is remembered.

ROSTER = np.dtype(
    [
        ("device", "<i8"),
        ("seen_on", "<u2"),  # The last day before today.
        ("days", "<u2"),
        ("unsettled_on", "<u2"),  # The last day that was no ground for tomorrow's mobility.
        ("usual_alternation", "<f4"),  # The most hours in a recent day, faded.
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
        before = conformed(state.get("roster"), ROSTER)
        ids = distinct(np.append(before["device"], devices))
        roster = np.zeros(len(ids), ROSTER)
        roster[ids.searchsorted(before["device"])] = before
        roster["device"] = ids
        return cls(
            roster,
            Habits.restored(state.get("places"), "place", ids, _PLACE_UNIT_H),
            Habits.restored(state.get("contacts"), "peer", ids, _CONTACT_UNIT_H),
            conformed(state.get("trades"), TRADE),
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
            "places": places.stored("place", ids),
            "contacts": contacts.stored("peer", ids),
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

    def new_share(self) -> Array:
        """The share of each device's day that went to places or company new to it."""
        return np.asarray(np.maximum(self.places.new_share(), self.contacts.new_share()))

    def with_swaps(self, partner: Array, day: ScoredDay) -> "DeviceHistory":
        """With the pairs of the day so far. `partner` is a device's own number if it has none."""
        ids, first = self.roster["device"], np.flatnonzero(partner > np.arange(len(partner)))
        new = np.empty(len(first), TRADE)
        new["device"], new["peer"], new["day"] = ids[first], ids[partner[first]], day.number
        return replace(self, trades=np.append(self.trades[self.trades["day"] < day.number], new))

    def partners(self, day: ScoredDay) -> tuple[Array, Array]:
        """Each device's partner today, or itself; and whether they swapped on a recent day too."""
        a, b = self.rows_of(self.trades["device"]), self.rows_of(self.trades["peer"])
        today, partner = (
            self.trades["day"] == day.number,
            np.arange(len(self.roster), dtype=a.dtype),
        )
        partner[a[today]], partner[b[today]] = b[today], a[today]
        again = ~today & (partner[a] == b)
        return partner, np.isin(partner, [a[again], b[again]])

    def close_day(self, day: ScoredDay, whole: bool) -> "DeviceHistory":
        """With the day learned. Its scores count only if the site was heard for the `whole` day."""
        roster, present, habits = self.roster, self.roster["present"], self._learned_habits(day)
        unsettled = roster["alerted"] | (not whole)
        values = np.where(unsettled[:, None], np.nan, self.scores(day))
        jumps.learn(roster, values, jumps.kind_of_day(day.weekday))
        roster["samples"][roster["alerted"]] = 0  # Its routine may have changed.
        faded = roster["usual_alternation"] * np.where(present, _ALTERNATION_FADE, 1)
        roster["usual_alternation"] = np.fmax(faded, np.bitwise_count(roster["alternation_hours"]))
        roster["days"] += present * np.uint16(day.days)
        roster["seen_on"][present] = roster["unsettled_on"][unsettled] = day.number
        for name in ("present", "alerted", "alternation_hours", "sums", "windows"):
            roster[name] = 0
        trades = self.trades[self.trades["day"] > day.number - _TRADE_DAYS]
        return DeviceHistory(roster, *habits, trades)

    def _learned_habits(self, day: ScoredDay) -> tuple[Habits, Habits]:
        """A swapped or cloned day is not learned. A pair that stays swapped trades its habits."""
        (partner, again), places, contacts = self.partners(day), self.places, self.contacts
        own = np.arange(len(partner), dtype=partner.dtype)
        whose, learned = np.where(again, partner, own), again | (partner == own)
        learned &= ~self.roster["alerted"] | (self.roster["alternation_hours"] == 0)
        if again.any():
            places = places.renamed(whose[places.node], places.key)
            peers = self.roster["device"][whose[self.peers()]]
            contacts = contacts.renamed(whose[contacts.node], peers)
        met = learned[contacts.node] & learned[self.rows_of(contacts.key)]
        return places.close_day(learned[places.node]), contacts.close_day(met)
