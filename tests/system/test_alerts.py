import json
import shutil
import threading
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.conftest import missing
from tests.support.field import at, join, lines, seen
from tests.support.processes import cli, exported, free_port, wait_until

FLAPPING = [join(at("09:00") + n * 30, "d1", "AB"[n % 2]) for n in range(20)]
TOO_QUICK = [join("09:10", "d2", "A"), join("09:10:30", "d2", "C")]


@pytest.fixture
def inventory(tmp_path):
    (tmp_path / "aps.csv").write_text("ap,x,y\nA,0,0\nB,20,0\nC,2000,0\n")
    return f"inventory={tmp_path / 'aps.csv'}"


@pytest.fixture
def hook(cleanup):
    """A receiver that answers `status`, or 400 to what it `refuses`, and keeps what it takes."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), server.status
            if server.refuses and server.refuses in body:
                status = 400
            if status == 200:
                server.taken.append((self.headers["Authorization"], json.loads(body)))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
    server.status, server.taken, server.refuses = 200, [], None
    server.url = f"http://127.0.0.1:{server.server_port}/hush-hush"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cleanup.callback(server.shutdown)
    return server


def test_alerts_wait_for_a_webhook_through_a_kill_and_reach_mqtt_meanwhile(
    tmp_path, service, mosquitto, subscriber, hook, inventory
):
    (tmp_path / "token").write_text("s3cret\n")
    settings = (
        inventory,
        f"delivery.webhook={hook.url}",
        f"delivery.token_file={tmp_path / 'token'}",
    )
    hook.status, first = 302, service(*settings)
    mosquitto.publish([lines([*FLAPPING, *TOO_QUICK])])
    wait_until(lambda: len(subscriber.rows("alerts")) == 2, "two alerts")
    assert {m.topic for m in subscriber.received if m.topic.endswith("/alerts")} == {
        f"mobstream/campus/out/{about}/alerts" for about in ("site", "device")
    }
    first.wait_for("cannot reach delivery.webhook (HTTP 302)").kill()
    hook.status, second = 200, service(*settings)
    wait_until(lambda: len(hook.taken) == 2, "the webhook")
    mosquitto.publish([lines([seen("10:00", "d1", "B")])])
    wait_until(lambda: len(hook.taken) == len(subscriber.rows("alerts")) == 3, "the end")
    wait_until(lambda: subscriber.rows("occupancy"), "occupancy")
    second.stop()
    by_id = {body["id"]: body for body in subscriber.bodies("alerts")}
    assert hook.taken == [("Bearer s3cret", by_id[body["id"]]) for _, body in hook.taken]
    stored = map(json.loads, exported(tmp_path / "data", "alerts").splitlines())
    assert list(stored) == [hook.taken[n][1]["rows"][0] for n in (2, 1)]
    written = first.log + second.log + (tmp_path / "data" / "mobstream.json").read_text()
    assert ("hush-hush" in written, "s3cret" in written) == (False, False)


def test_a_real_alertmanager_takes_them_less_those_silenced(
    tmp_path, start, service, mosquitto, inventory
):
    if not (program := shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")):
        missing("Alertmanager is not installed; on Debian, apt-get install prometheus-alertmanager")
    (tmp_path / "am.yml").write_text("route: {receiver: none}\nreceivers: [{name: none}]\n")
    address = f"127.0.0.1:{free_port()}"
    options = {"config.file": tmp_path / "am.yml", "storage.path": tmp_path / "am"}
    options |= {"web.listen-address": address, "cluster.listen-address": ""}
    start(program, *(f"--{name}={value}" for name, value in options.items()))

    def firing():
        with suppress(OSError), urllib.request.urlopen(f"http://{address}/api/v2/alerts") as answer:
            return {
                a["labels"]["alertname"]: a["annotations"]["summary"] for a in json.load(answer)
            }

    running = service(inventory, f"delivery.alertmanager=http://{address}/")
    said = cli("silence", "--device", "d3", "--data", tmp_path / "data").stdout
    assert said.startswith("1: all alerts about p")
    third = [event | {"device": "d3"} for event in TOO_QUICK]
    mosquitto.publish([lines([*FLAPPING, *TOO_QUICK, *third])])
    wait_until(lambda: len(firing() or ()) == 2, "both alerts")
    running.stop()
    rows = list(map(json.loads, exported(tmp_path / "data", "alerts").splitlines()))
    assert firing() == {row["kind"]: row["reason"] for row in rows if not row["silenced"]}
    assert len(rows) == 3


def test_silences_are_listed_and_lifted_and_mistakes_are_named(tmp_path):
    def silence(*options, status=0):
        done = cli(
            "silence", *options, "--data", tmp_path, "--set=timezone=Asia/Tokyo", status=status
        )
        return (done.stdout or done.stderr).strip()

    line = "1: surge alerts at hall from 2027-03-01 00:00 until 2027-03-03 00:00"
    assert (
        silence("--place=hall", "--kind=Surge", "--from=2027-03-01", "--until=2027-03-02") == line
    )
    assert silence("--from=2027-03-01T08:00", "--until=90m").endswith("until 2027-03-01 09:30")
    assert "the kinds are" in silence("--kind=surges", status=1)
    assert "takes a date or a time" in silence("--until=soon", status=1)
    assert (silence("--lift=2"), silence()) == ("Lifted 2.", line)
