"""All that goes wrong at once: kills, a lagging feed, late sessions, clock jumps and damage."""

import json
import os
import random
import signal
import time

from mobstream.simulate import Scenario, Simulation, write_inventory
from tests.support.clocks import WrongClock
from tests.support.field import WINDOW_TABLES, join, lines, stay
from tests.support.processes import MOBSTREAM, Service, cli, exported, wait_until

TABLES = (*WINDOW_TABLES, "building_hours", "groups", "group_places", "signals", "routes")
DERIVED = (
    "windows/*/*.state.npz",
    "windows/*/*.parquet",
    "windows/*/manifest.json",
    "positions/*.parquet",
    "recovery/*.sqlite3",
    "watch.state.npz",
    "progress.db",
)
HOUR_S = 3600


def in_order_of_arrival(simulation, chance):
    """A third of the devices report hours behind, and some sessions only when they are over."""
    events = [json.loads(line) for day in simulation.days() for line in _lines(day)]
    devices = sorted({event["device"] for event in events})
    lag_s = {device: chance.choice([0, 0, chance.uniform(1, 9) * HOUR_S]) for device in devices}
    timed = [(event["ts"] + lag_s[event["device"]], event) for event in events]
    first, last = events[0]["ts"], events[-1]["ts"]
    for number in range(30):
        length_s = chance.randrange(2 * HOUR_S, 20 * HOUR_S)
        start = chance.randrange(int(first), int(last) - length_s)
        timed.append((start + length_s, stay(start, f"resident-{number % 10}", "hall", length_s)))
    timed += [(chance.uniform(first, last), join(1577836800, "stuck", "hall")) for _ in range(20)]
    timed.append((last + 5 * 86400, join(last + 5 * 86400, "last", "hall")))
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


def _lines(day):
    return b"".join(day.json_lines(9999)).splitlines()


def tables(data):
    """Those of closed windows, less the revisions."""
    found = {t: list(map(json.loads, exported(data, t).splitlines())) for t in TABLES}
    found["windows"] = [row | {"revision": None} for row in found["windows"]]
    for table in ("occupancy", "flows"):
        rows = map(json.loads, exported(data, table).splitlines())
        found[table] = [row for row in rows if row["ts"] < found["windows"][-1]["end"]]
    return found


def endure(folder, broker, subscriber, cleanup, *, seed, kills, devices=40, days=3):
    """Raises unless the service ends with a clean replay's tables. Returns the files it cut."""
    chance, data, clock = random.Random(seed), folder / "data", WrongClock(folder / "clock")
    simulation = Simulation(Scenario(devices, days, seed, gps_share=0.1, scan_share=0, messy=False))
    write_inventory(simulation, folder / "aps.csv")
    events = in_order_of_arrival(simulation, chance)
    settings = [f"inventory={folder / 'aps.csv'}", f"privacy.key_file={folder / 'key'}"]
    options = [f"--set={setting}" for setting in (*settings, "window.length=12h")]
    (folder / "events").write_bytes(lines(events))
    cli("replay", folder / "events", "--leave-open", "--data", folder / "calm", *options)
    expected, cut = tables(folder / "calm"), []

    def start(number):
        command = [*MOBSTREAM, "run", "--broker", broker.url, "--data", data, *options]
        running = Service(command, folder / f"{number}.log", env=clock.environment)
        cleanup.callback(running.kill)
        return running.wait_for("listening on")

    share = len(events) // (kills + 1)
    for number in range(kills):
        # Every kind of wrong start comes in turn. A clock 900 days back is behind the events.
        clock.set([0, 365, -900][number % 3])
        running = start(number)
        part, events = events[:share], events[share:]
        broker.publish(lines(part[n : n + 40]) for n in range(0, len(part), 40))
        deadline = time.monotonic() + 10
        while "closed" not in running.log and time.monotonic() < deadline:
            time.sleep(0.02)
        if chance.random() < 0.3:
            clock.set(chance.choice([0, -1, 30]))
        time.sleep(chance.uniform(0, 2))
        running.process.send_signal(signal.SIGKILL)
        running.process.wait()
        for pattern in chance.sample(DERIVED, 3):
            if files := sorted(data.glob(pattern.replace("*/", "[0-9]*/"))):
                cut.append(file := chance.choice(files))
                os.truncate(file, chance.choice([0, file.stat().st_size // 2]))
    clock.set(0)
    running = start(kills)
    broker.publish(lines(events[n : n + 40]) for n in range(0, len(events), 40))

    def published():
        latest = sorted(subscriber.rows("windows"), key=lambda row: row["revision"])
        return {row["window"]: row["events"] for row in latest}

    def settled():
        time.sleep(0.5)
        [site] = json.loads(cli("status", "--json", "--data", data, status=None).stdout)["sites"]
        waiting = (site[f"windows_to_{what}"] for what in ("close", "revise", "send"))
        return site["state"] == "well" and not any(waiting)

    wanted = {row["window"]: row["events"] for row in expected["windows"]}
    wait_until(lambda: published() == wanted and settled(), "every window to be published whole")
    running.stop()
    for table, rows in tables(data).items():
        same = rows == expected[table]
        assert same, table
    logs = "".join(file.read_text() for file in folder.glob("*.log"))
    assert "Traceback" not in logs
    return cut
