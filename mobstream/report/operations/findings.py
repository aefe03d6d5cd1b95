"""What a period's days add up to, and how that compares with the period before.

A figure covers every day that has data. A change covers only the days that can be compared with
their match in the period before, so that a gap never reads as a fall.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mobstream.model.alert import SEVERITIES, Alert, strongest_first
from mobstream.model.calendar import Window
from mobstream.report.operations.reading import Day, Use, Uses

FAULTS = ("dead", "overloaded", "bad roaming", "idle")
"""The findings of `aps`, the worst first."""
# Both are set by hand.
LOW_SHARE = 0.5  # Of a room's seats, at its peak.
LOW_HOURS_A_DAY = 1


class Change(NamedTuple):
    """A figure on the days that can be compared. None is a count that is withheld."""

    now: float | None
    before: float | None


class Matched(NamedTuple):
    """The days that can be compared, and their matches in the period before."""

    now: list[Day]
    before: list[Day]

    @classmethod
    def of(cls, now: list[Day], before: list[Day], fit: Callable[[Day], bool]) -> "Matched":
        pairs = [pair for pair in zip(now, before, strict=True) if all(map(fit, pair))]
        return cls([day for day, _ in pairs], [day for _, day in pairs])

    def change(self, figure: Callable[[list[Day]], float]) -> Change | None:
        return Change(figure(self.now), figure(self.before)) if self.now else None


class Place(NamedTuple):
    """A room, a building or the site."""

    name: str
    use: Use
    days: int
    """Those with data, on which it was known."""
    compared: tuple[Use, Use] | None
    """Now and before, on the days that can be compared."""

    @property
    def share(self) -> float | None:
        """Of its seats, at its peak."""
        seats, peak = self.use.seats, self.use.peak
        return peak / seats if seats and peak is not None else None

    def change(self, figure: str) -> Change | None:
        return Change(*(getattr(use, figure) for use in self.compared)) if self.compared else None


class Fault(NamedTuple):
    """One finding about one AP."""

    ap: str
    finding: str
    days: int
    last: Day
    change: Change | None


class AlertKind(NamedTuple):
    """The alerts of one kind."""

    kind: str
    raised: Counter[str]
    """By severity."""
    earlier: int
    """Those that were raised before the period, and lasted into it."""
    change: Change | None


class Findings:
    """All the figures of a report. `alerts` has every one raised before the period's end."""

    def __init__(self, days: list[Day], before: list[Day], alerts: list[Alert], min_count: int):
        self.days, self.before, self.min_count = days, before, min_count
        self.span = Window(days[0].span.start, days[-1].span.end)
        self.kept = [day for day in days if day.uses and not day.expired]
        """The days of which AP findings and alerts remain."""
        self.for_places = Matched.of(days, before, lambda day: day.sound)
        self.for_aps = Matched.of(days, before, lambda day: day.sound and not day.expired)
        # A feed that stops makes a poor day, and its alert must still count.
        self.for_alerts = Matched.of(
            days, before, lambda day: bool(day.uses) and day.closed and not day.expired
        )

        places = _places(days, self.for_places)
        [self.site], self.buildings, self.rooms = map(
            places.__getitem__, ("site", "building", "room")
        )
        self.over = [room for room in self.rooms if room.use.hours_over]
        # A withheld count of a room can hide two APs' small counts.
        self.small_seats = int(2 * (min_count - 1) / LOW_SHARE)
        """A room with no more seats could be half full of people who are withheld."""
        self.judged = [room for room in self.rooms if (room.use.seats or 0) > self.small_seats]
        low = (room for room in self.judged if _is_under_used(room.use, room.days))
        self.under_used = sorted(low, key=lambda room: (-_spare_seats(room.use), room.name))

        self.faults = _faults(self.kept, self.for_aps)

        self._all_alerts = alerts
        start = self.span.start
        lasting = (a for a in alerts if a.ts >= start or a.end is None or a.end > start)
        self.alerts = sorted(lasting, key=strongest_first)
        """Those raised in the period, or lasting into it, the worst first."""
        self.raised = Counter(alert.severity for alert in self.alerts if alert.ts >= start)
        self.alert_kinds = self._alert_kinds()

    def over_change(self) -> Change | None:
        """In the number of rooms that were over capacity."""
        return _rooms_change(self.rooms, lambda use: use.hours_over > 0)

    def under_used_change(self) -> Change | None:
        days = count_days(self.for_places.now)
        return _rooms_change(self.judged, lambda use: _is_under_used(use, days))

    def faulty(self, finding: str | None = None) -> int:
        """The number of APs with that finding, or with any."""
        return _faulty(self.kept, finding)

    def faulty_change(self, finding: str | None = None) -> Change | None:
        return self.for_aps.change(lambda days: _faulty(days, finding))

    def alerts_change(self, wanted: Callable[[Alert], bool]) -> Change | None:
        """In the number of such alerts that were raised."""
        times = [alert.ts for alert in self._all_alerts if wanted(alert)]
        return self.for_alerts.change(
            lambda days: sum(day.span.start <= ts < day.span.end for day in days for ts in times)
        )

    def _alert_kinds(self) -> list[AlertKind]:
        def of(kind: str) -> AlertKind:
            alerts = [alert for alert in self.alerts if alert.kind == kind]
            raised = Counter(alert.severity for alert in alerts if alert.ts >= self.span.start)
            change = self.alerts_change(lambda alert: alert.kind == kind)
            return AlertKind(kind, raised, len(alerts) - raised.total(), change)

        kinds = map(of, sorted({alert.kind for alert in self._all_alerts}))
        seen = (k for k in kinds if k.raised or k.earlier or (k.change and k.change.before))
        return sorted(seen, key=lambda k: [-k.raised[level] for level in reversed(SEVERITIES)])


