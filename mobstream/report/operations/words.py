"""The findings in plain words: the summary, what the data lack, and single figures."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from mobstream.model.alert import CRITICAL, INFO, WARNING
from mobstream.model.calendar import Calendar
from mobstream.report.operations.findings import FAULTS, Change, Findings, Matched, count_days
from mobstream.report.operations.period import Period, day_name
from mobstream.report.operations.reading import Day

WITHHELD, UNKNOWN = "few", "–"
ALERT_NAMES = {
    "ap_silent": "Silent AP",
    "outage": "Outage",
    "feed_silent": "Feed stopped",
    "feed_unheard": "Feed never heard",
    "surge": "Unusual crowd",
    "over_capacity": "Room over capacity",
    "overload": "Overloaded AP",
    "flapping": "Clients flapping between APs",
    "network_change": "Unusual day",
    "broker_drops": "Messages lost",
    "session_lost": "Broker session lost",
}
_MOST_NAMED = 4


def number(value: float | None) -> str:
    """
    >>> number(1200), number(2.25001), number(0.08), number(None)
    ('1,200', '2.3', '0.1', 'few')
    """
    return WITHHELD if value is None else f"{value:,.1f}".removesuffix(".0")


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if number(count) == '1' else 's'}"


def moment(ts: int | None, calendar: Calendar) -> str:
    if ts is None:
        return UNKNOWN
    local = calendar.local(ts)
    return f"{day_name(local)}, {local:%H:%M}"


def difference(change: Change | None) -> str:
    """For a table. No difference can be taken from a withheld count.

    >>> [difference(Change(*pair)) for pair in ((9, 7), (1.5, 2), (3, 3), (6, None), (None, 6))]
    ['+2', '−0.5', 'same', 'up from few', 'down from 6']
    """
    if change is None:
        return UNKNOWN
    now, before = change
    if now is None or before is None:
        return "same" if now == before else f"{_direction(change)} from {number(before)}"
    size = number(abs(now - before))
    return "same" if size == "0" else f"{'+' if now > before else '−'}{size}"


def trend(change: Change | None, matched: Matched, days: Sequence[Day]) -> str:
    """Beside a headline figure, which covers more days than the change if some do not match."""
    if change is None:
        return "no comparison"
    now, before = map(number, change)
    if len(matched.now) < len(days):
        return (
            f"{now} against {before} before, on {counted(count_days(matched.now), 'matching day')}"
        )
    return "as before" if now == before else f"{_direction(change)} from {before}"


def basis(matched: Matched, days: Sequence[Day]) -> str:
    """What a section's changes rest on. It is empty if that is the whole period."""
    if not matched.now:
        return "No change is given, since no day can be compared with its match before."
    if len(matched.now) == len(days):
        return ""
    return (
        f"Changes cover only the {count_days(matched.now)} of {count_days(days)} days that can be"
        " compared with their match before."
    )


def summary(found: Findings, calendar: Calendar) -> Iterator[str]:
    """A sentence or two for each section."""
    yield _peak(found, calendar)
    yield from _rooms(found)
    if not found.kept:
        yield "AP faults and alerts are no longer kept for these dates."
        return
    yield _aps(found)
    yield _alerts(found, calendar)


def headlines(found: Findings) -> Iterator[tuple[str, str, str]]:
    """Each is a figure, its name, and its trend. What cannot be known is left out."""

    def of_places(change: Change | None) -> str:
        return trend(change, found.for_places, found.days)

    yield number(found.site.use.peak), "People at the peak", of_places(found.site.change("peak"))
    if any(room.use.seats for room in found.rooms):
        yield number(len(found.over)), "Rooms over capacity", of_places(found.over_change())
    if found.judged:
        yield (
            number(len(found.under_used)),
            "Under-used rooms",
            of_places(found.under_used_change()),
        )
    if found.kept:
        change = trend(found.faulty_change(), found.for_aps, found.days)
        yield number(found.faulty()), "APs with a fault", change
        serious = found.alerts_change(lambda alert: alert.severity != INFO)
        count = found.raised[CRITICAL] + found.raised[WARNING]
        yield number(count), "Warnings or worse", trend(serious, found.for_alerts, found.days)


def caveats(found: Findings) -> Iterator[str]:
    """What is missing from either period, and how their calendars differ."""
    yield from _gaps(found.days, "This period")
    if any(day.uses for day in found.before):
        yield from _gaps(found.before, "The period before")
    else:
        yield "The period before has no data, so there is nothing to compare with."
    now, before = ([day.kind for day in days] for days in (found.days, found.before))
    if now != before and found.for_places.now:
        yield (
            f"The calendar differs: this period has {_kinds(found.days)}, and the one before had"
            f" {_kinds(found.before)}."
        )


