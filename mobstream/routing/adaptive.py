"""The adaptive forwarding rule, for routers that can talk to each other. It loads no library.

The published table is up to a day old, and lacks the nodes that are new. So each node adds what it
has seen for itself, and a message that already has many copies is slower to make more:

    offer = utility + meeting · exp(−hours since the node met the destination / fading_h)
    copy if offer + floor > adaptive_slack · (1 + copies)^copies_power · (best + hurdle)

The floor lets a message leave a source of which nothing is known. The hurdle stops copies among
nodes that are all of little use.
"""

import math
from typing import NamedTuple

from mobstream.routing.rule import RouteTable

REMEMBERED_S = 3 * 86400  # By then a meeting adds next to nothing.
DEFAULT_SLACK = 0.25
"""For a router that has no routes yet. It suits nodes that meet ten peers a day."""


class Rule(NamedTuple):
    """The constants. Fitted on the traces of docs/evaluation/accuracy.md; the optimum is broad."""

    meeting: float = 1.0
    fading_h: float = 8.0
    floor: float = 0.02
    hurdle: float = 0.05
    copies_power: float = 0.7

    def by_meeting(self, ago_s: float) -> float:
        """What a node adds to its utility for having met the destination that long ago."""
        return self.meeting * math.exp(-ago_s / 3600 / self.fading_h) * (ago_s <= REMEMBERED_S)

    def by_copies(self, copies: int) -> float:
        """How much stricter a message is after that many copies."""
        return float((1 + copies) ** self.copies_power)


RULE = Rule()


class Header(NamedTuple):
    """What travels with a message. A new one has the defaults."""

    best: float = 0.0
    copies: int = 0


class Router:
    """One node's side of the rule. Names are as the tables show them, and times are in seconds.

    >>> a, b = Router("a"), Router("b")
    >>> b.met("d", 0)
    >>> a.forward(None, Header(), "d", b.offer(None, "d", 0), 0)
    Header(best=1.0, copies=1)
    >>> b.forward(None, Header(1.0, 1), "d", a.offer(None, "d", 0), 0) is None
    True
    """

    def __init__(self, node: str) -> None:
        self._node, self._met_s = node, dict[str, float]()

    def met(self, peer: str, now_s: float) -> None:
        """Call it whenever a peer is in range. Old meetings are forgotten."""
        self._met_s.pop(peer, None)
        self._met_s[peer] = now_s
        while now_s - self._met_s[oldest := next(iter(self._met_s))] > REMEMBERED_S:
            del self._met_s[oldest]

    def offer(self, routes: RouteTable | None, destination: str, now_s: float) -> float:
        """What this node answers to a carrier that asks about a destination."""
        published = routes.towards(destination, [self._node])[0] if routes else 0.0
        ago_s = max(now_s - self._met_s.get(destination, -math.inf), 0)
        return published + RULE.by_meeting(ago_s)

    def forward(
        self,
        routes: RouteTable | None,
        header: Header,
        destination: str,
        offer: float,
        now_s: float,
    ) -> Header | None:
        """The header for both copies, if a peer that makes this `offer` should get one.

        The destination itself always gets the message, and need not be asked.
        """
        best = max(header.best, self.offer(routes, destination, now_s))
        slack = (routes and routes.adaptive_slack) or DEFAULT_SLACK
        if offer + RULE.floor > slack * RULE.by_copies(header.copies) * (best + RULE.hurdle):
            return Header(max(best, offer), header.copies + 1)
        return None
