"""What a real campus does: lingering sessions, idle APs, chronic faults and full rooms."""

import json
import random

import pytest

from tests.support.dialects import detail, packet
from tests.support.field import at, join, leave, seconds, seen
from tests.support.processes import cli

PHONE = "02:00:5e:10:00:01"
OTHER = {"NAS_IP_Address": "192.0.2.20", "NAS_Identifier": "nas2"}
PLACED = "ap,building,floor,x,y\nA,hall,0,0,0\nB,hall,1,0,0\nC,farm,0,800,0\n"
ROOMS = "ap,building,room,capacity\nA,hall,seminar,30\nB,hall,,\nC,hall,,\nD,house,,\n"


@pytest.fixture(scope="module")
def campus_events():
    done = cli("simulate", "--assoc-only", "--people=400", "--days=4", "--seed=8")
    return list(map(json.loads, done.stdout.splitlines()))


def session(ap, start, minutes, device=PHONE, every_min=10, **more):
    start = at(start) if isinstance(start, str) else start
    kinds = dict.fromkeys(range(0, minutes, every_min), "Interim-Update")
    kinds |= {0: "Start", minutes: "Stop"}
    return [
        packet(kind, start + 60 * minute, device, ap, f"{ap}{start}", 60 * minute, **more)
        for minute, kind in kinds.items()
    ]


def radius_alerts(field, inventory, packets):
    packets.sort(key=lambda each: each["Timestamp"])
    site = field(inventory=inventory, live_only=True).replay(detail(packets), feed="radius")
    return site.rows("alerts")


@pytest.mark.parametrize(
    ("inventory", "severity"),
    [(PLACED, "critical"), ("ap,building\nA,hall\nC,farm\n", "critical"), (None, "warning")],
)
def test_two_sessions_at_once_are_a_clone_within_half_an_hour(field, inventory, severity):
    packets = session("A", "08:00", 400) + session("C", "10:03", 200, **OTHER)
    [alert] = [a for a in radius_alerts(field, inventory, packets) if a["severity"] != "info"]
    assert (alert["kind"], alert["severity"], alert["score"] >= 1) == ("clone", severity, True)
    assert 0 < seconds(alert["ts"]) - at("10:03") <= 1800


def test_a_session_that_lingers_after_a_walk_is_no_sighting(field):
    idle = {"Acct_Terminate_Cause": "Idle-Timeout"}
    packets = session("A", "08:00", 135, **idle) + session("C", "10:10:20", 60, **OTHER)
    packets += session("A", "07:00", 20, "02:00:5e:10:00:02", Idle_Timeout=900, **idle)
    assert radius_alerts(field, PLACED, packets) == []


