import os
import socket
from contextlib import closing

import pytest

from mobstream.errors import UserError
from mobstream.settings.declarations import Settings
from mobstream.web import listener
from mobstream.web.frame import PAGES
from mobstream.web.hosting import stored
from mobstream.web.requests import read_plans
from tests.support.field import join, lines
from tests.support.processes import MOBSTREAM, cli, request, wait_until
from tests.web.site import all_rows

SECRET = "correct-horse-battery"


@pytest.fixture
def taken():
    with closing(socket.create_server(("127.0.0.1", 0))) as other:
        yield other.getsockname()[1]


def test_a_taken_default_port_gives_way_to_a_free_one(site, tmp_path, taken, monkeypatch, caplog):
    monkeypatch.setattr(listener, "DEFAULT_PORT", taken)
    with caplog.at_level("INFO", "mobstream"), stored([(site.data, site.settings)], tmp_path):
        url = caplog.text.split("the dashboard is at ")[1].split()[0]
        assert request(f"{url}healthz").status == 200
    assert f"port {taken} is taken" in caplog.text
    assert "listening on" not in caplog.text


def test_a_chosen_port_that_is_taken_or_an_open_address_is_an_error(site, tmp_path, taken):
    for settings, words in [
        (Settings(http_port=taken), f"cannot listen on 127.0.0.1:{taken}: Address already in use"),
        (Settings(http_host="0.0.0.0"), "needs a token in http.token_file"),
    ]:
        with pytest.raises(UserError, match=words), stored([(site.data, settings)], tmp_path):
            pass


def test_sites_share_a_port_with_their_webhooks(tmp_path, start):
    settings = ["sites=north,south", "feeds.events.secret_env=HOOK", "privacy.pseudonymise=false"]
    environment = os.environ | {"HOOK": SECRET}
    command = [*MOBSTREAM, "run", "--data", tmp_path / "data", *(f"--set={s}" for s in settings)]
    running = start(*command, env=environment).wait_for("/in/south/events")
    url, token = running.url, (tmp_path / "data" / "http-device.token").read_text().strip()
    for path in PAGES:
        assert request(f"{url}{path}?site=south", token).status == 200
    assert "none has come" in request(f"{url}/").text
    assert "No window had closed" in request(f"{url}/windows").text

    body = lines([join("09:00", "a", "A"), join("09:05", "b", "A")])
    assert request(f"{url}/in/events", SECRET, body).status == 404
    assert request(f"{url}/in/south/events", token, body).status == 401
    assert request(f"{url}/in/south/events", SECRET, body, Host="hooks.example").status == 200
    assert "site must be one of north, south" in request(f"{url}/api/events", token).text
    for name, count in {"north": 0, "south": 2}.items():
        assert len(all_rows(url, f"/api/events?site={name}", token)) == count
        assert request(f"{url}/api/events?site={name}").status == 403
    [link] = cli("link", "--data", tmp_path / "data", "--set=sites=north,south").stdout.split()
    cookie = request(link).headers["Set-Cookie"].partition(";")[0]
    assert request(f"{url}/api/events?site=south", Cookie=cookie).status == 200
    assert token not in (status := (tmp_path / "data" / "north" / "status.json").read_text())
    assert "sign-in" not in status + request(f"{url}/healthz").text

    live = "/api/occupancy?site=south&level=ap&until=2025-01-06T09:04&limit=3"
    wait_until(lambda: len(all_rows(url, live, token)) >= 3, "live occupancy")
    assert {row["devices"] for row in all_rows(url, live, token)} == {1}
    assert all_rows(url, live, None) == []
    metrics = request(f"{url}/metrics").text
    assert 'mobstream_events_total{feed="events",kind="assoc",site="south"} 2.0' in metrics
    assert "mobstream_devices{" not in metrics
    running.stop()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("building,floor,image\n", "needs the columns"),
        ("image,left,bottom,right,top\nabsent.png,0,0,9,9\n", "there is no PNG"),
        ("image,left,bottom,right,top\nplan.svg,0,0,,9\n", "needs four edges"),
    ],
)
def test_a_mistake_in_the_floor_plans_is_named(tmp_path, text, words):
    (tmp_path / "plan.svg").touch()
    (tmp_path / "plans.csv").write_text(text)
    with pytest.raises(UserError, match=words):
        read_plans(str(tmp_path / "plans.csv"))
