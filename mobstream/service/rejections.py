"""Telling when most of what a feed sends is being rejected."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from mobstream.vitals import Feed

ORDINARY = (
    "late: .*|no fix: .*|.* set aside: .*|.*excluded.*|.* kept out|retained message is stale.*"
    "|log line is not a join or a leave|leave is from a radio .*|left out by .*"
    "|topic does not match .*|Mist topic is not .*|OwnTracks message is not a location"
    "|ESPresense id names a kind .*|Meraki (report is not of|client is not|observation has no) .*"
    "|RADIUS (packet is not a Start|session is not Wi-Fi|packet is for a session).*"
)
"""The reasons that a sound feed gives too: its input is about other things, or was kept, or was
left out on purpose. deploy/prometheus/rules.yml has the same pattern."""

# A feed is judged on its last half minute, or on as much of the last hour as holds ten records.
_RECENT_S, _LONGEST_S, _ENOUGH = 30, 3600, 10
_OVER_AFTER_S = 300


class _Step(NamedTuple):
    at: float
    events: int
    faults: Counter[str]


class Rejections:
    """Follows the journal's counts from the first that it is shown."""

    def __init__(self) -> None:
        self._events: Counter[str] | None = None
        self._faults: dict[str, Counter[str]] = {}
        self._steps = defaultdict[str, deque[_Step]](deque)

    def review(
        self, now_s: float, feeds: Iterable[Feed], rejects: Iterable[tuple[str, str, int]]
    ) -> str | None:
        """Take the counts as they stand at a monotonic time. Returns what is wrong, or None."""
        events, faults = Counter[str](), defaultdict[str, Counter[str]](Counter)
        for heard in feeds:
            events[heard["feed"]] += heard["events"]
        for feed, reason, count in rejects:
            if not re.fullmatch(ORDINARY, reason):
                faults[feed][reason] = count
        if self._events is not None:
            for feed in {*events, *faults}:
                more = faults[feed] - self._faults.get(feed, Counter())
                if (accepted := events[feed] - self._events[feed]) or more:
                    self._steps[feed].appendleft(_Step(now_s, accepted, more))
        self._events, self._faults = events, faults
        return "; ".join(filter(None, (self._judge(f, now_s) for f in sorted(self._steps)))) or None

    def _judge(self, feed: str, now_s: float) -> str | None:
        steps, events, faults, lately = self._steps[feed], 0, Counter[str](), False
        while steps and now_s - steps[-1].at > _LONGEST_S:
            steps.pop()
        for step in steps:
            if now_s - step.at > _RECENT_S and events + faults.total() >= _ENOUGH:
                break
            events += step.events
            faults.update(step.faults)
            lately |= bool(step.faults) and now_s - step.at < _OVER_AFTER_S
        rejected = faults.total()
        if not lately or rejected <= events or events + rejected < _ENOUGH:
            return None
        [(reason, _)] = faults.most_common(1)
        return (
            f"{rejected:,} of the last {events + rejected:,} from {feed} were rejected ({reason})"
        )
