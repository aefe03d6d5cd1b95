import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from mobstream.intake.feed_config import configured_feeds
from mobstream.settings.declarations import Settings
from mobstream.settings.loading import given_settings
from tests.conftest import ROOT
from tests.support.field import at, join, lines, stay
from tests.support.processes import MOBSTREAM, cli, exported, free_port, request, wait_until
from tests.support.searching import files_with

SECRET = "correct-horse-battery"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*settings):
    return [
        *MOBSTREAM,
        "run",
        "--set=privacy.pseudonymise=false",
        *(f"--set={s}" for s in settings),
    ]


def stored():
    rows = exported(Path("mobstream-data"), "events").splitlines()
    return [json.loads(row)["device"] for row in rows]


def row(device):
    return f"assoc,1736154000,{device},A\n"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_file_is_followed_through_rotation_truncation_compression_and_restart(tmp_path, start):
    log, header, expected = tmp_path / "wifi.csv", "type,ts,device,ap\n", []

    def arrives(*devices):
        expected.extend(devices)
        wait_until(lambda: len(stored()) >= len(expected), devices)
        assert sorted(stored()) == sorted(expected)

    command = run(f"feeds.events.follow={log}")
    running = start(*command).wait_for("no file matches")
    append(log, header + row("a") + row("b")[:10])
    arrives("a")
    append(log, row("b")[10:])
    log.rename("wifi.csv.1")
    append(tmp_path / "wifi.csv.1", row("c"))
    append(log, header + row("d"))
    arrives("b", "c", "d")
    running.kill()
    append(log, row("e"))
    log.rename("wifi.csv.2")
    append(log, header + row("f") + row("g"))
    running = start(*command)
    arrives("e", "f", "g")
    log.write_text(header + row("h"))
    arrives("h")
    running.stop()
    append(log, row("i"))
    for name, device in (("wifi.csv.4", "j"), ("wifi.csv.3", "k")):
        subprocess.run(["gzip", log.rename(name)], check=True)
        append(log, header + row(device))
    running = start(*command)
    arrives("i", "j", "k")
    running.stop()
    assert cli("export", "rejects").stdout == "feed,reason,count\n"


def test_stdin_is_read_to_its_end():
    events = [stay(at("09:00", day), name, "A", 600) for day in range(2) for name in "ab"]
    done = subprocess.run(
        run("feeds.events.stdin=true"), input=lines(events).strip(), capture_output=True
    )
    assert (done.returncode, len(stored())) == (0, 4), done.stderr


def test_syslog_takes_datagrams_lines_and_counted_frames(start):
    port = free_port()
    command = run(f"feeds.events.syslog=udp://:{port},tcp://127.0.0.1:{port}")
    running = start(*command).wait_for("listening on", 2)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.sendto(lines([join("09:00", "by-udp", "A")]), ("127.0.0.1", port))
    with socket.create_connection(("127.0.0.1", port)) as tcp:
        data = lines([join("09:00", "by-tcp", "A"), join("09:00", "unfinished", "A")]).strip()
        tcp.sendall(data[:20])
        time.sleep(0.1)
        tcp.sendall(data[20:])
    wait_until(lambda: sorted(stored()) == ["by-tcp", "by-udp", "unfinished"], "the events")
    assert "cannot listen on" in cli(*command[3:], "--data=other", status=1).stderr
    running.stop()


def test_a_webhook_needs_its_secret_and_answers_after_the_commit(tmp_path, start):
    def post(path, body, **headers):
        return request(running.url + path, body=body, **headers).status

    body = lines([join("09:00", "a", "A")])
    command = run("feeds.events.secret_env=HOOK")
    assert "at least 8 characters" in cli(*command[3:], status=1).stderr
    running = start(*command, env=os.environ | {"HOOK": SECRET}).wait_for("listening on")
    proof = {"Authorization": f"Bearer {SECRET}"}
    assert post("/in/events", body) == post("/in/events", body, Authorization="Bearer é") == 401
    assert post("/in/other", body, **proof) == 404
    assert post("/in/events", b"", **proof, **{"Content-Length": str(1 << 30)}) == 413
    assert post("/in/events", iter([]), **proof, Transfer_Encoding="chunked") == 411
    assert post("/in/events", None) == 405
    assert stored() == []
    assert post("/in/events", body, **proof) == 200
    running.kill()
    assert stored() == ["a"]
    assert SECRET not in running.log
    assert files_with(tmp_path / "mobstream-data", SECRET.encode()) == []


