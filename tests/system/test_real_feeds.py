"""Real FreeRADIUS and `logger` into a running service, and one week in every dialect."""

import json
import os
import shutil
import socket
import subprocess
import time
from datetime import UTC, datetime

import pytest

from mobstream.intake.feeds.radius.feed import Radius
from mobstream.simulate import Scenario, Simulation
from tests.conftest import ROOT, missing
from tests.support import dialects
from tests.support.dialects import PERSONAL, decode, packet, pairs
from tests.support.field import InProcessSite, lines, seconds
from tests.support.processes import MOBSTREAM, cli, exported, free_port, wait_until
from tests.support.searching import files_with, spellings_of

D1, D2, D3, D4 = (f"02:00:5e:10:00:0{number}" for number in range(1, 5))
SECRET = "only-for-this-test"
RADIUSD = """
prefix = /usr
localstatedir = {folder}
logdir = {folder}
run_dir = {folder}
libdir = /usr/lib/freeradius
pidfile = {folder}/pid
client loopback {{
    ipaddr = 127.0.0.1
    secret = {secret}
}}
modules {{
    $INCLUDE {folder}/mobstream
    detail {{
        filename = {folder}/detail
    }}
    json wrapped {{
    }}
    json simple {{
        encode {{
            output_mode = object_simple
        }}
    }}
    linelog wrapped_log {{
        filename = {folder}/object.json
        format = "%{{wrapped_encode:&request:[*]}}"
    }}
    linelog simple_log {{
        filename = {folder}/simple.json
        format = "%{{simple_encode:&request:[*]}}"
    }}
}}
server default {{
    listen {{
        type = acct
        ipaddr = 127.0.0.1
        port = {port}
    }}
    accounting {{
        detail
        wrapped_log
        simple_log
        mobstream {{
            fail = 1
        }}
    }}
}}
"""


def program(name, package):
    found = shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin")
    return found or missing(f"{name} is not installed; on Debian, apt-get install {package}")


def free_udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def yesterday():
    """09:00 UTC, in a window that the service closes once it hears of today."""
    return int(time.time() - 3600) // 86400 * 86400 - 15 * 3600


@pytest.fixture
def run(tmp_path, start):
    def run(*settings):
        settings = (*settings, f"http.port={free_port()}", "analyses=[]")
        options = [word for setting in settings for word in ("--set", setting)]
        return start(*MOBSTREAM, "run", "--data", tmp_path / "data", *options)

    return run


def closed_stays(data, since):
    """Rows of (ap, start, end) in minutes after `since`, once its window has closed."""

    def rows():
        text = exported(data, "stays")
        return list(map(json.loads, text.splitlines()))

    return sorted(
        (row["ap"], *(round((seconds(row[edge]) - since) / 60) for edge in ("start", "end")))
        for row in wait_until(rows, "the window to close")
    )


def assert_nothing_personal(data, service):
    needles = [*PERSONAL, *(form for mac in (D1, D2, D3, D4) for form in spellings_of(mac))]
    assert files_with(data, b"heron"), "the search finds what is there"
    assert files_with(data, *needles) == []
    assert not any(needle in service.log.encode() for needle in needles)


def test_freeradius_with_the_shipped_module(tmp_path, start, run, yesterday):
    server, client = program("freeradius", "freeradius"), program("radclient", "freeradius-utils")
    folder, port = tmp_path / "radius", free_udp_port()
    folder.mkdir()
    module = (ROOT / "deploy/freeradius/mobstream").read_text()
    (folder / "mobstream").write_text(module.replace("/var/log/mobstream-radius", str(folder)))
    (folder / "radiusd.conf").write_text(RADIUSD.format(folder=folder, port=port, secret=SECRET))
    radiusd = start(server, "-f", "-l", "stdout", "-d", folder, env={"TZ": "Europe/Berlin"})
    service = run(f"feeds.radius.follow={folder}/accounting-*")
    radiusd.wait_for("Ready to process requests")
    service.wait_for("following")

    def send(status, minute, *session, **more):
        ts = int(yesterday + 60 * minute)
        delay_s = max(int(time.time()) - ts, 0)
        more |= {"Acct_Delay_Time": delay_s, "Event_Timestamp": ts, "Timestamp": None}
        text = "\n".join(pairs(packet(status, ts, *session, **more)))
        command = [client, "-r", "1", "-t", "20", f"127.0.0.1:{port}", "acct", SECRET]
        subprocess.run(command, input=text, text=True, check=True, capture_output=True)

    def cui(octets):
        return {"Chargeable_User_Identity": f"0x{octets.hex()}"}

    nas2 = {"NAS_IP_Address": "192.0.2.20", "NAS_Identifier": None}
    send("Start", 0, D1, "heron-1:eduroam", "1", Idle_Timeout=60, **cui(b"C41\\\xc3\xa9"))
    send("Start", 0, D2, r"00-00-5E-00-53-A0:lab:\"iot\"", "1", **nas2, **cui(b"\xff\x00\x41"))
    send("Start", 0, D4, "switch-1", "4", NAS_Port_Type="Ethernet")
    send("Accounting-On", 5, **nas2)
    send("Interim-Update", 10, D1, "heron-1:eduroam", "1", 600)
    send("Interim-Update", 20, D1, "heron-2:eduroam", "1", 1200)
    send("Stop", 30, D1, "heron-2:eduroam", "1", 1800, Acct_Terminate_Cause="Idle-Timeout")
    send("Interim-Update", 31, D1, "heron-2:eduroam", "1", 1798)
    send("Stop", 40, D3, "heron-3:eduroam", "3", 900, Ruckus_SSID="staff", **cui(b"\0"))
    for device in (D1, D2, D3):
        send("Start", (time.time() - yesterday) / 60, device, "heron-1:eduroam", "5")

    assert closed_stays(tmp_path / "data", yesterday) == [
        ("00:00:5e:00:53:a0", 0, 5),
        ("heron-1", 0, 20),
        ("heron-2", 20, 30),
        ("heron-3", 25, 40),
    ]
    service.stop()
    assert_nothing_personal(tmp_path / "data", service)

    shipped = b"".join(file.read_bytes() for file in sorted(folder.glob("accounting-*")))
    assert dialects.CLIENT_IP.encode() not in shipped
    options = {**Radius.options, "clock": "nas"}
    expected = decode(Radius(options, None), shipped)
    leaves = [record for record in expected[0] if record["event"] == "leave"]
    assert [(r["account"], r["ssid"], r.get("idle_s")) for r in leaves] == [
        ("0xff0041", 'lab:"iot"', None),
        ("c41\\é", "eduroam", 60),
        (dialects.USER, "staff", None),
    ]
    for name in ("detail", "object.json", "simple.json"):
        assert decode(Radius(options, None), (folder / name).read_bytes()) == expected


