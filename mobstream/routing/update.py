"""One window's update: from its contacts to routes for the next, and the state that it hands on.

Both slacks are chosen by a backtest, which replays the last days under our two rules and under
PRoPHET's. Its constants were fitted on the traces of docs/evaluation/accuracy.md.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import DAY_MS, Array
from mobstream.model.state import State, decode_state, encode_state
from mobstream.routing.adaptive import DEFAULT_SLACK
from mobstream.routing.history import ContactHistory, WindowContacts, advanced, positions
from mobstream.routing.policies import by_adaptive_rule, by_utility, prophet
from mobstream.routing.simulator import (
    DAY_SLOTS,
    Period,
    busiest,
    random_messages,
    score,
    slotted,
    taken_in,
)
from mobstream.routing.utility import (
    ForecastPeriod,
    Network,
    group_targets,
    joined,
    network_of,
    node_targets,
    place_targets,
    relay_utilities,
    traits_of,
    utilities,
)

DEFAULT = 0.8
"""The slack before the first backtest."""
MOST_EDGES = 12_000
"""In a window. A denser network is not backtested, and keeps the slack that it has."""
LOGGED = np.dtype([(name, "<i8") for name in ("device", "peer", "start", "end")])
LoggedContacts: TypeAlias = NDArray[np.void]

_STEPS = np.array([-1.5, -0.6, 0.0, 0.6, 1.2])  # The slacks tried, as log(log slack / log DEFAULT).
TAKEN = np.dtype([("device", "<i8"), ("copies", "<f8", 1 + len(_STEPS))])
CopiesTaken: TypeAlias = NDArray[np.void]
# What is aimed for, against PRoPHET: its delivery and a little more, unless that would take more
# than these shares of its transmissions or of its load on the busiest nodes.
_LEAD, _MOST_TRANSMISSIONS, _MOST_LOAD = 0.01, 0.8, 0.97
# What is left of the earlier backtests at each new one, and the weight that `DEFAULT` keeps.
_DECAY, _PRIOR_WEIGHT = 0.85, 0.3
_ADAPTIVE_STEPS = np.array([-2.0, -0.9, 0.0, 0.7, 1.5])  # As log₂(DEFAULT_SLACK / slack).
# Until backtests outweigh it, the adaptive slack falls with this power of a node's peers a day.
_BY_PEERS, _USUAL_PEERS, _ADAPTIVE_PRIOR_WEIGHT = 0.35, 10, 0.5
_DAYS = 3  # One for PRoPHET to learn in, one in which messages are born, and one for them to live.
_SETTLED, _THEN_EVERY_DAYS = 3, 3
"""Backtests run daily until their weights sum to the first, and then so many days apart."""
_EVERY_SLOTS = 6
_MOST_CONTACTS, _WORK = 150_000, 6_000_000
"""The most exchanges that are replayed, and the exchanges times messages that are aimed for."""

EVERY_PAIR_UP_TO = 1000
"""With more nodes than this, only listed destinations get routes, up to `MOST_CELLS` in all."""
MOST_CELLS = 10_000_000  # Both are set by hand; docs/evaluation/speed.md has their cost.
_NO_IDS = np.empty(0, np.int64)


@dataclass(frozen=True)
class SlackBacktest:
    """The contacts to replay, and how each slack has done in the replays so far."""

    log: LoggedContacts = field(default_factory=lambda: np.empty(0, LOGGED))
    """The contacts of the last days."""
    delivery: Array = field(default_factory=lambda: np.zeros(1 + len(_STEPS)))
    """Under PRoPHET and then each slack: a decaying sum over the backtests."""
    taken: CopiesTaken = field(default_factory=lambda: np.empty(0, TAKEN))
    """The same of each device's copies. One day's busiest need not be the week's."""
    weight: Array = field(default_factory=lambda: np.zeros(()))
    """The same sum of the backtests' weights."""
    last_day: Array = field(default_factory=lambda: np.zeros((), np.int64))
    adaptive_lead: Array = field(default_factory=lambda: np.zeros(len(_ADAPTIVE_STEPS)))
    """The same sum of the adaptive rule's delivery less PRoPHET's, for each of its slacks."""
    adaptive_weight: Array = field(default_factory=lambda: np.zeros(()))
    """As `weight`, but format 1 did not test this rule."""

    def logged(self, contacts: LoggedContacts, midnight: int) -> "SlackBacktest":
        """With these contacts added, less those that ended `_DAYS` days before `midnight`."""
        recent = self.log[self.log["end"] > midnight - _DAYS * DAY_MS]
        return replace(self, log=np.append(recent, contacts))

    def is_due(self, today: int) -> bool:
        """Whether to run a backtest on the day with this ordinal."""
        pause = _THEN_EVERY_DAYS if self.weight >= _SETTLED else 1
        return bool(len(self.log) and today - self.last_day >= pause)

    def slack(self) -> float:
        """Near `DEFAULT` while there is little to go by."""
        copies, delivery = self.taken["copies"], self.delivery / max(self.weight, 1e-9)
        if not (self.weight and copies[:, 0].any()):
            return DEFAULT
        sent, load = copies.sum(axis=0), busiest(copies)
        step = min(
            _crossing(delivery[1:], delivery[0] + _LEAD),
            _crossing(sent[1:] / sent[0], _MOST_TRANSMISSIONS),
            _crossing(load[1:] / load[0], _MOST_LOAD),
        )
        return round(
            float(DEFAULT ** np.exp(step * self.weight / (self.weight + _PRIOR_WEIGHT))), 3
        )

    def adaptive_slack(self, peers_a_day: float) -> float:
        """The strictest that delivers as much as PRoPHET. More peers take more copies."""
        tested = DEFAULT_SLACK / 2 ** _crossing(self.adaptive_lead, 0, _ADAPTIVE_STEPS)
        expected = DEFAULT_SLACK * (_USUAL_PEERS / max(peers_a_day, 1)) ** _BY_PEERS
        trust = self.adaptive_weight / (self.adaptive_weight + _ADAPTIVE_PRIOR_WEIGHT)
        return round(float(tested**trust * expected ** (1 - trust)), 3)


