"""An operator's whole tasks on the messy campus, in a browser behind nginx."""

from mobstream.alerts.store import AlertStore
from mobstream.results.erasure import forget
from mobstream.simulate import Scenario, Simulation
from mobstream.simulate.truth import write_inventory
from tests.support.processes import MOBSTREAM

SCENARIO = Scenario(200, 11, seed=2, gps_share=0, scan_share=0, clones=2, dead_aps=2)


def test_from_an_alert_to_its_evidence_and_back(field, start, nginx, browser, tmp_path):
    def shows(words, selector="main"):
        browser.wait_for(f"document.querySelector({selector!r}).innerText.includes({words!r})")

    def submit(selector, **values):
        for name, value in values.items():
            browser.value(f"document.querySelector('{selector} [name={name}]').value = {value!r}")
        browser.click(f"{selector} button")

    simulation = Simulation(SCENARIO)
    write_inventory(simulation, tmp_path / "aps.csv")
    site = field(f"inventory={tmp_path / 'aps.csv'}")
    site.replay(b"".join(lines for day in simulation.days() for lines in day.json_lines(9999)))
    found = {
        each.alert.kind: each.alert
        for each in site.archive.of(AlertStore).between()
        if each.alert.severity != "info"
    }
    clone, dead = found["clone"], found["ap_silent"]
    url = nginx(start(*MOBSTREAM, "serve", "--data", site.data.path).url, "/wifi").url

    # A link to an alert survives signing in.
    browser.open(f"{url}/alerts?id={clone.id}")
    browser.click("#message a", "Sign in")
    submit("form", token=(site.data.path / "http-device.token").read_text().strip())
    assert browser.value("location.href") == f"{url}/alerts?id={clone.id}"
    sides = [browser.text(f"#session-{n} h2").removeprefix("At ") for n in (1, 2)]
    assert all(ap in clone.reason for ap in sides)
    tops = "[...document.querySelectorAll('[id^=session]')].map(side => side.offsetTop)"
    assert len(set(browser.value(tops))) == 1

    for button, then in {
        "Acknowledge": "acknowledged",
        "Mark as harmless": "Not harmless after all",
        "Silence": "Lift the silence",
        "Alert when next seen": "Stop watching",
    }.items():
        browser.click("#alert button", button)
        shows(then, "#alert")
    store = site.archive.of(AlertStore)
    assert [mark.id for mark in store.harmless()] == [clone.id]
    assert [silence.device for silence in store.silences().values()] == [clone.subject]
    found_at = browser.text("#heading .remark").split(" · ")[0].removeprefix("Found ")
    browser.click("#alert a.id")
    assert browser.text("#heading .remark") == found_at
    shows(sides[0], "#stays")
    browser.click("#pages a", "Alerts")
    shows(clone.subject, "#watches")
    browser.click("#silences button", "Lift")
    shows("Nothing is silenced")

    # From a dead AP's alert to its page and the health list, all at that time.
    browser.open(f"{url}/alerts?id={dead.id}")
    shows("Last word")
    shows("Usual load")
    browser.click("#alert a", dead.subject)
    shows("Dead.", "#state")
    browser.click("#pages a", "APs")
    assert browser.text("#aps tbody tr").split()[:2] == [dead.subject, "dead"]

    # A chosen day follows into a building, through a sorted list, and Back.
    browser.open(f"{url}/")
    submit("#time", at="2025-01-14T11:00")
    browser.click("#buildings td a", "hall1")
    browser.click("#rooms th a", "Seats")
    shows("Tuesday 2025-01-14, 11:00", "#heading")
    assert "theatre" in browser.text("#rooms tbody tr")
    submit("#dates", until="2025-01-08")
    assert browser.value("document.querySelectorAll('#days tbody tr').length") == 1
    browser.value("history.go(-3)")
    shows("Tue 2025-01-14, 11:00", "h1")

    # Neither a selection nor a pause keeps a device on the screen once it is forgotten.
    browser.open(f"{url}/alerts")
    browser.value("getSelection().selectAllChildren(document.querySelector('#all'))")
    browser.value("document.querySelector('#pause').click()")
    shows(clone.subject)
    forget(site.archive, site.data.device(clone.subject, site.settings))
    browser.wait_for(f"!document.body.innerText.includes({clone.subject!r})")