def test_a_plug_in_reads_its_own_topic_and_its_faults_stop_nothing(tmp_path, mosquitto, start):
    (tmp_path / "doors-1.dist-info").mkdir()
    (tmp_path / "doors-1.dist-info" / "METADATA").write_text("Name: doors\nVersion: 1\n")
    (tmp_path / "doors-1.dist-info" / "entry_points.txt").write_text(
        "[mobstream.feeds]\ndoors = doors:Doors\n"
    )
    (tmp_path / "doors.py").write_text(documented("python"))
    command = run("feeds.doors.timeout=10m", f"mqtt.broker={mosquitto.url}")
    running = start(*command, env=os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}).wait_for(
        "listening on"
    )
    mosquitto.publish([b"\xff", b"1736154000 card-7\n"], "doors/heron")
    mosquitto.publish([lines([join("60:00", "native", "A")])])
    running.wait_for("closed").stop()
    assert (
        "card-7,heron,2025-01-06T09:00:00+00:00,2025-01-06T09:10:00+00:00,timeout"
        in cli("export", "stays").stdout
    )
    assert (
        'doors,"the decoder failed on a message, with UnicodeDecodeError",1'
        in cli("export", "rejects").stdout
    )


def documented(language):
    page = (ROOT / "docs" / "guides" / "feeds.md").read_text()
    return page.split(f"```{language}\n")[1].split("```")[0]


def test_check_says_what_a_file_would_give_and_keeps_nothing(tmp_path):
    rows = [f"assoc,1736154000,d{n},controller\n" for n in range(900)]
    rows[3], rows[700], rows[800] = "assoc,soon,d,A\n", "assoc,1736154000,,A\n", "assoc,never,d,A\n"
    (tmp_path / "log.csv").write_text("Wi-Fi export\ntype,ts,device,ap\n" + "".join(rows))
    (tmp_path / "aps.csv").write_text("ap\nA\n")
    said = cli("check", "log.csv", "--set=inventory=aps.csv").stdout
    assert "Understood 897 events (897 assoc) from 897 devices at 1 AP" in said
    assert "ISO 8601 (log.csv, lines 6, 803)" in said
    assert "device is missing (log.csv, line 703)" in said
    assert "not in the inventory (1): controller" in said
    assert 'clients are on one "AP", controller' in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["aps.csv", "log.csv"]


def test_check_listens_to_a_live_feed_and_measures_its_clock(mosquitto, subscriber, start):
    checking = start(*MOBSTREAM, "check", "--broker", mosquitto.url, "--listen=3s").wait_for(
        "listening on"
    )
    mosquitto.publish([lines([join(time.time() - 3600, "a", "A")])])
    assert checking.process.wait(30) == 0
    assert "stamped 3,60" in checking.log
    assert "WARNING: check the sender's clock" in checking.log
    assert subscriber.statuses() == []


def test_check_takes_webhooks_and_serves_nothing_else(start):
    command = [*MOBSTREAM, "check", "--set=feeds.events.secret_env=HOOK", "--listen=5m"]
    checking = start(*command, env=os.environ | {"HOOK": SECRET}).wait_for("/in/events")
    url = re.search(r"listening on (\S+)/in/events", checking.log)[1]
    assert request(f"{url}/in/events", SECRET, lines([join(time.time(), "a", "A")])).status == 200
    assert request(f"{url}/api/nodes").status == 404
    checking.stop(signal.SIGINT)
    assert "Understood 1 event" in checking.log


def test_init_writes_a_config_whose_every_line_is_accepted(tmp_path):
    cli("init")
    assert "already exists" in cli("init", status=1).stderr
    file = tmp_path / "mobstream.toml"
    assert given_settings(file, [], {}).common == {}
    file.write_text(file.read_text().replace("\n# ", "\n"))
    channels = configured_feeds(Settings(**given_settings(file, [], {}).common))
    assert [bool(c.follow or c.syslog or c.secret or c.topics) for c in channels] == [True] * 4


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("feeds.events.folow=x", "did you mean follow"),
        ("feeds.wifi.stdin=true", "there is no decoder 'wifi'"),
        ("feeds.events.syslog=514", "udp://host:port"),
        ("feeds.events.topic=a/#/b", "MQTT filter"),
        ("feeds.events.topic=a/#", "needs a broker"),
        ("feeds.events.timeout=1h", "give a feed a way in"),
        ("feeds.events=true", "must be a table"),
    ],
)
def test_a_mistake_in_a_feed_is_named(setting, message):
    assert message in cli("run", "--set", setting, status=1).stderr


def test_a_backlog_in_several_files_makes_none_of_them_late(tmp_path, start):
    busy = [join(at("00:00") + n * 0.4, n % 50, "A") for n in range(700_000)]
    (tmp_path / "a.log").write_bytes(lines(busy))
    (tmp_path / "b.log").write_bytes(lines([join("09:00", "quiet", "B")]))
    start(*run("feeds.events.follow=*.log")).wait_for("closed 2025-01-06: 216,001 events").stop()
