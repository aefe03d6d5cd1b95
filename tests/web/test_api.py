import json
from urllib.parse import quote

import pytest

from mobstream.model.tables import table_names
from mobstream.results import parquet
from mobstream.results.tables import SCHEMAS
from mobstream.web import api
from mobstream.web.access import Access
from mobstream.web.requests import ReadRequest, SiteSource
from mobstream.web.view import View
from tests.support.field import at, seconds
from tests.support.processes import request
from tests.web.site import CROWD, DEVICES, MARKUP, PAIR, all_rows


@pytest.mark.parametrize("table", table_names())
def test_the_pages_of_a_table_add_up_to_its_export(site, served, table):
    rows = site.rows(table)
    assert all_rows(served.url, f"/api/{table}?limit={len(rows) // 5 + 1}") == rows
    reply = request(f"{served.url}/api/{table}?format=csv&limit=10000", DEVICES)
    assert reply.text.encode() == site.text(table)
    assert reply.headers["Content-Type"].startswith("text/csv")


def test_a_page_is_shaped_like_a_message_and_links_to_the_next(served):
    reply = request(f"{served.url}/api/nodes?limit=3", DEVICES)
    assert reply.json | {"rows": 3, "next": ""} == {
        "schema": 1,
        "site": "campus",
        "table": "nodes",
        "next": "",
        "rows": len(reply.json["rows"]),
    }
    assert reply.headers["Link"] == f'<{reply.json["next"]}>; rel="next"'


@pytest.mark.parametrize(
    ("table", "query", "wanted"),
    [
        ("nodes", "window=2025-01-06", lambda row: row["window"].startswith("2025-01-06")),
        ("nodes", "window=latest", lambda row: row["window"].startswith("2025-01-07")),
        ("nodes", "since=2025-01-07T12:00", lambda row: row["window"].startswith("2025-01-07")),
        ("nodes", f"device={PAIR[0]}", lambda row: row["device"] == PAIR[0]),
        ("edges", f"device={CROWD[3]}", lambda row: CROWD[3] in (row["a"], row["b"])),
        ("stays", f"ap={quote(MARKUP)}&ap=B", lambda row: row["ap"] != "A"),
        (
            "stays",
            "since=2025-01-07T12:03+01:00&until=2025-01-07T11:30",
            lambda row: (
                seconds(row["start"]) < at("11:30", 1) and seconds(row["end"]) > at("11:03", 1)
            ),
        ),
        (
            "occupancy",
            f"level=building&since={at('09:00'):.0f}&until={at('09:10') * 1000:.0f}",
            lambda row: row["level"] == "building" and "06T09:0" in row["ts"],
        ),
        ("positions", f"device={PAIR[1]}", lambda row: row["device"] == PAIR[1]),
        ("positions", "since=2025-01-07T09:20", lambda row: seconds(row["ts"]) >= at("09:20", 1)),
        ("events", "type=gps&window=2025-01-07", lambda r: r["type"] == "gps" and "07T" in r["ts"]),
        ("alerts", "about=device&silenced=false", lambda row: row["about"] == "device"),
        ("group_places", "rank=1", lambda row: row["rank"] == 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_filter_keeps_just_its_rows(site, served, table, query, wanted):
    rows = site.rows(table)
    expected = list(filter(wanted, rows))
    assert 0 < len(expected) < len(rows)
    assert all_rows(served.url, f"/api/{table}?{query}&limit=4") == expected


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/node", 404, "the tables are windows,"),
        ("/api/found_alerts", 404, "there is no table"),
        ("/api/nodes/1", 404, "/api lists"),
        ("/api/nodes?devise=x", 400, "did you mean device?"),
        ("/api/occupancy?devices=3", 400, "has no parameter 'devices'"),
        ("/api/nodes?limit=10001", 400, "limit must be a whole number from 1 to 10000"),
        ("/api/nodes?limit=1&limit=2", 400, "only once"),
        ("/api/nodes?format=xml", 400, "format must be json or csv"),
        ("/api/nodes?since=yesterday", 400, "since must be a time"),
        ("/api/nodes?until=9999-12-31", 400, "until must be a time"),
        ("/api/nodes?since=2025-01-07&until=2025-01-06", 400, "since must come before"),
        ("/api/nodes?window=soon", 400, "window takes a date"),
        ("/api/nodes?cursor=1", 400, "no cursor"),
        ("/api/nodes?device=", 400, "the device is missing"),
        ("/api/groups?group=x", 400, "group must be a whole number"),
        ("/api/nodes?site=north", 404, "site must be one of campus"),
        ("/api/routes/decide", 405, "method not allowed"),
    ],
)
def test_a_mistake_is_named(served, path, status, words):
    reply = request(served.url + path, DEVICES)
    assert reply.status == status
    assert words in reply.json["error"]


def test_a_long_search_ends_its_page_and_goes_on_within_a_file(field, monkeypatch):
    site = field().replay([{"type": "gps", "ts": at("09:00"), "device": "a", "x": 0, "y": 0}])
    [window] = site.store.windows()
    [part] = window.parts("nodes")
    parquet.write(window.folder / "nodes.parquet", "nodes", [part] * 4)
    monkeypatch.setattr(api, "SEARCH_S", -1)
    source, cursor, sizes = SiteSource(site.data.path, site.settings, ()), (), []
    view = View(source)
    while cursor is not None:
        page = json.loads(
            api.answer(ReadRequest(source, "/api/nodes", cursor, Access.DEVICES), view).body
        )
        sizes.append(len(page["rows"]))
        cursor = page["next"] and (("cursor", page["next"].partition("=")[2]),)
    view.archive.close()
    assert sizes == [1] * 4


def test_a_routing_decision(served):
    def decide(body):
        return request(f"{served.url}/api/routes/decide", DEVICES, json.dumps(body))

    asked = {"carrier": CROWD[0], "peers": [CROWD[1], PAIR[0]], "destination": PAIR[0]}
    assert decide(asked).json["copy_to"] == [PAIR[0]]
    for wrong in ([], asked | {"peers": "x"}, asked | {"best": "x"}, asked | {"more": 1}):
        assert decide(wrong).status == 400


def test_the_description_has_every_table_and_only_parameters_that_work(served):
    described = request(f"{served.url}/api/openapi.json", DEVICES).json
    values = {"since": "0", "until": "9", "window": "latest", "site": "campus", "format": "csv"}
    values |= {"cursor": "0.0.0"}
    for table in table_names():
        assert list(described["components"]["schemas"][table]["properties"]) == SCHEMAS[table].names
        names = [each["name"] for each in described["paths"][f"/api/{table}"]["get"]["parameters"]]
        query = "&".join(f"{name}={values.get(name, 1)}" for name in names)
        assert request(f"{served.url}/api/{table}?{query}", DEVICES).status == 200, query