def backtested(
    before: SlackBacktest,
    devices: Array,
    sources: Array,
    today: tuple[int, int],
    activity: float,
    utilities_on: Callable[[int], Array],
) -> SlackBacktest:
    """With the last two whole days replayed, each under the routes that were known at its start.

    `today` is the ordinal and the start of the day after them. `devices` are ascending ids, and
    `sources` the numbers of those among them that send. The days count for `activity`, up to 1.
    """
    (day, midnight), log = today, before.log
    before, origin = replace(before, last_day=np.array(day)), midnight - _DAYS * DAY_MS
    a, b = positions(devices, log["device"]), positions(devices, log["peer"])
    start, end = (log[edge].clip(origin, midnight) - origin for edge in ("start", "end"))
    kept = (a >= 0) & (b >= 0) & (end > start)
    trace = slotted(len(devices), a[kept], b[kept], start[kept], end[kept], _EVERY_SLOTS)
    if not (0 < len(trace.contacts) <= _MOST_CONTACTS and len(sources) and len(devices) > 1):
        return before
    count = int(np.clip(_WORK // len(trace.contacts), 200, 1000))
    born = np.arange(DAY_SLOTS, 2 * DAY_SLOTS)
    messages = random_messages(sources, np.arange(len(devices)), born, count, DAY_SLOTS, seed=day)
    tables = [(DAY_SLOTS * (_DAYS - ago), utilities_on(day - ago)) for ago in (2, 1)]
    runs = [prophet(trace, messages)]
    for slack in DEFAULT ** np.exp(_STEPS):
        runs.append(by_utility(trace, messages, [Period(*table, slack) for table in tables]))
    delivery = np.array([score(run, messages).delivery for run in runs])
    lead = np.full(len(_ADAPTIVE_STEPS), -delivery[0])
    for number, slack in enumerate(DEFAULT_SLACK / 2**_ADAPTIVE_STEPS):
        periods = [Period(*table, adaptive_slack=slack) for table in tables]
        lead[number] += score(by_adaptive_rule(trace, messages, periods), messages).delivery
    taken, row = np.empty(len(devices), TAKEN), positions(devices, before.taken["device"])
    taken["device"] = devices
    taken["copies"] = activity * np.stack([taken_in(run, messages) for run in runs], axis=1)
    taken["copies"][row[row >= 0]] += _DECAY * before.taken["copies"][row >= 0]
    return replace(
        before,
        delivery=_DECAY * before.delivery + activity * delivery,
        taken=taken,
        weight=np.array(_DECAY * before.weight + activity),
        adaptive_lead=_DECAY * before.adaptive_lead + activity * lead,
        adaptive_weight=np.array(_DECAY * before.adaptive_weight + activity),
    )


def _crossing(values: Array, level: float, steps: Array = _STEPS) -> float:
    """The step at which values that grow with it reach a level, or else the nearer end."""
    rising = np.maximum.accumulate(values) + 1e-9 * np.arange(len(values))
    return float(np.interp(level, rising, steps))


class RoutingScope(NamedTuple):
    """What the operator has listed, as ids. Places and groups are ascending."""

    members: Array = _NO_IDS
    gateways: Array = _NO_IDS
    places: Array = _NO_IDS
    groups: Array = _NO_IDS

    @property
    def devices(self) -> Array:
        return np.append(self.members, self.gateways)

    def roles(self, devices: Array) -> tuple[Array, Array]:
        """Which carry messages, and which only receive. With no members, all others carry."""
        gateway = np.isin(devices, self.gateways)
        carries = np.isin(devices, self.members) if len(self.members) else ~gateway
        return carries, gateway & ~carries

    def take_part(self, devices: Array) -> Array:
        return np.asarray(np.logical_or(*self.roles(devices)))


class ForecastInputs(NamedTuple):
    """What is known at a window's end, besides the window's contacts."""

    period: ForecastPeriod
    midnight: int
    """The start of the coming day, which may have begun."""
    vectors_of: Callable[[Array], Array | None] = lambda _devices: None
    group_of: Callable[[Array], Array] = lambda devices: np.full(len(devices), -1)
    unrouted: Array = _NO_IDS
    """Devices that get no routes unless they are listed, since they are unlikely to return."""


@dataclass(frozen=True)
class RoutingState:
    """What routing hands from one window to the next."""

    history: ContactHistory = field(default_factory=ContactHistory)
    backtest: SlackBacktest = field(default_factory=SlackBacktest)

    def stored(self) -> State:
        return encode_state(self.history) | encode_state(self.backtest)

    @classmethod
    def restored(cls, state: State) -> "RoutingState":
        """From what `stored` gave, or with no history if `state` is empty."""
        return cls(decode_state(ContactHistory, state), decode_state(SlackBacktest, state))

    def is_crowded(self, nodes: int) -> bool:
        """Too large for every pair. A large site stays so through its nights and weekends."""
        return max(nodes, self.history.largest_day()) > EVERY_PAIR_UP_TO


class Routing(NamedTuple):
    """Nodes are given by their rows in `state.history.nodes`."""

    state: RoutingState
    carriers: Array
    destinations: Array
    utility: Array
    """Carriers by destinations; the listed places and groups follow those that are nodes."""
    relays: Array
    """A utility for every node."""
    slack: float
    adaptive_slack: float


def update(
    before: RoutingState,
    window: WindowContacts,
    contacts: LoggedContacts,
    scope: RoutingScope,
    forecast: ForecastInputs,
) -> Routing:
    """Add a window to the state, and make the routes for the coming period.

    `contacts` are those of the window, or none if it is not to be backtested.
    """
    crowded = before.is_crowded(len(window.devices))
    largest = max(len(window.devices), before.history.largest_day())
    most_nodes = 2 * largest if crowded else EVERY_PAIR_UP_TO
    history = advanced(before.history, window, most_nodes, scope.devices)
    devices = history.nodes["device"]
    backtest = before.backtest.logged(contacts, forecast.midnight)
    if backtest.is_due(forecast.period.day) and history.days[-1] < forecast.period.day - 2:
        backtest = _backtest_history(backtest, history, scope, forecast)
    included = scope.take_part(devices) if crowded else np.ones(len(devices), bool)
    included &= ~np.isin(devices, np.setdiff1d(forecast.unrouted, scope.devices))
    carriers = destinations = _NO_IDS
    utility = np.empty((0, 0), np.float32)
    if included.any() and (any(map(len, scope)) or not crowded):
        network = network_of(history, forecast.period, included, *scope.roles(devices))
        nodes, utility = _routes(network, history.visits, scope, forecast)
        carriers = np.flatnonzero(included)
        destinations = carriers[nodes]
    relays = relay_utilities(traits_of(history.nodes, history.days, forecast.period))
    state, degree = RoutingState(history, backtest), history.nodes["degree"][included]
    adaptive_slack = backtest.adaptive_slack(degree.sum() / max(np.count_nonzero(degree), 1))
    return Routing(state, carriers, destinations, utility, relays, backtest.slack(), adaptive_slack)


def _routes(
    network: Network, visits: Array, scope: RoutingScope, forecast: ForecastInputs
) -> tuple[Array, Array]:
    """The nodes that are destinations, and the utilities. Gateways come before members."""
    devices = network.devices
    nodes, gateway = np.arange(len(devices)), np.isin(devices, scope.gateways)
    if len(devices) > EVERY_PAIR_UP_TO:
        nodes = np.append(nodes[gateway], nodes[np.isin(devices, scope.members) & ~gateway])
        nodes = np.sort(nodes[: MOST_CELLS // len(devices)])
    parts = [node_targets(network, nodes)]
    if len(scope.places):
        parts.append(place_targets(network, visits, scope.places))
    if len(scope.groups):
        parts.append(group_targets(network, forecast.group_of(devices), scope.groups))
    return nodes, utilities(network, joined(parts), forecast.vectors_of(devices))


def _backtest_history(
    before: SlackBacktest, history: ContactHistory, scope: RoutingScope, forecast: ForecastInputs
) -> SlackBacktest:
    """The embedding is left out: only today's is at hand, and it has seen the days in question."""
    devices = history.nodes["device"]
    included, (carries, barred) = scope.take_part(devices), scope.roles(devices)
    if np.count_nonzero(included) > EVERY_PAIR_UP_TO:
        return before

    def utilities_on(day: int) -> Array:
        network = network_of(history.before(day), ForecastPeriod(day), included, carries, barred)
        return utilities(network, node_targets(network, np.arange(len(network.devices))))

    today, sources = (forecast.period.day, forecast.midnight), np.flatnonzero(carries[included])
    # A quiet weekend says little about the week.
    meetings = history.nodes["degree"][included].sum(axis=0)[: len(history.days)]
    replayed = np.isin(forecast.period.day - history.days, [1, 2])
    activity = float(meetings[replayed].sum() / max(2 * meetings.max(), 1))
    return backtested(before, devices[included], sources, today, activity, utilities_on)