def test_logger_over_udp_and_tcp(tmp_path, run, wrong_clock):
    logger, udp, tcp = program("logger", "bsdutils"), free_udp_port(), free_port()
    service = run(
        f"feeds.syslog.syslog=udp://127.0.0.1:{udp},tcp://127.0.0.1:{tcp}",
        "feeds.syslog.ap=heron-1",
        "timezone=Europe/Berlin",
        "window.length=1m",
        "window.grace=1s",
    ).wait_for("listening on", 2)
    ways = {
        D1: ("-d", "-P", udp, "--rfc3164"),
        D2: ("-d", "-P", udp, "--rfc5424"),
        D3: ("-T", "-P", tcp, "--rfc3164"),
        D4: ("-T", "-P", tcp, "--rfc5424", "--octet-count"),
    }

    def send(device, text):
        command = [logger, "-n", "127.0.0.1", "-t", "hostapd", *map(str, ways[device]), text]
        subprocess.run(command, check=True, env={"TZ": "Europe/Berlin"})

    began = time.time()
    for device in ways:
        send(device, f"wlan0: AP-STA-CONNECTED {device} ip_addr={dialects.CLIENT_IP}")
        send(device, f"wlan0: STA {device} identity {dialects.USER} on {dialects.CLIENT_HOST}")
    for device in ways:
        send(device, f"wlan0: AP-STA-DISCONNECTED {device}")
    ended = time.time()

    def rows(table):
        text = exported(tmp_path / "data", table)
        return list(map(json.loads, text.splitlines()))

    for device in ways:
        send(device, "CEF:0|Ubiquiti|UniFi Network|9|400|the last line, a reject: it has no client")
    wait_until(lambda: sum(row["count"] for row in rows("rejects")) == 4, "every line")
    service.stop()
    # A day later, a replayed event closes the windows up to its own.
    wrong_clock.set(days=1)
    closing = {"type": "gps", "ts": time.time(), "device": "bus", "x": 1, "y": 1}
    (tmp_path / "closing.json").write_bytes(lines([closing]))
    replay = ["replay", tmp_path / "closing.json", "--data", tmp_path / "data"]
    cli(*replay, "--set=analyses=[]", env=wrong_clock.environment)

    stays = rows("stays")
    assert len({stay["device"] for stay in stays}) == len(ways)
    assert {stay["ap"] for stay in stays} == {"heron-1"}
    assert {stay["ended_by"] for stay in stays} <= {"leave", "window"}
    assert all(began - 1 <= seconds(s["start"]) <= seconds(s["end"]) <= ended + 1 for s in stays)
    assert_nothing_personal(tmp_path / "data", service)
    assert files_with(tmp_path / "data", socket.gethostname().encode() + b" ") == []


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    """A clean week's events, and the edges that they give as mobstream's own JSON."""
    clean = dict.fromkeys(("gps_share", "scan_share", "lost_leave_share", "repeat_share"), 0)
    days = Simulation(Scenario(devices=40, days=7, seed=6, messy=False, **clean)).days()
    text = b"".join(chunk for day in days for chunk in day.json_lines(5000))
    events = list(map(json.loads, text.splitlines()))
    events = [event | {"device": dialects.mac_of(event["device"])} for event in events]
    site = InProcessSite(tmp_path_factory.mktemp("week") / "data", "analyses=[]")
    edges = site.replay(events).rows("edges")
    site.close()
    assert len({edge["window"] for edge in edges}) == 7
    return events, edges


@pytest.mark.parametrize(
    ("writer", "feed"),
    [
        ("radius_detail", "radius"),
        ("radius_json", "radius"),
        ("hostapd", "hostapd"),
        ("aruba", "aruba"),
        ("cisco", "cisco"),
        ("unifi", "unifi"),
    ],
)
def test_one_week_gives_the_same_edges_in_every_dialect(field, week, writer, feed):
    events, edges = week
    year = datetime.fromtimestamp(events[0]["ts"], UTC).year
    dated = [] if feed == "radius" else [f"feeds.{feed}.year={year}", f"feeds.{feed}.timezone=UTC"]
    site = field("analyses=[]", *dated).replay(getattr(dialects, writer)(events), feed=feed)
    assert site.rows("edges") == edges
