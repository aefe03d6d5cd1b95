"""The report as one HTML document, which needs no script and no other file."""

from datetime import date
from functools import partial
from importlib.resources import files

import numpy as np

from mobstream import __version__
from mobstream.errors import UserError
from mobstream.model.events import Array
from mobstream.report import plots
from mobstream.report.markup import Html, figure, joined, templates
from mobstream.report.operations import words
from mobstream.report.operations.findings import FAULTS, Findings, count_days
from mobstream.report.operations.period import WEEK, Period, chosen
from mobstream.report.operations.reading import HOURS, Day, Reader
from mobstream.results.archive import Archive
from mobstream.settings.declarations import Settings

_SHEETS = ("plots.css", "templates/operations.css")
_MOST_DATE_TICKS = 5


def page(
    archive: Archive, settings: Settings, first: date | None = None, last: date | None = None
) -> tuple[Period, str]:
    """The period that the dates give, and its report. Raises `UserError` if it has no data."""
    reader = Reader(archive, settings)
    calendar = reader.calendar
    period = chosen(first, last, reader.closed, calendar)
    days, before = reader.days(period), period.before(calendar)
    if not any(day.uses for day in days):
        start, end = (
            calendar.local(ts).date() for ts in (reader.closed.start, reader.closed.end - 1)
        )
        dates = period.first if period.days == 1 else f"{period.first} to {period.last}"
        raise UserError(
            f"there are no counts for {dates}; closed windows run from {start} to {end}"
        )
    alerts = reader.alerts(days[-1].span.end)
    found = Findings(days, reader.days(before), alerts, settings.min_count)
    sheets = (files("mobstream.report").joinpath(name).read_text("utf-8") for name in _SHEETS)
    template = templates("mobstream.report").get_template("operations.html")
    return period, template.render(
        site=settings.site,
        period=period,
        before=before,
        calendar=calendar,
        found=found,
        alerts_on="alerts" in settings.analyses,
        chart=_chart(found),
        where={
            ap.name: ap.room_name or ap.floor_name or ap.building
            for ap in reader.config.inventory.aps
        },
        words=words,
        moment=partial(words.moment, calendar=calendar),
        count_days=count_days,
        fault_kinds=FAULTS,
        style=Html("".join(sheets)),
        version=__version__,
    )


def _chart(found: Findings) -> Html:
    """The site's people by the hour while those counts are kept, and otherwise by the day."""
    days = found.days
    hourly = all(day.hourly is not None for day in days if day.uses)
    steps = HOURS if hourly else 1
    now, before = (
        np.concatenate([_peaks(day, hourly) for day in some]) for some in (days, found.before)
    )
    at = (np.arange(len(now)) + 0.5) / steps
    if hourly and len(days) == 1:
        ticks = [(hour / HOURS, f"{hour:02}:00") for hour in range(0, HOURS, 6)]
    elif count_days(days) == len(days) <= WEEK:
        ticks = [(number + 0.5, f"{day.dates.first:%a}") for number, day in enumerate(days)]
    else:
        ticks = [(n + 0.5, f"{d.dates.first.day} {d.dates.first:%b}") for n, d in enumerate(days)]
        ticks = ticks[:: -(-len(ticks) // _MOST_DATE_TICKS)]
    unit = "hour" if hourly else "day" if count_days(days) == len(days) else "window"
    caption = f"The most people on the site in each {unit}"
    axes = plots.Axis(0, len(days), ticks), plots.numbers(np.append(now, before), whole=True)
    plot = plots.lines(caption, *axes, at, {"usual": before, "area": now}, ())
    keys = [("c1", "This period")] + [("usual", "The period before")] * bool(
        np.isfinite(before).any()
    )
    return figure(joined(plot, plots.legend(*keys)), caption)


def _peaks(day: Day, hourly: bool) -> Array:
    """NaN where there are no data."""
    if hourly:
        return np.full(HOURS, np.nan) if day.hourly is None else day.hourly
    return np.array([(day.uses["site", ""].peak or 0) if day.uses else np.nan], float)
