"""Delivery through Apprise, to servers of the test's own, and the commands that act on alerts."""

import gzip
import json
import socketserver
import threading
from datetime import UTC, datetime, time, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from apprise.plugins.slack import NotifySlack

from mobstream.alerts.store import AlertStore, Silence
from mobstream.cli.main import parser, run_command
from mobstream.errors import UserError
from mobstream.journal.config import ALERTMANAGER, hooks
from mobstream.journal.records import now_ms
from mobstream.model.alert import CRITICAL, DEVICE, INFO, SITE, WARNING, Alert
from mobstream.model.events import DAY_MS
from mobstream.processes import Supervisor
from mobstream.publish.http import HttpAlertSender
from mobstream.publish.notify import NotifySender
from tests.support.field import MONDAY, join, lines
from tests.support.processes import cli, exported, free_port
from tests.system.test_alerts import hook  # noqa: F401

SLACK = "slack://T000/B000/hushhush"
MAC = "02:00:5e:10:00:01"


def serving(cleanup, server):
    server.taken = []
    threading.Thread(target=cleanup.enter_context(server).serve_forever, args=[0.01]).start()
    cleanup.callback(server.shutdown)
    return server


@pytest.fixture
def slack(cleanup, monkeypatch):
    """As Slack's webhook, it answers 400 to a payload with no text. So it does to `unfit`."""

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            parts = [part for part in (body, *body.get("attachments", ())) if part.get("text")]
            good = parts and "unfit" not in str(parts)
            server.taken += parts if good else []
            self.send_response(200 if good else 400)
            self.end_headers()
            self.wfile.write(b"ok" if good else b"no_text")

        def log_message(self, *_):
            pass

    server = serving(cleanup, ThreadingHTTPServer(("127.0.0.1", 0), Webhook))
    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(NotifySlack, "request_rate_per_sec", 0)
    return server


