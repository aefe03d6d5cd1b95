import gzip
import json
import re
from pathlib import Path

from tests.support.field import at, lines, scan, seen, stay
from tests.support.processes import wait_until


def test_floods_take_little_memory_and_cost_their_neighbours_nothing(
    service, mosquitto, subscriber
):
    running = service("privacy.min_count=1")
    samples = {f"ap{number}": [-50] * 1000 for number in range(200)}
    scans = gzip.compress(lines(scan(at("09:00") + n, "loud", samples) for n in range(15)))
    names = gzip.compress(lines(seen("09:01", "roamer", f"junk{n}") for n in range(20_000)))
    good = [lines([stay("09:00", f"d{number}", "A", 600)]) for number in range(6)]
    mosquitto.publish([*(message for each in good for message in (scans, each)), names])
    mosquitto.publish([lines([stay(at("09:00", 1), "d0", "A", 600)])])
    [window] = wait_until(lambda: subscriber.rows("windows"), "the window")
    assert (window["events"], window["edges"], window["failed"]) == (15 + 20_000 + 6, 15, None)
    status = Path(f"/proc/{running.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 700_000, "kB at the peak"
    places = {row["place"] for row in wait_until(lambda: subscriber.rows("occupancy"), "occupancy")}
    assert "A" in places
    assert len(json.dumps(subscriber.bodies("occupancy")[-1])) < 3000
    assert subscriber.statuses() == ["online"]
