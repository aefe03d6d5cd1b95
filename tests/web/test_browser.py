import re
import time
from contextlib import closing
from urllib.parse import quote

import pytest

from mobstream.broker import Broker, Publisher
from mobstream.web.access import sign_in_link
from mobstream.web.frame import PAGES
from tests.support.field import join, lines, seconds
from tests.support.processes import MOBSTREAM, request, wait_until
from tests.web.site import AGGREGATES, DEVICES, MARKUP, PAIR

FITS = "document.documentElement.scrollWidth <= innerWidth"
HEALTH_SHOWS = "document.querySelector('#health').checkVisibility()"


@pytest.mark.timeout(600)
def test_the_pages_of_the_demo_fill_update_and_log_no_errors(tmp_path, start, browser):
    demo = start(*MOBSTREAM, "demo", "--devices=50", "--days=2", "--data", tmp_path / "data")
    url = demo.wait_for("plays on", timeout_s=240).url
    token = (tmp_path / "data" / "http-device.token").read_text().strip()
    assert request(f"{url}/api/positions").status == 403
    browser.open(re.search(r"Watch it at (\S+)", demo.wait_for("Ctrl-C").log)[1])
    assert browser.value("location.href") == f"{url}/"

    def rows(query):
        return request(f"{url}/api/{query}", token).json["rows"]

    minute = wait_until(lambda: rows("occupancy?level=site&since=2025-01-08T10:00"), "the morning")
    [position] = rows("positions?source=scan&limit=1")
    [signal] = rows("signals?window=latest&limit=1")
    for path, marks in {
        "/": ["#people .line", "#buildings svg.meter", "#feeds td"],
        "/map": ["#map .bubble", "#buildings td a"],
        f"/map?building={position['building']}": [".map image", ".map .bubble"],
        "/windows": ["#mobility-against-importance .dot", "#the-embedding .dot", "#groups td"],
        "/alerts": ["#open"],
        "/rooms": ["#use td"],
        "/aps": ["#aps .pill"],
        "/place?level=ap": ["#aps svg.meter"],
        f"/place?name={signal['ap']}": ["#people .line", "#days td"],
        f"/device?device={position['device']}": ["#where-it-was .bar", "#contacts td a"],
    }.items():
        browser.open(url + path)
        for mark in marks:
            browser.wait_for(f"!!document.querySelector({mark!r})")
        browser.resize(360)
        assert browser.value(FITS), path
        browser.resize(1280)

    browser.open(f"{url}/")
    browser.value("window.same = true; document.querySelector('#feeds [type=search]').focus()")
    browser.call("Input.insertText", text="half typed")
    heading = browser.text("h1")
    port = int(re.search(r"mqtt://127.0.0.1:(\d+)", demo.log)[1])
    with closing(Publisher(Broker("127.0.0.1", port, protocol="3.1.1"), "test")) as publisher:
        publisher.connect(retry=False)
        now = seconds(rows(f"occupancy?level=site&since={minute[-1]['ts'][:16]}")[-1]["ts"])
        events = [join(now + 60, f"visitor-{n}", MARKUP) for n in range(70)]
        publisher.send([("mobstream/campus/in/test", lines(events))])
    browser.wait_for(f"document.querySelector('#busiest-aps').textContent.includes({MARKUP!r})")
    assert browser.value("window.same && document.activeElement.value") == "half typed"
    assert browser.text("h1") != heading
    assert browser.value("document.images.length") == 0
    errors, fetched = browser.drain()
    assert errors == []
    assert all(address.startswith((url, "data:")) for address in fetched)

    browser.value("document.querySelector('#time [name=at]').focus()")
    heading = browser.text("h1")
    browser.wait_for(f"document.querySelector('h1').innerText != {heading!r}")
    assert browser.value(HEALTH_SHOWS)
    browser.value("document.querySelector('#pause').click()")
    assert browser.text("#stale").startswith("Paused.")
    assert not browser.value(HEALTH_SHOWS)
    browser.value("document.querySelector('#pause').click()")
    demo.kill()
    browser.wait_for("document.querySelector('#stale').textContent.includes('does not answer')")
    assert not browser.value(HEALTH_SHOWS)


def test_signing_in_and_finding_a_device_by_keyboard(served, browser):
    def enter(text, selector):
        while not browser.value(f"document.activeElement.matches({selector!r})"):
            browser.press("Tab")
        browser.call("Input.insertText", text=text)
        browser.press("Enter")

    def sign_in(token):
        browser.wait_for("document.activeElement.name == 'token'")
        enter(token, "[name=token]")

    def shows(words):
        browser.wait_for(
            f"document.readyState == 'complete' && document.body.innerText.includes({words!r})"
        )

    browser.open(f"{served.url}/")
    sign_in("not-a-token")
    shows("That is not a token")
    sign_in(AGGREGATES)
    shows("Aggregates only")
    assert browser.value("document.cookie") == ""
    browser.open(f"{served.url}/sign-in")
    sign_in(DEVICES)
    shows("Single devices are shown")
    enter("", "nav a[href='./device']")
    shows("In the window of")
    enter(PAIR[0], "[name=device]")
    shows("Where it was")

    browser.drain()
    for path in (*PAGES, "/map?building=annex", f"/place?name={quote(MARKUP)}"):
        browser.open(served.url + path)
        assert browser.value("document.images.length") == 0
    assert browser.text("h1") == f"AP {MARKUP}"
    assert browser.drain()[0] == []


def test_behind_nginx_signing_in_lands_on_the_page_and_signing_out_ends_it(served, nginx, browser):
    url = nginx(served.url, "/wifi").url
    page = f"{url}/device?device={PAIR[0]}"

    def lands():
        browser.wait_for("document.body.innerText.includes('Where it was')")
        assert browser.value("location.href") == page
        [cookie] = browser.call("Network.getCookies")["cookies"]
        copy = f"{cookie['name']}={cookie['value']}"
        assert request(f"{url}/api/stays", Cookie=copy).status == 200
        browser.wait_for("!!document.querySelector('footer button')")
        browser.value("document.querySelector('footer button').click()")
        browser.wait_for("location.pathname == '/wifi/sign-in'")
        assert request(f"{url}/api/stays", Cookie=copy).status == 401

    browser.open(page)
    browser.value(f"document.forms[0].token.value = {DEVICES!r}; document.forms[0].submit()")
    lands()
    # From another site, as a link in a web mail is.
    browser.open(f"data:text/html,<a href='{sign_in_link(page, DEVICES, time.time() + 900)}'>in")
    browser.wait_for("!!document.links[0]")
    browser.value("document.links[0].click()")
    lands()
