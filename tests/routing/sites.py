"""Small sites whose best routes are plain to see."""

from itertools import pairwise

from mobstream.publish.outbox import Outbox
from tests.support.field import at, contact, seconds


def chain(days, names="abcde"):
    """Each device meets the next once a day, in that order."""
    return [
        contact(at(f"{9 + step}:00", day), one, other, 600)
        for day in range(days)
        for step, (one, other) in enumerate(pairwise(names))
    ]


def routes(site, day=None):
    """The utilities of a day's window, or of the last, by device and destination."""
    rows = site.rows("routes")
    start = seconds(rows[-1]["window"]) if day is None else at("00:00", day)
    return {
        (row["device"], row["destination"]): row["utility"]
        for row in rows
        if seconds(row["window"]) == start
    }


def published(site):
    """The messages that a `live` site has not yet sent."""
    messages, outbox = [], Outbox(site.archive, site.settings)
    while outbox.send_some(lambda some: messages.extend(some) or True):
        pass
    return messages
