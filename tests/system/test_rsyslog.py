"""The manual's rsyslog rules, as its pages give them, in Debian's rsyslog on loopback."""

import re
import socket
import time
from contextlib import suppress
from zoneinfo import ZoneInfo

import pytest

from mobstream.intake.feeds.feed import Origin
from mobstream.intake.listeners.syslog import frames
from tests.docs.pages import blocks
from tests.support import dialects
from tests.support.field import join, leave
from tests.support.processes import wait_until
from tests.support.vendors import client_mac, feed_named
from tests.system.test_real_feeds import free_udp_port, program

RULES = {
    f"{page}-{number}": block.text
    for page in ("syslog", "aruba", "hostapd")
    for number, block in enumerate(blocks(f"docs/feeds/{page}.md", "rsyslog"))
}
D1, AP, LAST = client_mac(1), "heron-1", client_mac(255)
NOISE = b"<38>Oct  5 09:00:00 gw sshd[1]: Accepted password for wren"


class Relay:
    """rsyslog in Berlin's zone, with a rule whose port and file are replaced by the test's own."""

    def __init__(self, rule, folder, start, cleanup):
        self._tcp, self._file, self._received = "tcp" in rule, folder / "wifi.log", b""
        kind = socket.SOCK_STREAM if self._tcp else socket.SOCK_DGRAM
        self._sink = self._source = cleanup.enter_context(socket.socket(type=kind))
        self._sink.bind(("127.0.0.1", 0))
        self._sink.setblocking(False)
        if self._tcp:
            self._sink.listen()
        self._cleanup, self._port = cleanup, free_udp_port()
        rule = rule.replace("192.0.2.5", "127.0.0.1").replace("/var/log", str(folder))
        (folder / "rsyslog.conf").write_text(
            f'module(load="imudp")\ninput(type="imudp" address="127.0.0.1" port="{self._port}")\n'
            f'if $msg contains "ready" then action(type="omfile" file="{folder}/ready")\n'
            "& stop\n" + rule.replace("5514", str(self._sink.getsockname()[1]))
        )
        options = ("-n", "-f", folder / "rsyslog.conf", "-i", folder / "pid")
        daemon = start(program("rsyslogd", "rsyslog"), *options, env={"TZ": "Europe/Berlin"})

        def ready():
            assert daemon.process.poll() is None, daemon.log
            self._send(b"<14>Oct  5 09:00:00 test test: ready")
            return (folder / "ready").exists()

        wait_until(ready, "rsyslog")

    def _send(self, line):
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(line, ("127.0.0.1", self._port))

    def passed(self, lines):
        """What comes out, up to the last of the lines, which names `LAST`."""
        for line in lines:
            self._send(line)
        wait_until(lambda: re.search(f"{LAST}.*\n".encode(), self._output()), "the last line", 60)
        return b"\n".join(frames(self._output())[0])

    def _output(self):
        if self._file.exists():
            return self._file.read_bytes()
        with suppress(BlockingIOError):
            if self._tcp and self._source is self._sink:
                self._source = self._cleanup.enter_context(self._sink.accept()[0])
                self._source.setblocking(False)
            self._received += self._source.recv(1 << 16) + b"\n" * (not self._tcp)
        return self._received


def sent(system, events, year):
    """Lines stamped in UTC, with a priority and each system's own habits."""
    lines = getattr(dialects, system)(events).splitlines()
    if year:
        lines = [
            line[:15] + time.strftime(" %Y", time.gmtime(year)).encode() + line[15:]
            for line in lines
        ]
    return [(b"<191>812: wlc1: " if system == "cisco" else b"<141>") + line for line in lines]


def read(content, zone):
    origin = Origin(time.time_ns() // 10**6, live=False)
    records, rejects = dialects.decode(feed_named("syslog", ZoneInfo(zone)), content, origin)
    return [record for record in records if record["device"] != LAST], rejects


@pytest.fixture
def relay(tmp_path, start, cleanup):
    return lambda name: Relay(RULES[name], tmp_path, start, cleanup)


def test_every_rule_is_tested_here():
    assert list(RULES) == ["syslog-0", "syslog-1", "aruba-0", "hostapd-0"]


@pytest.mark.parametrize("rule", ["syslog-0", "syslog-1"])
def test_the_template_keeps_each_systems_ap_and_time(relay, rule):
    now = int(time.time()) - 300
    visit = [join(now, D1, AP), leave(now + 9, D1, AP)]
    forms = [(system, None) for system in ("hostapd", "aruba", "cisco", "unifi")]
    forms += [("hostapd", now), ("aruba", now)]
    lines = [line for system, year in forms for line in sent(system, visit, year)]
    output = relay(rule).passed([*lines, *sent("hostapd", [join(now, LAST, AP)], None)])
    records, rejects = read(output, "UTC")
    found = [(record["event"], record["ap"], record["ts"] - now) for record in records]
    assert (found, rejects) == ([("join", AP, 0), ("leave", AP, 9)] * len(forms), {})


@pytest.mark.parametrize("year", ["", " 2025"])
def test_arubas_rule_passes_its_events_with_or_without_a_year(relay, year):
    ap = "AP 192.0.2.51-00:00:5e:00:53:a1-Library 1F"
    state = "BSSID=00:00:5e:00:53:a1 ESSID=lab VLAN=12 AP-name=Library 1F"
    trail = "on switch 192.0.2.10, VLAN 12, AP Library 1F, lab/00:00:5e:00:53:a1/a"
    messages = [
        ("stm", 501100, f"Assoc success @ 11:00:00.120044: {D1}: {ap}"),
        ("authmgr", 522035, f"MAC={D1} Station UP: {state}"),
        ("mobileip", 500010, f"Station {D1}, 0.0.0.0: Mobility trail, {trail}"),
        ("stm", 501080, f"Deauth to sta: {D1}: Ageout {ap} STA has left"),
        ("stm", 501102, f"Disassoc from sta: {D1}: {ap} Reason 8"),
        ("authmgr", 522036, f"MAC={D1} Station DN: {state}"),
        ("stm", 501100, f"Assoc success @ 11:00:00.120044: {LAST}: {ap}"),
    ]
    lines = [
        f"<141>Oct  5 11:00:0{n}{year} ctl1 {tag}[41]: <{code}> <NOTI> <ctl1 192.0.2.10>  {text}"
        for n, (tag, code, text) in enumerate(messages)
    ]
    records, rejects = read(relay("aruba-0").passed([NOISE, *map(str.encode, lines)]), "UTC")
    assert [record["event"] for record in records] == ["join", "join", "seen", *["leave"] * 3]
    assert ({record["ap"] for record in records}, rejects) == ({"Library 1F"}, {})
    assert [record["ts"] % 86_400 - 11 * 3600 for record in records] == [*range(6)]


def test_hostapds_rule_needs_no_zone(relay):
    lines = [
        f"<30>2025-01-06T10:00:00+01:00 {AP} hostapd: wlan0: STA {device} IEEE 802.11: associated"
        for device in (D1, LAST)
    ]
    output = relay("hostapd-0").passed([NOISE, *map(str.encode, lines)])
    (record,), rejects = read(output, "Asia/Tokyo")
    assert (record["ap"], record["ts"], rejects) == (AP, join("09:00", D1, AP)["ts"], {})
