"""Choosing `forward_slack` by rehearsal: replaying the last days under ours and PRoPHET's rule."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from mobstream.events import DAY_MS, Array
from mobstream.routing.history import positions
from mobstream.routing.prophet import prophet
from mobstream.routing.simulator import Period, by_utility, score
from mobstream.routing.trace import DAY_SLOTS, random_messages, slotted

DEFAULT = 0.8
MOST_EDGES = 12_000
"""In a window. A denser network is not rehearsed, and keeps the slack that it has."""
LOGGED = np.dtype([(name, "<i8") for name in ("device", "peer", "start", "end")])

_STEPS = np.array([-1.2, -0.5, 0.0, 0.5, 1.0])  # The slacks tried, as log(log slack / log DEFAULT).
# What is aimed for, against PRoPHET: its delivery and a little more, unless that would take more
# than these shares of its transmissions or of its load on the busiest nodes.
_LEAD, _MOST_TRANSMISSIONS, _MOST_LOAD = 0.01, 0.67, 0.96
_MEMORY, _DOUBT = 0.85, 0.3
_DAYS = 3  # One for PRoPHET to learn in, one in which messages are born, and one for them to live.
_SETTLED, _THEN_EVERY_DAYS = 3, 3
_EVERY_SLOTS = 6
_MOST_CONTACTS, _WORK = 150_000, 10_000_000


@dataclass(frozen=True)
class Rehearsals:
    log: Array = field(default_factory=lambda: np.empty(0, LOGGED))
    """The contacts of the last days."""
    tally: Array = field(default_factory=lambda: np.zeros((1 + len(_STEPS), 3)))
    """Delivery, transmissions and load, for PRoPHET and then each slack: a decaying sum."""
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
        if not self.weight:
            return DEFAULT
        theirs, ours = self.tally[0] / self.weight, self.tally[1:] / self.weight
        spent = (ours[:, 1:] / theirs[1:] / [_MOST_TRANSMISSIONS, _MOST_LOAD]).max(axis=1)
        step = min(_crossing(spent, 1), _crossing(ours[:, 0], theirs[0] + _LEAD))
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
    if not (0 < len(trace.contacts) <= _MOST_CONTACTS and len(sources)):
        return before
    count = int(np.clip(_WORK // len(trace.contacts), 200, 1000))
    born = np.arange(DAY_SLOTS, 2 * DAY_SLOTS)
    messages = random_messages(sources, np.arange(len(devices)), born, count, DAY_SLOTS, seed=day)
    scores = [score(prophet(trace, messages), messages)]
    if not scores[0].transmissions:
        return before
    tables = [(DAY_SLOTS * (_DAYS - ago), utilities_on(day - ago)) for ago in (2, 1)]
    for slack in DEFAULT ** np.exp(_STEPS):
        periods = [Period(first, utility, slack) for first, utility in tables]
        scores.append(score(by_utility(trace, messages, periods), messages))
    found = [(each.delivery, each.transmissions, each.load) for each in scores]
    return replace(
        before,
        tally=_MEMORY * before.tally + liveliness * np.array(found),
        weight=np.array(_MEMORY * before.weight + liveliness),
    )


def _crossing(values: Array, level: float) -> float:
    """The step at which values that grow with it reach a level, or else the nearer end."""
    rising = np.maximum.accumulate(values) + 1e-9 * np.arange(len(values))
    return float(np.interp(level, rising, _STEPS))
