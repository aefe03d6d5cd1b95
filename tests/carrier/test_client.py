"""The carrier's client, against the real service and Mosquitto."""

import json
import os
import subprocess
import sys
import threading
from contextlib import closing
from datetime import timedelta

import pytest

from mobstream.broker import Broker, Publisher
from mobstream.carrier import HttpSource, MqttSource, RouteClient
from mobstream.carrier.cache import RouteCache
from mobstream.carrier.client import NoRoutes
from mobstream.cli.main import parser, run_command
from mobstream.errors import UserError
from mobstream.publish.mqtt import cut_to_fit
from mobstream.results.erasure import forget
from mobstream.results.forwarding import Forwarder
from tests.conftest import ROOT
from tests.routing.dtnd import Dtnd
from tests.routing.sites import chain, published
from tests.support.field import at, contact
from tests.support.processes import MOBSTREAM, free_port, request, wait_until

DAY_S, NOW = 86400, 1_800_000_000
MESSAGE = {
    "version": "v",
    "window": "2025-01-06T00:00:00+00:00",
    "as_of": "2025-01-07T00:00:00+00:00",
    "revision": 1,
    "forward_slack": 0.8,
    "rows": [{"name": "a", "relay": 0.1}, {"name": "b", "relay": 0.5}],
}
# As on a carrier, where nothing else is installed.
BARE = """
import sys
import zoneinfo  # It loads a module of the standard library that is not listed.
class Only:
    def find_spec(self, name, path=None, target=None):
        if not path and name not in {*sys.stdlib_module_names, "mobstream", "paho", "websockets"}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Only())
from mobstream.cli.main import main
main()
"""
WITH_PATH = os.environ | {"PYTHONPATH": str(ROOT)}
GO_ON = threading.Event()


def cache_in(folder, clock=lambda: NOW):
    return RouteCache(folder / "routes.json", DAY_S, clock)


def unreachable():
    return HttpSource(f"http://127.0.0.1:{free_port()}", "a token")


def send(broker, messages):
    with closing(Publisher(broker, "")) as publisher:
        publisher.connect(retry=False)
        publisher.send(messages)


def test_importing_it_loads_no_heavy_library():
    code = "from mobstream.carrier import *; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    packages = {name.partition(".")[0] for name in loaded.split()}
    assert "paho" in packages
    assert not packages & {"numpy", "pyarrow", "numba", "scipy", "pandas", "sqlite3"}


def test_it_decides_while_cut_off_and_after_a_restart_but_not_for_ever(tmp_path):
    file, now = tmp_path / "routes.json", [NOW + DAY_S - 1]
    cache_in(tmp_path).replace(MESSAGE)
    assert file.stat().st_mode & 0o777 == 0o600
    with RouteClient(unreachable(), file, timedelta(days=1), lambda: now[0]) as client:
        assert client.decide("a", ["b"], "z") == (["b"], 0.5, "relays")
        now[0] += 1
        assert client.routes() is None
        assert client.decide("a", ["b"], "z").copy_to == []
        assert client.decide("a", ["b", "z"], "z").copy_to == ["z"]
        with pytest.raises(UserError, match="peers must be"):
            client.decide("a", "b", "z")


@pytest.mark.parametrize("step", [DAY_S, -DAY_S])
@pytest.mark.parametrize("restart", [True, False])
def test_old_routes_are_erased(tmp_path, step, restart):
    now = [NOW]
    (cache := cache_in(tmp_path, lambda: now[0])).replace(MESSAGE)
    now[0] += step
    if restart:
        cache = cache_in(tmp_path, lambda: now[0])
    else:
        cache.expire()
    assert (cache.current(), list(tmp_path.iterdir())) == (None, [])


def test_a_damaged_cache_is_dropped_and_another_file_is_left_alone(tmp_path):
    file = tmp_path / "routes.json"
    cache_in(tmp_path).replace(MESSAGE)
    file.write_bytes(file.read_bytes()[:-9])
    assert (cache_in(tmp_path).current(), file.exists()) == (None, False)
    file.write_text("node,device\n")
    with pytest.raises(UserError, match="not a cache of routes"):
        cache_in(tmp_path)
    assert file.read_text() == "node,device\n"
    with pytest.raises(UserError, match="folder is missing"):
        cache_in(tmp_path / "nowhere")


