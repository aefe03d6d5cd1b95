"""Who may handle an alert from a page, and what anyone may read of the public places."""

import re
from contextlib import closing
from urllib.parse import urlencode

import pytest

from mobstream.alerts.store import AlertStore
from tests.support.field import at, join
from tests.support.processes import MOBSTREAM, request
from tests.web.site import AGGREGATES, DEVICES, MARKUP, Page, small_site


@pytest.fixture
def serve(tmp_path, start):
    def serve(site, *settings):
        for name, token in {"token": AGGREGATES, "device_token": DEVICES}.items():
            (tmp_path / name).write_text(token)
            settings += (f"http.{name}_file={tmp_path / name}",)
        options = (f"--set={setting}" for setting in settings)
        return start(*MOBSTREAM, "serve", "--data", site.data.path, *options)

    return serve


def test_only_our_own_form_with_the_device_token_changes_an_alert(tmp_path, serve):
    with closing(small_site(tmp_path / "data")) as site:
        url, store = serve(site).url, site.archive.of(AlertStore)
        [outage] = [each.alert.id for each in store.open() if each.alert.kind == "outage"]

        def session(token):
            reply = request(f"{url}/sign-in", body=urlencode({"token": token}))
            cookie = reply.headers["Set-Cookie"].partition(";")[0]
            page = request(f"{url}/alerts?id={outage}", Cookie=cookie).text
            return cookie, "".join(set(re.findall(r'name="form-key" value="(\w*)"', page)))

        def post(key="", token=None, back="./alerts", action="acknowledge", **headers):
            form = {"action": action, "id": outage, "form-key": key, "back": back}
            return request(f"{url}/act", token, urlencode(form), **headers)

        (cookie, key), (_, another), (weak, _) = map(session, (DEVICES, DEVICES, AGGREGATES))
        assert len({key, another, ""}) == 3
        refused = [
            post(),
            post(token=AGGREGATES),
            post(Cookie=weak),
            post(Cookie=cookie),
            post(another, Cookie=cookie),
            post(key, Cookie=cookie, Sec_Fetch_Site="same-site"),
            post(token=DEVICES, Origin="null"),
            post(token=DEVICES, Sec_Fetch_Site="cross-site"),
        ]
        assert [reply.status for reply in refused] == [401] + [403] * 7
        assert request(f"{url}/act?action=acknowledge&id={outage}", DEVICES).status == 405
        assert post(key, Cookie=cookie, action="silence").status == 400
        assert (store.get(outage)[0].state, store.silences()) == ("open", {})
        done = post(key, Cookie=cookie, back="//elsewhere.example/alerts", Origin="null")
        assert (done.status, done.headers["Location"]) == (303, "./")
        assert store.get(outage)[0].state == "acknowledged"
        assert post(token=DEVICES, action="unacknowledge").headers["Location"] == "./alerts"
        assert store.get(outage)[0].state == "open"


def test_no_place_is_public_unless_it_is_named(served):
    for path in ("/public/busy.json", "/public/busy.html"):
        assert request(served.url + path).status == 404


def test_the_public_sees_how_busy_the_named_places_are_and_no_more(field, serve, browser, tmp_path):
    inventory = f"ap,building,room,capacity\nA,Library,hall,20\nB,Library,{MARKUP},40\nC,Lab,x,9\n"
    counts = {"A": 15, "B": 2, "C": 7}
    events = [join(at("09:00") + n, f"{ap}{n}", ap) for ap in counts for n in range(counts[ap])]
    events += [join(at("09:10") + n, f"C{n}", "C") for n in range(7)]
    site = field("analyses=[]", inventory=inventory).replay(events, leave_open=True)
    site.checkpoint()
    service = serve(site, f"http.public_places=library,HALL,Library/{MARKUP},A,nowhere")
    reply = request(f"{service.url}/public/busy.json", Host="library.example")
    assert reply.headers["Access-Control-Allow-Origin"] == "*"
    keys = ("place", "people", "fewer_than", "capacity", "busy")
    assert [[row[key] for key in keys] for row in reply.json["places"]] == [
        ["Library", 15, None, 60, "quiet"],
        ["Library/hall", 15, None, 20, "busy"],
        [f"Library/{MARKUP}", None, 5, 40, "quiet"],
    ]
    assert reply.json["stale"]
    assert request(f"{service.url}/public/busy.json", DEVICES).json == reply.json
    assert "'nowhere' is no building or room" in service.log
    for hidden in ("Lab", "A"):
        assert request(f"{service.url}/public/busy.html?place={hidden}").status == 404
    one = Page(request(f"{service.url}/public/busy.html?place=library/hall").text).text
    assert "Library/hall Busy About 15 people for 20 seats." in one
    assert "not the present counts" in one

    # A page of another origin frames the widget and fetches the feed.
    (page := tmp_path / "library.html").write_text(
        f"<iframe src='{service.url}/public/busy.html' onload='window.framed = true'></iframe>"
        f"<script>fetch('{service.url}/public/busy.json').then(r => r.json())"
        ".then(busy => window.people = busy.places[0].people)</script>"
    )
    browser.open(page.as_uri())
    assert browser.wait_for("window.framed && window.people") == 15
    assert browser.drain()[0] == []
    browser.open(f"{service.url}/public/busy.html")
    assert MARKUP in browser.text()
    assert browser.value("document.images.length") == 0
