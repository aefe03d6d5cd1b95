"""Choosing `forward_slack` by rehearsal: replaying the last days under ours and PRoPHET's rule."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from mobstream.events import DAY_MS, Array
from mobstream.routing.history import positions
from mobstream.routing.prophet import prophet
from mobstream.routing.simulator import Period, busiest, by_utility, score, taken_in
from mobstream.routing.trace import DAY_SLOTS, random_messages, slotted

DEFAULT = 0.8
MOST_EDGES = 12_000
"""In a window. A denser network is not rehearsed, and keeps the slack that it has."""
LOGGED = np.dtype([(name, "<i8") for name in ("device", "peer", "start", "end")])

_STEPS = np.array([-1.5, -0.6, 0.0, 0.6, 1.2])  # The slacks tried, as log(log slack / log DEFAULT).
TAKEN = np.dtype([("device", "<i8"), ("copies", "<f8", 1 + len(_STEPS))])
# What is aimed for, against PRoPHET: its delivery and a little more, unless that would take more
# than these shares of its transmissions or of its load on the busiest nodes.
_LEAD, _MOST_TRANSMISSIONS, _MOST_LOAD = 0.01, 0.67, 0.97
_MEMORY, _DOUBT = 0.85, 0.3
_DAYS = 3  # One for PRoPHET to learn in, one in which messages are born, and one for them to live.
_SETTLED, _THEN_EVERY_DAYS = 3, 3
_EVERY_SLOTS = 6
_MOST_CONTACTS, _WORK = 150_000, 6_000_000


@dataclass(frozen=True)
class Rehearsals:
    log: Array = field(default_factory=lambda: np.empty(0, LOGGED))
    """The contacts of the last days."""
    delivery: Array = field(default_factory=lambda: np.zeros(1 + len(_STEPS)))
    """Under PRoPHET and then each slack: a decaying sum over the rehearsals."""
    taken: Array = field(default_factory=lambda: np.empty(0, TAKEN))
    """The same of each device's copies. One day's busiest need not be the week's."""
    weight: Array = field(default_factory=lambda: np.zeros(()))
    """The same sum of the rehearsals' weights."""
    last_day: Array = field(default_factory=lambda: np.zeros((), np.int64))

    def logged(self, contacts: Array, midnight: int) -> "Rehearsals":
        recent = self.log[self.log["end"] > midnight - _DAYS * DAY_MS]
        return replace(self, log=np.append(recent, contacts))

    def is_due(self, today: int) -> bool:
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
        return round(float(DEFAULT ** np.exp(step * self.weight / (self.weight + _DOUBT))), 3)


def rehearsed(
    before: Rehearsals,
    devices: Array,
    sources: Array,
    today: tuple[int, int],
    liveliness: float,
    utilities_on: Callable[[int], Array],
) -> Rehearsals:
    """With the last two whole days replayed, each under the routes that were known at its start.

    `today` is the ordinal and the start of the day after them. `devices` are ascending ids, and
    `sources` the numbers of those among them that send. The days count for `liveliness`, up to 1.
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
    taken, row = np.empty(len(devices), TAKEN), positions(devices, before.taken["device"])
    taken["device"] = devices
    taken["copies"] = liveliness * np.stack([taken_in(run, messages) for run in runs], axis=1)
    taken["copies"][row[row >= 0]] += _MEMORY * before.taken["copies"][row >= 0]
    return replace(
        before,
        delivery=_MEMORY * before.delivery + liveliness * delivery,
        taken=taken,
        weight=np.array(_MEMORY * before.weight + liveliness),
    )


def _crossing(values: Array, level: float) -> float:
    """The step at which values that grow with it reach a level, or else the nearer end."""
    rising = np.maximum.accumulate(values) + 1e-9 * np.arange(len(values))
    return float(np.interp(level, rising, _STEPS))
