"""A small campus, the people who come to it, and its tables as each kind of reader gets them."""

import json
from urllib.parse import parse_qsl, urlsplit

from mobstream.web import api
from mobstream.web.access import Access
from mobstream.web.requests import ReadRequest, SiteSource
from mobstream.web.view import View
from tests.support.field import at, join, leave, seconds

CAMPUS = """ap,building,floor,room,capacity
door,library,0,,
desk,library,1,reading,40
shelf,library,1,reading,40
office,library,2,office,4
bar,union,0,cafe,100
bed,hall,1,,
"""
BARE = "analyses="


def visit(start, end, device, ap, day=0, **more):
    """A join and its leave. Only the leave tells of idling."""
    signed_in = {"account": more["account"]} if "account" in more else {}
    return [join(at(start, day), device, ap, **signed_in), leave(at(end, day), device, ap, **more)]


def crowd(size, start, end, ap, day=0):
    """People with a device each, who are the same whenever they come to this AP."""
    ts, duration_s = at(start, day), at(end, day) - at(start, day)
    return [
        {"type": "assoc", "ts": ts, "device": f"{ap}-{n}", "ap": ap, "duration_s": duration_s}
        for n in range(size)
    ]


def in_order(events):
    return sorted(events, key=lambda event: event["ts"])


class Counts:
    """A table with `ts` and `place`, by place and time."""

    def __init__(self, rows):
        self.rows = {(row["place"], seconds(row["ts"])): row for row in rows}

    def __call__(self, place, clock, day=0, column="people"):
        return self.rows[place, at(clock, day)][column]


def page(site, table, query, access=Access.AGGREGATES):
    """The rows of one page of the API, and the query for the next or None."""
    source = SiteSource(site.data.path, site.settings, ())
    view, question = View(source), ReadRequest(source, f"/api/{table}", tuple(query), access)
    body = json.loads(api.answer(question, view).body)
    view.archive.close()
    return body["rows"], body["next"] and parse_qsl(urlsplit(body["next"]).query)


def asked(site, table, access=Access.AGGREGATES, **parameters):
    """All rows, as an aggregate reader gets them unless told otherwise."""
    rows, query = [], ({"limit": "10000"} | parameters).items()
    while query:
        more, query = page(site, table, query, access)
        rows += more
    return rows
