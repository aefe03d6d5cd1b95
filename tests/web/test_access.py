import re
from contextlib import closing
from urllib.parse import quote

import pytest

from mobstream.errors import UserError
from mobstream.model.tables import table_names
from mobstream.results.erasure import forget
from mobstream.results.tables import device_columns
from mobstream.settings.declarations import Settings
from mobstream.web.access import Access, Guard
from mobstream.web.frame import PAGES
from tests.support.processes import MOBSTREAM, request
from tests.web.site import AGGREGATES, DEVICES, MARKUP, PAIR, all_rows, small_site

AT = "at=2025-01-07T09:30"
EVERY_PAGE = [*PAGES, f"/?{AT}", f"/map?{AT}", f"/map?building=annex&{AT}", "/place?name=annex"]
EVERY_PAGE += [f"/place?name={quote(MARKUP)}", f"/device?device={PAIR[0]}"]
LOCAL, BOTH = {"host": "localhost:8750"}, {"token": AGGREGATES, "device_token": DEVICES}


@pytest.mark.parametrize(
    ("settings", "headers", "access"),
    [
        ({}, LOCAL, Access.AGGREGATES),
        ({}, {"host": "[::1]:8750"}, Access.AGGREGATES),
        ({}, LOCAL | {"authorization": "Bearer "}, Access.NONE),
        ({}, LOCAL | {"x-forwarded-for": "192.0.2.1"}, Access.NONE),
        ({"allowed_hosts": ("wifi.example",)}, {"host": "wifi.example"}, Access.NONE),
        ({"http_host": "0.0.0.0"}, LOCAL, Access.NONE),
        ({"device_token": DEVICES}, LOCAL, Access.AGGREGATES),
        ({"device_token": DEVICES}, LOCAL | {"authorization": "Bearer é"}, Access.NONE),
        ({"token": AGGREGATES}, LOCAL, Access.NONE),
        (BOTH, LOCAL | {"authorization": f"bearer {AGGREGATES}"}, Access.AGGREGATES),
        (BOTH | {"http_host": "::"}, {"authorization": f"Bearer {DEVICES}"}, Access.DEVICES),
    ],
)
def test_who_gets_what(tmp_path, settings, headers, access):
    assert Guard(Settings(**settings), tmp_path).access(headers, None) is access


def test_beyond_loopback_names_are_checked_if_they_are_listed(tmp_path):
    hosts = ("wifi.example:8750", "192.0.2.1:8750", "other.example")
    for names, known in {(): [True] * 3, ("WiFi.example",): [True, True, False]}.items():
        guard = Guard(Settings(http_host="0.0.0.0", allowed_hosts=names), tmp_path)
        assert [guard.knows_host({"host": host}) for host in hosts] == known


def test_tokens_must_be_long_and_differ_and_are_never_shown(tmp_path):
    for settings in ({"token": "short"}, {"token": DEVICES, "device_token": DEVICES}):
        with pytest.raises(UserError, match=r"http\.token"):
            Guard(Settings(**settings), tmp_path)
    settings = Settings(**BOTH)
    assert "a-token" not in f"{settings} {settings.for_journal()}"


def test_only_health_needs_no_token(served):
    for path in (*PAGES, "/api", "/api/windows", "/openapi.json", "/metrics", "/plans/0"):
        for token in (None, DEVICES[:-1]):
            assert request(served.url + path, token).status == 401, path
    assert request(f"{served.url}/healthz").json == {"ok": True, "failing": []}


def test_another_host_name_is_refused(served):
    for host in ("wifi.example", "127.0.0.1.example:80", ""):
        assert request(f"{served.url}/api/windows", DEVICES, Host=host).status == 403
    assert request(f"{served.url}/api/windows", DEVICES, Host="localhost").status == 200


def test_aggregate_users_get_no_device_and_no_small_count_from_the_api(site, served):
    for table in table_names():
        reply = request(f"{served.url}/api/{table}", AGGREGATES)
        assert reply.status == (403 if device_columns(table) and table != "alerts" else 200)
        assert "phone-" not in reply.text
    assert request(f"{served.url}/api/alerts?device={PAIR[0]}", AGGREGATES).status == 403
    assert request(f"{served.url}/api/routes/decide", AGGREGATES, "{}").status == 403
    assert {row["about"] for row in all_rows(served.url, "/api/alerts", AGGREGATES)} == {"site"}
    for table, column in {"occupancy": "devices", "flows": "moves"}.items():
        rows = all_rows(served.url, f"/api/{table}?limit=10000", AGGREGATES)
        assert 2 in {row[column] for row in site.rows(table)}
        assert not {row[column] for row in rows} & {1, 2, 3, 4}


def test_aggregate_users_get_no_device_and_no_small_count_from_a_page(served):
    def text(path, token):
        reply = request(served.url + path, token)
        assert reply.status == (403 if token == AGGREGATES and "/device" in path else 200)
        assert "<img" not in reply.text
        assert "unsafe" not in reply.headers["Content-Security-Policy"]
        assert reply.headers["Cache-Control"] == "no-store"
        return reply.text

    # The stronger user asks first, so that a shared answer would show.
    for path in EVERY_PAGE:
        text(path, DEVICES)
        assert "phone-" not in text(path, AGGREGATES), path
    for path, words in {
        f"/?{AT}": '<td class="count">{}</td>',
        f"/map?{AT}": "annex: {}",
        f"/map?building=annex&{AT}": "Floor 1: {} present",
        "/place?name=annex": ": {}</title>",
    }.items():
        assert words.format(2) in text(path, DEVICES)
        assert words.format(2) not in text(path, AGGREGATES)
        assert words.format("&lt; 5") in text(path, AGGREGATES)


def test_nothing_that_was_shown_outlives_forget(tmp_path, start):
    with closing(small_site(tmp_path / "data")) as site:
        url = start(*MOBSTREAM, "serve", "--data", site.data.path).url
        token = (site.data.path / "http-device.token").read_text().strip()
        paths = ["/", "/windows", f"/map?{AT}", "/alerts", "/api/nodes"]
        for path in paths:
            assert PAIR[0] in request(url + path, token).text, path
        forget(site.archive, site.data.device(PAIR[0], site.settings))
        for path in paths:
            reply = request(url + path, token)
            assert (reply.status, re.findall(PAIR[0], reply.text)) == (200, []), path