def _peak(found: Findings, calendar: Calendar) -> str:
    site = found.site
    if not site.use.peak:
        return (
            "The site never had enough people for a count to be shown."
            if site.use.peak is None
            else "Nobody was counted on the site."
        )
    people = f"{site.use.peak:,} {'person' if site.use.peak == 1 else 'people'}"
    text = f"The site was busiest on {moment(site.use.peak_ts, calendar)}, with {people}"
    text += f", or {site.share:.0%} of its seats." if site.share else "."
    change = site.change("peak")
    if change and change.now and change.before and len(found.for_places.now) == len(found.days):
        growth = change.now / change.before - 1
        side = f"{abs(growth):.0%} {'above' if growth > 0 else 'below'}"
        text += f" That is {'level with' if abs(growth) <= 0.005 else side} the period before."
    return text


def _rooms(found: Findings) -> Iterator[str]:
    if not any(room.use.seats for room in found.rooms):
        lacking = "gives no room a capacity" if found.rooms else "names no rooms, or there is none"
        yield f"Crowding and under-use cannot be judged: the inventory {lacking}."
        return
    if found.over:
        name, use = found.over[0][:2]
        yield (
            f"{counted(len(found.over), 'room')} held more people than seats. {name} did so"
            f" {'longest, ' * (len(found.over) > 1)}for {counted(use.hours_over, 'hour')}, with up"
            f" to {number(use.peak)} people for {counted(use.seats or 0, 'seat')}."
        )
    else:
        yield "No room was seen to hold more people than seats."
    if low := found.under_used:
        seats = sum(room.use.seats or 0 for room in low)
        name, use = low[0][:2]
        peak = "a few people at most" if use.peak is None else f"a peak of {use.peak:,}"
        hours = f", and {counted(use.hours_used, 'hour')} of use" if use.peak else ""
        yield (
            f"{counted(len(low), 'room')} of {len(found.judged):,}, with {counted(seats, 'seat')},"
            f" {'was' if len(low) == 1 else 'were'} under-used. {name} had"
            f" {'the most to spare: ' * (len(low) > 1)}{counted(use.seats or 0, 'seat')} for"
            f" {peak}{hours}."
        )
    elif found.judged:
        yield "No room was under-used."


def _aps(found: Findings) -> str:
    if not (kinds := [kind for kind in FAULTS if found.faulty(kind)]):
        return "No AP was found at fault."
    each = _listed(
        [f"{found.faulty(kind):,} {'with ' * (kind == 'bad roaming')}{kind}" for kind in kinds]
    )
    text = f"{counted(found.faulty(), 'AP')} had a fault: {each if kinds[1:] else kinds[0]}."
    last = found.kept[-1]
    if dead := sorted(ap for ap, finding in last.faults if finding == "dead"):
        text += f" Dead on {day_name(last.dates.last)}, the last day with data: {_listed(dead)}."
    return text


def _alerts(found: Findings, calendar: Calendar) -> str:
    levels = ((found.raised[CRITICAL], "critical alert"), (found.raised[WARNING], "warning"))
    if not (counts := [counted(*level) for level in levels if level[0]]):
        return "No warning or critical alert was raised about the site."
    worst = next(alert for alert in found.alerts if alert.ts >= found.span.start)
    return (
        f"The site had {_listed(counts)}. The worst was on {moment(worst.ts, calendar)}:"
        f" {worst.reason}"
    )


def _gaps(days: list[Day], period: str) -> Iterator[str]:
    if dates := _dates(days, lambda day: day.closed and not day.uses):
        yield f"{period} has no data for {dates}."
    if dates := _dates(days, lambda day: not day.closed):
        yield f"{period} is not complete: results have not closed for {dates}."
    poor = [
        f"{day.dates.without_year()} ({day.coverage:.0%} observed)"
        for day in days
        if day.poor and day.uses and day.closed
    ]
    if poor:
        yield f"{period} has poor coverage on {_listed(poor)}, so its figures may be too low."
    if dates := _dates(days, lambda day: day.expired):
        yield f"{period} is past retention for {dates}: use remains, but not AP faults or alerts."


def _dates(days: list[Day], holds: Callable[[Day], bool]) -> str:
    runs = [list(run) for held, run in groupby(days, holds) if held]
    return _listed([Period(run[0].dates.first, run[-1].dates.last).without_year() for run in runs])


def _kinds(days: list[Day]) -> str:
    return _listed(
        [
            f"{counted(count_days(day for day in days if day.kind == kind), 'day')}"
            f" {f'of {kind}' if kind else 'unlisted'}"
            for kind in dict.fromkeys(day.kind for day in days)
        ]
    )


def _listed(items: list[str]) -> str:
    """
    >>> _listed(["a"]), _listed(list("abc")), _listed(list("abcdefg"))
    ('a', 'a, b and c', 'a, b, c, d and 3 more')
    """
    if len(items) > _MOST_NAMED + 1:
        items = [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED:,} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def _direction(change: Change) -> str:
    return "up" if (change.now or 0) > (change.before or 0) else "down"
