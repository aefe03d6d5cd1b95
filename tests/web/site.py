"""Two closed days of a small site and the morning after, and ways to read what is served."""

import csv
import html
import re
from urllib.parse import parse_qsl, urlsplit

from mobstream.alerts.store import AlertStore
from mobstream.model.alert import CRITICAL, DEVICE, SITE, WARNING, Alert
from mobstream.pipeline.health import StatusCollector
from mobstream.web import pages
from mobstream.web.access import Access
from mobstream.web.requests import ReadRequest, SiteSource, read_plans
from mobstream.web.view import View
from tests.support.field import IN_CLEAR, InProcessSite, at, fix, join, stay
from tests.support.processes import request

AGGREGATES, DEVICES = "a-token-for-aggregates", "a-token-for-single-devices"
MARKUP = "<img src=x onerror=alert(1)>"
INVENTORY = f"""ap,building,floor,x,y
A,hall,1,0,0
B,hall,1,20,0
{MARKUP},annex,1,200,50
"""
CROWD, PAIR = [f"phone-{n}" for n in range(8)], ["phone-ann", "phone-bob"]
"""The crowd goes from A to B. The pair, too few to be counted, go from the annex to A."""


def small_site(folder):
    events = [join(5, "too-early", "A")]
    for day in range(2):
        events += [stay(at("09:00", day), name, "A", 3600) for name in CROWD]
        events += [stay(at("10:00", day), name, "B", 3600 + 60 * n) for n, name in enumerate(CROWD)]
        events += [stay(at("09:00", day), name, MARKUP, 3 * 3600) for name in PAIR]
        events += [stay(at("12:01", day), name, "A", 3600) for name in PAIR]
        events += [fix(at(f"09:{n}0", day), PAIR[0], x=100 + n, y=200) for n in range(4)]
    site = InProcessSite(folder, IN_CLEAR, inventory=INVENTORY).replay(events)
    site.publish(*(fix(at(f"00:0{n}", 2), PAIR[1], x=n, y=900) for n in range(5)))
    ts = int(at("10:00", 1)) * 1000
    alerts = [
        Alert(ts, "outage", MARKUP, CRITICAL, f"{MARKUP} has gone quiet", SITE),
        Alert(ts, "clone", PAIR[0], WARNING, f"{PAIR[0]} is in two places", DEVICE),
    ]
    site.archive.of(AlertStore).add(alerts, ())
    return site


def all_rows(url, path, token=DEVICES):
    """Those of every page."""
    rows = []
    while path:
        reply = request(url + path, token)
        assert reply.status == 200, reply.text
        rows, path = rows + reply.json["rows"], reply.json["next"]
    return rows


class Pages:
    """The dashboard of an `InProcessSite`, with no server between."""

    def __init__(self, site, plans=None):
        self._source = SiteSource(site.data.path, site.settings, read_plans(plans))
        self._view = View(self._source)
        self.status = StatusCollector(site.archive, site.settings).take()

    def response(self, address, access=Access.DEVICES):
        parts = urlsplit(address.removeprefix("."))
        query = tuple(parse_qsl(parts.query))
        asked = ReadRequest(self._source, parts.path, query, access, status=self.status)
        return pages.answer(asked, self._view)

    def __call__(self, address, access=Access.DEVICES, status=200):
        """The page, whole."""
        while (response := self.response(address, access)).partial:
            pass
        assert response.status == status, (address, response.body[-900:])
        return Page(response.body.decode())

    def download(self, address, name, access=Access.DEVICES):
        joint = "&" if "?" in address else "?"
        return list(csv.DictReader(self(f"{address}{joint}download={name}", access).splitlines()))

    def close(self):
        self._view.archive.close()


class Page(str):
    """HTML, or a part of it."""

    def part(self, name):
        return Page(re.search(rf'(?s)<(section|dl|nav|form) id="{name}".*?</\1>', self)[0])

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self)).split())

    @property
    def rows(self):
        rows = re.findall(r"(?s)<tr data-key.*?</tr>", self)
        return [[Page(c).text for c in re.findall(r"(?s)<td.*?</td>", row)] for row in rows]

    def links(self, text=""):
        found = re.findall(r'(?s)<a [^>]*?href="(\./[^"]*)"[^>]*>(.*?)</a>', self)
        return [html.unescape(href) for href, inner in found if text in Page(inner).text]