@pytest.fixture
def mail(cleanup):
    class Smtp(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    server.taken.append(b"".join(iter(self.rfile.readline, b".\r\n")).decode())
                self.wfile.write(
                    b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n"
                )

    server = serving(cleanup, socketserver.TCPServer(("127.0.0.1", 0), Smtp))
    port = server.server_address[1]
    server.url = f"mailto://127.0.0.1:{port}?from=ms@x.example&to=a@x.example,b@x.example"
    return server


def senders(site, kind=NotifySender):
    supervisor = Supervisor(endless=True)
    return [
        kind(*each, site.data, site.settings, supervisor) for each in hooks(site.settings).items()
    ]


def deliver(*outlets):
    for outlet in outlets:
        outlet.finish()
        outlet.run()


def alert(subject, severity=WARNING, about=SITE):
    return Alert(MONDAY * 1000, "surge", subject, severity, f"at {subject}", about)


def test_a_dead_address_and_a_refused_alert_hold_up_nothing(field, slack, caplog):
    dead = f"json://wren:hushhush@127.0.0.1:{free_port()}"
    site = field(f"delivery.notify={dead},{SLACK}", "privacy.device_topics=false", live_only=True)
    store, outlets = site.archive.of(AlertStore), senders(site)
    found = [alert("unfit"), alert("<!channel> @here *A*", CRITICAL), alert("p1", about=DEVICE)]
    store.add(found, list(hooks(site.settings)))
    deliver(*outlets, *senders(site))
    [message] = slack.taken
    assert message["text"].startswith("at ＜!channel＞ ＠here ＊A＊ (2025-01-06 00:00; surge-")
    assert [store.waiting()[outlet.name] for outlet in outlets] == [2, 1]
    assert "cannot reach delivery.notify-json-" in outlets[0].trouble
    assert "refuses an alert (HTTP 400)" in caplog.text
    stored = [file.read_bytes() for file in site.data.path.glob("*.*")]
    assert "hushhush" not in f"{stored} {[r.message for r in caplog.records if 'mobs' in r.name]}"


def test_the_rest_come_in_one_digest_a_day(field, slack):
    site = field(f"delivery.notify={SLACK}", "delivery.min_severity=critical", live_only=True)
    store, [outlet] = site.archive.of(AlertStore), senders(site)
    store.add([alert("hall"), *(alert(f"ap{n}", INFO) for n in range(600))], [outlet.name])
    deliver(outlet)
    assert (slack.taken, store.unsent(outlet.name)) == ([], [])
    for days in (2, 2, 3):
        outlet.send_digest(site.archive, time(8), now_ms() // DAY_MS * DAY_MS + days * DAY_MS)
    [digest] = slack.taken
    assert digest["text"].startswith("601 surge. The strongest:\n\nat hall")


def test_alertmanager_hears_at_once_of_a_silence_and_an_acknowledgement(field, hook):  # noqa: F811
    site = field(f"delivery.alertmanager={hook.url}", live_only=True, live=True)
    store, [outlet] = site.archive.of(AlertStore), senders(site, HttpAlertSender)

    def firing():
        hook.taken.clear()
        deliver(outlet)
        soon = datetime.now(UTC) + timedelta(minutes=2)
        return {datetime.fromisoformat(a["endsAt"]) > soon for _, sent in hook.taken for a in sent}

    store.add([alert("hall")], [ALERTMANAGER])
    assert firing() == {True}
    for change, fires in (
        (lambda: store.silence(Silence(place="hall")), False),
        (lambda: store.lift(1), True),
        (lambda: store.acknowledge("surge"), False),
    ):
        change()
        assert firing() == {fires}
    assert store.open(as_told=True) == []


@pytest.fixture
def command(tmp_path, capsys):
    def run(*words, status=0):
        options = parser().parse_args([*map(str, words), "--data", str(tmp_path / "data")])
        assert (run_command(options) or 0) == status
        return capsys.readouterr().out

    return run


def test_the_test_message_says_which_address_failed(command, mail):
    addresses = [mail.url, f"json://127.0.0.1:{free_port()}/hushhush", "nothing://hushhush"]
    said = command("notify", f"--set=delivery.notify={addresses}", status=1)
    assert ["FAILED" in line for line in said.splitlines()] == [False, True, True]
    assert "hushhush" not in said
    assert ["Subject: campus, test" in message for message in mail.taken] == [True, True]


def test_a_stolen_laptop_is_watched_for_found_and_traced_to_its_account(tmp_path, command):
    label = command("watch", "0200.5E10.0001").split()[-1].rstrip(".")
    assert command("watch").startswith(label)
    (tmp_path / "events").write_bytes(lines([join("09:00", MAC, "A"), join("10:00", MAC, "B")]))
    cli("replay", tmp_path / "events", "--data", tmp_path / "data", "--set=analyses=[]")
    assert f"{label} was seen at A" in command("alerts")
    assert command("acknowledge", "watched").startswith("Acknowledged: watched-")
    assert command("alerts") == "None.\n"
    assert json.loads(exported(tmp_path / "data", "alerts"))["state"] == "acknowledged"

    packet = 'Mon Jan  6 09:00:00 2025\n\tUser-Name = "{}"\n\tCalling-Station-Id = "{}"\n\n'
    detail = packet.format("finch", "02005E-100002") + packet.format("Wren", "02005E-100001")
    (tmp_path / "detail.gz").write_bytes(gzip.compress(detail.encode()))
    said = command("identify", label, tmp_path / "detail.gz").replace(f"{tmp_path}/", "")
    assert said == f"{label} is {MAC} (detail.gz)\nIt signed in as wren (detail.gz)\n"
    other = command("pseudonym", "Lab printer 2").strip()
    (tmp_path / "list.csv").write_text("room,name\n4,Lab printer 2\n")
    assert "is Lab printer 2" in command("identify", other, tmp_path / "list.csv")
    with pytest.raises(UserError, match="no id in those files"):
        command("identify", label, tmp_path / "list.csv")
    looked_up = [line.split()[-1] for line in command("identify").splitlines()]
    assert looked_up == [label, other, other, label]
    stored = b"".join(file.read_bytes() for file in (tmp_path / "data").glob("*.*")).lower()
    assert not any(raw in stored for raw in (MAC.encode(), b"5e10.0001", b"wren", b"printer"))
