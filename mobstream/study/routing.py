"""`Trial`: random messages over a site's own contacts, under its routes and other policies."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import copy

import numpy as np
import pandas as pd

from mobstream.errors import UserError
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import FOR_EVER
from mobstream.model.events import DAY_MS, HOUR_MS, Array
from mobstream.pipeline.provisional import refreshed_routes
from mobstream.results.archive import Archive
from mobstream.results.store import StoredWindow
from mobstream.routing import simulator
from mobstream.routing.adaptive import DEFAULT_SLACK, RULE, Rule
from mobstream.routing.dtn7_simulator import through_dtn7
from mobstream.routing.policies import (
    bubble_ranks,
    by_adaptive_rule,
    by_utility,
    delegation,
    direct,
    epidemic,
    prophet,
    spray_and_wait,
)
from mobstream.routing.simulator import (
    DAY_SLOTS,
    NEVER,
    SLOT_MS,
    Period,
    for_any_destination,
    random_messages,
    slotted,
)
from mobstream.routing.store import Routes
from mobstream.routing.update import DEFAULT
from mobstream.study.contacts import Contacts
from mobstream.study.reading import scores

OURS, TABLE_ALONE, PROPHET = "mobstream", "mobstream, table alone", "PRoPHET"
# Set by hand, to bound a trial's time. Past so many exchanges, lasting contacts have fewer.
_MOST_MESSAGES, _MOST_EXCHANGES = 50_000, 1_000_000
_HEADINGS = {
    "delivery": ("Delivered", "{:.1%}"),
    "delay_h": ("Median delay", "{:.1f} h"),
    "transmissions": ("Copies a message", "{:.1f}"),
    "per_delivery": ("Copies a delivery", "{:.1f}"),
    "load": ("Busiest tenth", "{:.1f}"),
}


class Trial:
    """Every policy gets the same messages, and knows only the past. A mistake raises `UserError`.

    Messages are born once the first routes are out, and early enough to live their whole life.
    A node carries at most `buffer` messages, and at most `capacity` go each way in one exchange.
    """

    def __init__(
        self,
        contacts: Contacts,
        messages: int = 3000,
        ttl_ms: int = DAY_MS,
        seed: int = 0,
        buffer: int | None = None,
        capacity: int | None = None,
    ) -> None:
        if not 1 <= messages <= _MOST_MESSAGES:
            raise UserError(f"messages must be from 1 to {_MOST_MESSAGES:,}, not {messages}")
        if seed < 0:
            raise UserError(f"the seed must be 0 or more, not {seed}")
        limits = {"buffer": buffer, "capacity": capacity}
        for name, limit in limits.items():
            if limit is not None and not 1 <= limit <= _MOST_MESSAGES:
                raise UserError(f"{name} must be from 1 to {_MOST_MESSAGES:,}, not {limit}")
        self.contacts, spans, nodes = contacts, contacts.spans, len(contacts.devices)
        self._routes = list(self._published())
        if not self._routes:
            raise UserError("the stored windows have no routes; is `routing` among the `analyses`?")
        lifetime, slots = -(-ttl_ms // SLOT_MS), self._slot(contacts.observed(SLOT_MS))
        slots = slots[(slots >= self._routes[0].first) & (slots + lifetime <= slots[-1] + 1)]
        if not len(slots):
            raise UserError(
                f"too few windows: one must give routes, and {ttl_ms / HOUR_MS:g} h more must"
                " follow for the messages to live in"
            )
        sources = np.flatnonzero(contacts.senders)
        self.messages = random_messages(sources, np.arange(nodes), slots, messages, lifetime, seed)
        start_ms, end_ms = (spans[edge] - contacts.start for edge in ("start", "end"))
        every = int(np.clip((end_ms - start_ms).sum() // SLOT_MS // _MOST_EXCHANGES + 1, 1, 12))
        self.trace = slotted(nodes, spans["a"], spans["b"], start_ms, end_ms, every)._replace(
            buffer=buffer or NEVER, capacity=capacity or NEVER
        )

    def ours(self, slack: float | None = None) -> pd.Series:
        """Each window's routes in the next, with their own slack unless given another."""
        if slack is not None and not 0 <= slack <= 10:
            raise UserError(f"a slack must be from 0 to 10, not {slack}")
        periods = (p if slack is None else p._replace(slack=slack) for p in self._routes)
        return self._scored(by_utility(self.trace, self.messages, periods))

    def adaptive(self, slack: float | None = None, rule: Rule = RULE) -> pd.Series:
        """The same routes under the adaptive rule, with their own slack unless given another."""
        periods = (p._replace(adaptive_slack=slack or p.adaptive_slack) for p in self._routes)
        return self._scored(by_adaptive_rule(self.trace, self.messages, periods, rule))

    def refreshed(self, every_ms: int = 2 * HOUR_MS) -> "Trial":
        """The same trial, in which every node also hears the routes refreshed at that interval."""
        trial, contacts = copy(self), self.contacts
        periods = [*self._routes]
        with closing(Archive(contacts.data)) as archive:
            config = ConfigSnapshot.at(archive.journal, FOR_EVER)
            for window in contacts.windows[1:]:
                for ts in range(window.start + every_ms, window.manifest["end"], every_ms):
                    if routes := refreshed_routes(archive, config, ts, FOR_EVER):
                        periods.append(self._period(ts, routes))
        trial._routes = sorted(periods, key=lambda period: period.first)
        return trial

    def prophet(self) -> pd.Series:
        return self._scored(prophet(self.trace, self.messages))

    def delegation(self) -> pd.Series:
        return self._scored(delegation(self.trace, self.messages))

    def compare(self, slacks: Sequence[float] = ()) -> pd.DataFrame:
        """A row for each policy. `load` is the copies a message that the busiest tenth take in."""
        given = self.trace, self.messages
        rows = {
            OURS: self.adaptive(),
            TABLE_ALONE: self.ours(),
            **{f"{OURS}, slack {s:g}": self.ours(s) for s in slacks},
        }
        if self.trace.buffer == self.trace.capacity == NEVER:  # Its replay knows no limits.
            rows[f"{OURS} in dtn7"] = self._scored(through_dtn7(*given, self._routes).arrivals)
        rows |= {
            "Epidemic": self._scored(epidemic(*given)),
            PROPHET: self.prophet(),
            "Delegation": self.delegation(),
            "BubbleRap": self._scored(by_utility(*given, self._bubbles(), remember=False)),
            "Spray-and-Wait": self._scored(spray_and_wait(*given)),
            "Embedding norm": self._scored(by_utility(*given, self._scores("importance"))),
            "Embedding mobility": self._scored(by_utility(*given, self._scores("mobility"))),
            "Direct": self._scored(direct(*given)),
        }
        return pd.DataFrame(rows).T.rename_axis("policy")

    def description(self) -> str:
        """The messages and contacts of this trial, in words."""
        contacts, minutes = self.contacts, self.trace.every * SLOT_MS // 60_000
        first, last = (contacts.calendar.iso(ts)[:10] for ts in (contacts.start, contacts.end - 1))
        return (
            f"{len(self.messages.born):,} random messages with"
            f" {self.messages.lifetime * SLOT_MS / HOUR_MS:.3g} h to live among"
            f" {len(contacts.devices):,} devices, over {len(contacts.spans):,} contacts"
            f" from {first} to {last}; devices in contact exchange every {minutes} minutes"
        )

    def _slot(self, ts: Array | int) -> Array:
        """The first that starts then or later."""
        return np.asarray(-((self.contacts.start - ts) // SLOT_MS))

    def _after(self, window: StoredWindow) -> int:
        return int(self._slot(window.manifest["end"]))

    def _published(self) -> Iterator[Period]:
        for window in self.contacts.windows[:-1] or self.contacts.windows:
            if routes := Routes.of(window):
                yield self._period(window.manifest["end"], routes)

    def _period(self, ts: int, routes: Routes) -> Period:
        utility = routes.between(self.contacts.devices)
        adaptive_slack = routes.adaptive_slack or DEFAULT_SLACK
        return Period(int(self._slot(ts)), utility, routes.slack, adaptive_slack)

    def _scores(self, name: str) -> Iterator[Period]:
        """A device keeps its last score while it has no new one."""
        latest = pd.Series(0.0, self.contacts.devices)
        for window in self.contacts.windows:
            latest = scores(window)[name].reindex(latest.index).fillna(latest)
            yield Period(self._after(window), for_any_destination(latest.to_numpy()), DEFAULT)

    def _bubbles(self) -> Iterator[Period]:
        """Ranks are renewed each day, from all the contacts so far."""
        nodes, contacts, since = self.trace.nodes, self.trace.contacts, 0
        exchanges, days_met = np.zeros((2, nodes, nodes))
        for first in range(self._routes[0].first, int(contacts[-1, 0]) + 1, DAY_SLOTS):
            _, a, b = contacts[since : (since := int(contacts[:, 0].searchsorted(first)))].T
            met = np.bincount(a * nodes + b, minlength=nodes**2).reshape(nodes, nodes)
            exchanges, days_met = exchanges + met + met.T, days_met + (met + met.T > 0)
            yield Period(first, bubble_ranks(exchanges, days_met))

    def _scored(self, arrivals: Array) -> pd.Series:
        delivery, delay, transmissions, load = simulator.score(arrivals, self.messages)
        per_delivery = transmissions / delivery if delivery else np.nan
        values = delivery, delay * SLOT_MS / HOUR_MS, transmissions, per_delivery, load
        return pd.Series(values, list(_HEADINGS))


def shown(compared: pd.DataFrame) -> list[list[str]]:
    """The result of `Trial.compare` as text, with a row of headings first."""
    rows = [["Policy", *(heading for heading, _ in _HEADINGS.values())]]
    for policy, row in compared.iterrows():
        cells = ("-" if np.isnan(v) else _HEADINGS[name][1].format(v) for name, v in row.items())
        rows.append([policy, *cells])
    return rows