def count_days(days: Iterable[Day]) -> int:
    return sum(day.dates.days for day in days)


def _total(days: Sequence[Day]) -> tuple[Uses, Counter[tuple[str, str]]]:
    """Each place's use, and the number of days on which it was known."""
    uses: Uses = {}
    known: Counter[tuple[str, str]] = Counter()
    for day in days:
        length = day.dates.days
        for key, use in day.uses.items():
            uses[key] = uses[key].then(use) if key in uses else use
            known[key] += length
    return uses, known


def _places(days: list[Day], matched: Matched) -> dict[str, list[Place]]:
    """By level, the longest over capacity first, and then the fullest.

    A place that the inventory gained or lost on the way is not compared.
    """
    (uses, known), (now, known_now), (before, known_before) = map(_total, (days, *matched))
    levels: dict[str, list[Place]] = {"site": [], "building": [], "floor": [], "room": []}
    whole = count_days(matched.now)
    for key, use in sorted(uses.items()):
        alike = whole and known_now[key] == known_before[key] == whole
        compared = (now[key], before[key]) if alike else None
        levels[key[0]].append(Place(key[1], use, known[key], compared))
    for places in levels.values():
        places.sort(key=lambda p: (-p.use.hours_over, -(p.share or 0), -(p.use.peak or 0)))
    return levels


def _is_under_used(use: Use, days: int) -> bool:
    never_filled = (use.peak or 0) < LOW_SHARE * (use.seats or 0)
    return never_filled or use.hours_used < LOW_HOURS_A_DAY * days


def _spare_seats(use: Use) -> int:
    return (use.seats or 0) - (use.peak or 0)


def _rooms_change(rooms: list[Place], holds: Callable[[Use], bool]) -> Change | None:
    pairs = [room.compared for room in rooms if room.compared]
    return Change(*(sum(map(holds, uses)) for uses in zip(*pairs, strict=True))) if pairs else None


def _faulty(days: list[Day], finding: str | None) -> int:
    return len({ap for day in days for ap, found in day.faults if finding in (None, found)})


def _faults(days: list[Day], matched: Matched) -> list[Fault]:
    def days_with(some: list[Day]) -> Counter[tuple[str, str]]:
        return Counter(fault for day in some for fault in [*day.faults] * day.dates.days)

    counts, now, before = map(days_with, (days, *matched))
    last = {fault: day for day in days for fault in day.faults}
    faults = (
        Fault(*key, count, last[key], Change(now[key], before[key]) if matched.now else None)
        for key, count in counts.items()
    )
    return sorted(faults, key=lambda fault: (FAULTS.index(fault.finding), -fault.days, fault.ap))