def test_over_http_it_follows_windows_and_erasures(field, start, tmp_path):
    site, now = field("analyses=routing"), [NOW]
    served = start(*MOBSTREAM, "serve", "--data", site.data.path)
    url, token = served.url, (site.data.path / "http-device.token").read_text()
    source, cache = HttpSource(url, token), cache_in(tmp_path, lambda: now[0])
    file = tmp_path / "routes.json"
    cache.replace(MESSAGE)
    with pytest.raises(NoRoutes, match="no routes yet"):
        source.update(cache, GO_ON)
    assert not file.exists()

    site.replay(chain(1))
    source.update(cache, GO_ON)
    first, now[0] = cache.current(), NOW + DAY_S - 1
    source.update(cache, GO_ON)
    now[0] += DAY_S - 1
    assert cache.current() is first
    assert cache_in(tmp_path, lambda: now[0]).current()

    assert site.label("a") in file.read_text()
    forget(site.archive, site.id("a"))
    source.update(cache, GO_ON)
    assert site.label("a") not in file.read_text()

    assert request(f"{url}/api/routes/packed").status == 403
    assert request(f"{url}/api/routes/packed?unles=1", token.strip()).status == 400
    for wrong, why in [
        (HttpSource(url, "not-the-device-token"), "does not know this token"),
        (HttpSource(url, token, site="a&b"), "site must be one of campus"),
        (unreachable(), "cannot reach"),
    ]:
        with pytest.raises(NoRoutes, match=why):
            wrong.update(cache, GO_ON)
    assert cache.current()

    # The command, first in reach of the service, and then started again without it.
    (tmp_path / "nodes.csv").write_text(
        "node,device\n" + "".join(f"{name},{site.label(name)}\n" for name in "bcde")
    )
    options = ["--server", url, f"--set=http.device_token_file={site.data.path}/http-device.token"]
    for in_reach in (True, False):
        with Dtnd() as dtnd:
            words = ["routes", "dtn7", "c", "--nodes=nodes.csv", "--daemon", dtnd.url, *options]
            running = start(sys.executable, "-c", BARE, *words, cwd=tmp_path, env=WITH_PATH)
            running.wait_for("took the routes" if in_reach else "cannot reach")
            dtnd.wait_for_router().beacon("b")
            dtnd.beacon("d")
            assert dtnd.forward("c", "e") == ["d"]
            running.stop()
        served.kill()


@pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
def test_over_mqtt_it_gets_what_came_while_it_was_away(
    field, mosquitto, tmp_path, caplog, protocol
):
    caplog.set_level("INFO", "mobstream")
    broker, file = Broker("127.0.0.1", mosquitto.port, protocol), tmp_path / "routes.json"
    site = field("analyses=routing", live=True).replay(chain(1))
    a, c, d, e, new = map(site.label, [*"acde", "new"])
    first = list(cut_to_fit(published(site), 450))
    with RouteClient(MqttSource(broker, "heron"), file) as client:
        wait_until(lambda: "listening for routes" in caplog.text, "the subscription")
        send(broker, first)
        wait_until(client.routes, "the routes")
        assert client.decide(c, [a, d], e) == Forwarder(site.archive).decide(c, [a, d], e)

    forget(site.archive, site.id("a"))
    site.replay([contact(at("10:00", 1), "new", "e", 600)])
    second = [m for m in cut_to_fit(published(site), 450) if m[0].endswith("packed_routes")]
    assert json.loads(second[0][1])["parts"] > 2
    # One part comes twice, and late events bring the earlier window again.
    send(broker, [second[0], *second, *first, (second[0][0], b"not routes")])
    caplog.clear()
    with RouteClient(MqttSource(broker, "heron"), file) as client:
        wait_until(lambda: "not routes" in caplog.text, "the last message")
        assert client.decide(c, [new], e) == Forwarder(site.archive).decide(c, [new], e)
        assert client.routes().knows(new)
    assert a not in file.read_text()


def test_a_refused_login_is_said(start_mosquitto, tmp_path):
    broker = Broker("127.0.0.1", start_mosquitto("allow_anonymous false").port)
    with pytest.raises(NoRoutes, match="refused the login"):
        MqttSource(broker, "heron").update(cache_in(tmp_path), GO_ON)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--server=http://127.0.0.1:1", "needs the device token"),
        ("--server=127.0.0.1:1 --set=http.device_token_file=token", "must be http://"),
        ("--server=http://127.0.0.1:1 --broker=mqtt://127.0.0.1:1", "not both"),
        ("--broker=mqtt://127.0.0.1:1 --keep=long", "--keep must be"),
        ("--broker=mqtt://127.0.0.1:1 --cache=token", "not a cache of routes"),
        ("--cache=routes.json", "need --server or --broker"),
    ],
)
def test_wrong_options_give_one_line(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "token").write_text("a-token-for-single-devices\n")
    with pytest.raises(UserError, match=message):
        run_command(parser().parse_args(["routes", "dtn7", "heron", *options.split()]))


def test_a_site_cannot_be_a_wildcard():
    with pytest.raises(UserError, match="the site must be"):
        MqttSource(Broker("127.0.0.1", 1), "heron", site="+")