def test_a_controller_that_lingers_for_longer_than_the_other_is_learned(field):
    packets = []
    for number in range(40):
        device = f"02:00:5e:10:01:{number:02x}"
        start = at("08:00", number // 10) + 900 * (number % 10)
        # Only the last is heard at its new AP just before its old session times out.
        packets += session("A", start, 79, device, Acct_Terminate_Cause="Idle-Timeout")
        packets += session("C", start + 3600, 90, device, 18 if number == 39 else 30, **OTHER)
    assert radius_alerts(field, PLACED, packets) == []


def test_two_sessions_one_above_the_other_are_no_clone(field):
    packets = session("A", "08:00", 400) + session("B", "10:03", 200, **OTHER)
    assert radius_alerts(field, PLACED, packets) == []


@pytest.mark.parametrize("with_buildings", [False, True])
def test_ping_pong_in_a_feed_without_leaves_is_no_warning(field, with_buildings):
    chance, events = random.Random(5), []
    for device in range(2000):
        for day in range(2):
            ts = at("08:00", day) + chance.randrange(7200)
            for _ in range(chance.randint(1, 4)):
                building, ap = chance.randrange(12), chance.randrange(20)
                for bounce in range(chance.choice([1, 1, 2, 6, 30])):
                    # The second AP is on another floor, or next door.
                    name = f"b{building}-{(ap + bounce % 2 * chance.choice([1, 5])) % 20}"
                    events.append(join(ts := ts + chance.choice([2, 9, 40, 300]), device, name))
                ts += chance.randrange(300, 7200)
    aps = sorted({event["ap"] for event in events})
    inventory = "ap,building\n" + "".join(f"{ap},{ap.split('-')[0]}\n" for ap in aps)
    site = field(inventory=inventory if with_buildings else None)
    alerts = site.replay(sorted(events, key=lambda event: event["ts"])).rows("alerts")
    assert {alert["severity"] for alert in alerts} == {"info"}


@pytest.mark.parametrize("kept", [{"join"}, {"join", "seen"}, {"join", "leave"}])
def test_a_feed_that_says_less_has_no_dead_aps(field, campus_events, kept):
    events = [event for event in campus_events if event["event"] in kept]
    alerts = field(live_only=True).replay(events).rows("alerts")
    warnings = [alert["severity"] for alert in alerts if alert["severity"] != "info"]
    assert warnings in ([], ["warning"])


def timetable(days, seminar_at=lambda day: "A", students=lambda day: 25):
    """A seminar each weekday at 9:00, beside offices and a house that are never empty."""
    events = []
    for day in range(days):
        for hour in range(24):
            events += [seen(at(f"{hour}:00", day) + 600 * n, f"h{n}", "D") for n in range(6)]
        if day % 7 < 5:
            for ts in (at("08:00", day) + 600 * n for n in range(48)):
                events += [seen(ts + n, f"o{n}", "BC"[n % 2]) for n in range(12)]
            events += [leave(at("16:00", day), f"o{n}", "BC"[n % 2]) for n in range(12)]
            ap, start = seminar_at(day), at("09:00", day)
            for n in range(students(day)):
                events += [join(start + n, f"s{n}", ap), leave(start + 5400 + n, f"s{n}", ap)]
    return sorted(events, key=lambda event: event["ts"])


def test_an_ap_that_dies_idle_is_one_open_alert_and_no_surge_next_door(field):
    events = timetable(36, seminar_at=lambda day: "A" if day < 20 else "B")
    [alert] = field(inventory=ROOMS).replay(events).rows("alerts")
    assert (alert["kind"], alert["subject"], alert["state"]) == ("ap_silent", "A", "open")
    assert 0 < seconds(alert["ts"]) - at("09:00", 21) <= 2400


def test_a_class_that_is_cancelled_is_no_dead_ap(field):
    events = timetable(24, students=lambda day: 25 * (day != 21))
    assert field(inventory=ROOMS, live_only=True).replay(events).rows("alerts") == []


def test_a_class_that_was_cancelled_in_its_first_week_is_no_crowd_in_its_second(field):
    events = timetable(18, students=lambda day: 25 * (day != 2))
    assert field(inventory=ROOMS, live_only=True).replay(events).rows("alerts") == []


def test_a_room_over_its_seats_and_an_ap_over_its_limit_are_one_alert_each(field):
    events = timetable(25, students=lambda day: 25 if day < 21 else 80)
    alerts = field(inventory=ROOMS, live_only=True).replay(events).rows("alerts")
    found = [(a["kind"], a["subject"], a["severity"]) for a in alerts if a["kind"] != "surge"]
    assert found == [("over_capacity", "hall/seminar", "warning"), ("overload", "A", "info")]


def test_a_pair_that_flaps_every_day_is_one_standing_alert(field):
    flaps = [join(at("09:00", d) + 30 * n, "d", "AB"[n % 2]) for d in range(6) for n in range(20)]
    site = field(live_only=True).replay([*flaps, seen(at("12:00", 6), "d", "B")])
    [alert] = site.rows("alerts")
    assert (alert["kind"], alert["state"]) == ("flapping", "open")
    assert site.replay([seen(at("12:00", 15), "d", "B")]).rows("alerts")[0]["state"] == "ended"
