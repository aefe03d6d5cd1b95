"""People from devices, through a whole site."""

import re

import pytest

from mobstream.model.inventory import AccessPoint, Inventory
from tests.occupancy.sites import BARE, CAMPUS, Counts, crowd, in_order, visit
from tests.support.field import at, join, leave, seen, stay

LIVE_AND_FINAL = pytest.mark.parametrize("live", [False, True], ids=["final", "live"])


@pytest.fixture
def count(field):
    """Counts some events. Live, one more event moves the clock past the last of them."""

    def count(events, *settings, live=False, inventory=CAMPUS):
        count.site = field(BARE, "stays.timeout=24h", *settings, inventory=inventory)
        events = in_order(events)
        if live:
            events.append(leave(events[-1]["ts"] + 120, "nobody", "door"))
        count.site.replay(events, leave_open=live).checkpoint()
        return Counts(count.site.rows("occupancy"))

    return count


def students(day=0, size=10, phone="phone{n}"):
    """Each opens a laptop ten minutes after coming, and shuts it ten minutes before going."""
    events = []
    for n in range(size):
        account = f"student{n}@example.edu"
        events += visit("09:00", "13:00", phone.format(n=n, day=day), "desk", day, account=account)
        events += visit("09:10", "12:50", f"laptop{n}", "shelf", day, account=account)
    return events


def pairs(site):
    return {(row["a"], row["b"]) for row in site.rows("edges")}


@LIVE_AND_FINAL
def test_ten_people_are_counted_once_beside_a_printer_and_a_passer_by(count, live):
    printer = [
        stay("00:00", "printer", "desk", 100_000),
        stay(at("00:00") + 100_000, "printer", "shelf", 40_000),
    ]
    walker = visit("11:58", "12:03:20", "walker", "door", 1, timed_out=True, idle_s=300)
    found = count([*students(0), *students(1), *printer, *walker], live=live)
    for place in ("library/reading", "library/1"):
        assert [found(place, clock, 1) for clock in ("03:00", "09:05", "12:00", "12:55")] == [
            0,
            10,
            10,
            10,
        ]
    assert found("library", "12:00", 1, "devices") == 22
    assert 10 <= found("library", "12:00", 1) <= 10 + live  # Live, the walker may still linger.
    assert found("library/reading", "12:00", 1, "dwell_s") == 3 * 3600
    assert (
        found("library/reading", "12:00", 1, "capacity"),
        found("library", "12:00", 1, "capacity"),
    ) == (40, 44)


@pytest.mark.parametrize("length", ["30s", "5m", "1h", "7d"])
def test_the_length_of_the_windows_does_not_change_the_count(count, length):
    end = {"30s": "09:06", "5m": "09:30"}.get(length, "11:00")
    events = [
        event
        for n in range(12)
        for event in visit("09:00", end, n, "desk", account=f"student{n // 2}")
    ]
    found = count(events, f"window.length={length}")
    assert (found("library", "09:05"), found("library", "09:05", 0, "devices")) == (6, 12)
    assert not any(row["failed"] for row in count.site.rows("windows"))


@pytest.mark.parametrize("length", ["24h", "7d"])
def test_a_phone_with_a_new_address_each_day_is_one_person_and_is_never_linked(count, length):
    events = [event for day in range(7) for event in students(day, 3, "phone{n}-{day}")]
    events = [event | {"ap": "desk"} for event in events]
    found = count(events, f"window.length={length}")
    assert [found("library", "12:00", day) for day in range(7)] == [3] * 7
    assert len({row["device"] for row in count.site.rows("nodes")}) == 3 * 7 + 3
    assert ("laptop0", "phone1-0") in pairs(count.site)
    owners = [[re.search(r"\d", name)[0] for name in pair] for pair in pairs(count.site)]
    assert all(a != b for a, b in owners)


def test_an_account_that_is_shared_on_one_day_of_a_week_is_shared(count):
    events = [e for n in range(8) for e in visit("09:00", "11:00", n, "desk", 4, account="event")]
    assert count(events, "window.length=7d")("library", "10:00", 4) == 8


@LIVE_AND_FINAL
@pytest.mark.parametrize("account", ["anonymous@example.edu", "@example.edu", "conference"])
def test_the_devices_of_an_anonymous_or_shared_account_count_apart(count, account, live):
    events = [e for n in range(8) for e in visit("09:00", "11:00", n, "desk", account=account)]
    assert count(events, live=live)("library", "10:00") == 8
    assert live or len(pairs(count.site)) == 8 * 7 / 2


def test_with_accounts_turned_off_they_are_ignored(count):
    assert count(students(), "privacy.accounts=false")("library", "12:00") == 20


@LIVE_AND_FINAL
def test_a_laptop_that_is_left_behind_counts_for_no_one(count, live):
    events = visit("09:00", "12:00", "phone", "office", account="wren")
    events += visit("09:05", "20:00", "laptop", "office", account="wren")
    events += visit("12:05", "13:00", "phone", "bar", account="wren")
    found = count(events, live=live)
    assert [found("library", clock) for clock in ("11:00", "12:30", "18:00")] == [1, 0, 0]
    assert (found("union", "12:30"), found("campus", "12:30")) == (1, 1)
    assert [(row["origin"], row["moves"]) for row in count.site.rows("flows")] == [("library", 1)]


@pytest.mark.parametrize("names", ["abc", "acb", "bac", "bca", "cab", "cba"])
def test_three_devices_in_two_buildings_give_one_place_in_any_order(count, names):
    first, second, third = names
    events = visit("08:00", "09:00", first, "shelf", account="wren")
    events += visit("09:15", "12:00", second, "bar", account="wren")
    events += visit("10:00", "12:00", third, "desk", account="wren")
    events += visit("10:00", "12:00", first, "office", account="wren")
    assert count(events)("library", "11:00") == 1


@pytest.mark.parametrize(("length", "live"), [("24h", False), ("24h", True), ("7d", False)])
def test_a_lent_laptop_is_each_borrowers_in_turn(count, length, live):
    events = []
    for account, start, end in (("wren", "09:00", "11:00"), ("heron", "14:00", "16:00")):
        events += visit(start, end, f"{account}-phone", "desk", account=account)
        events += visit(start, end, "lent", "desk", account=account)
    events += visit("17:00", "18:00", "lent", "desk", account="stork")
    events += visit("09:00", "11:00", "heron-phone", "bar", account="heron")
    found = count(events, f"window.length={length}", live=live)
    assert [found("library", clock) for clock in ("10:00", "12:00", "15:00", "17:30")] == [
        1,
        0,
        1,
        1,
    ]
    assert (found("union", "10:00"), found("library", "17:30", 0, "dwell_s")) == (1, 1800)


def test_without_accounts_a_phone_that_walks_in_counts_and_a_laptop_hardly_does(count):
    events = []
    for day in range(4):
        for n in range(20):
            events += [join(at("08:59:30", day), f"phone{n}", "door")]
            events += visit("09:00", "15:00", f"phone{n}", "desk", day)
            events += visit("09:10", "15:00", f"laptop{n}", "desk", day)
    assert count(events)("library", "12:00", 3) == pytest.approx(21, abs=2)


@pytest.mark.parametrize("stated", [{"idle_s": 900}, {}], ids=["stated", "learned"])
def test_the_idle_timeout_is_taken_off_people_but_not_off_devices(count, stated):
    events = visit("09:00", "10:15", "student", "desk", timed_out=True, **stated)
    for n in range(8):
        events += visit("11:00", "11:15:20", n, "door", timed_out=True, **stated)
    found = count(events)
    assert [found("library", clock) for clock in ("09:55", "10:00", "11:05")] == [1, 0, 0]
    assert [found("library", clock, 0, "devices") for clock in ("10:10", "11:05")] == [1, 8]
    assert [row["role"] for row in count.site.rows("nodes")] == ["passer-by"] * 8 + ["personal"]


def test_a_person_whose_keep_alives_stop_had_gone_when_the_next_was_due(field):
    events = [join("09:00", "a", "desk"), *(seen(f"09:{n}0", "a", "desk") for n in range(1, 6))]
    found = Counts(field(BARE, inventory=CAMPUS).replay(events).rows("occupancy"))
    assert (
        found("desk", "09:55"),
        found("desk", "10:00"),
        found("desk", "11:00", 0, "devices"),
    ) == (1, 0, 1)


@pytest.mark.parametrize(("awake", "expected"), [(6, 8), (1, 1)])
def test_phones_that_drop_off_at_night_count_only_where_most_are_seen_all_night(
    count, awake, expected
):
    events = [e for n in range(awake) for e in visit("22:00", "32:00", n, "bed")]
    for name in "ab":
        events += visit("20:00", "23:30", name, "bed") + visit("07:00", "08:00", name, "bed", 1)
    assert count(events)("hall", "03:00", 1) == expected


def test_a_building_that_is_walked_past_is_no_part_of_a_move(count):
    events = visit("09:00", "10:00", "a", "bed") + visit("10:02", "10:03", "a", "bar")
    count(events + visit("10:06", "11:00", "a", "desk") + visit("10:02", "10:03", "b", "bar"))
    [flow] = count.site.rows("flows")
    assert list(flow.values())[1:] == ["hall", "library", 1, 3600]


def test_a_moment_back_in_a_building_undoes_no_move(count):
    events = visit("09:00", "10:00", "a", "bed") + visit("10:02", "10:10", "a", "bar")
    count(events + visit("10:25", "10:26", "a", "bar") + visit("10:30", "11:00", "a", "desk"))
    moves = {(row["origin"], row["target"]) for row in count.site.rows("flows")}
    assert moves == {("hall", "union"), ("union", "library")}


def test_accounts_hold_through_the_first_hour_of_a_day_of_25(count):
    day = 293  # 2025-10-26, which starts at 22:00 UTC in Berlin.
    events = [e for n in "ab" for e in visit("22:05", "22:50", n, "bar", day - 1, account="wren")]
    assert count(events, "timezone=Europe/Berlin")("union", "22:30", day - 1) == 1
    assert not pairs(count.site)


@pytest.mark.parametrize("stored", [False, True])
def test_a_restart_changes_no_live_row(field, stored):
    def rows(restart):
        site, events = field(BARE, inventory=CAMPUS, live=True), in_order(students(size=3))
        site.publish(*events[:6], seen("09:30", "phone0", "desk"))
        if restart:
            (site.checkpoint() if stored else site).restart()
        site.publish(join("09:40", "phone1", "bar", account="student1@example.edu"))
        return site.publish(seen("10:05", "phone0", "desk")).rows("occupancy")

    assert (found := rows(True)) == rows(False)
    assert (Counts(found)("library", "10:00"), Counts(found)("union", "10:00")) == (2, 1)


def test_late_events_revise_the_people_of_their_window_and_the_usual_of_the_next(field):
    site = field(BARE, inventory=CAMPUS)
    for day in range(3):
        site.publish(*crowd(6, "09:00", "11:00", "desk", day))
    site.publish(*(e for n in "ab" for e in visit("09:00", "11:00", n, "desk", account="wren")))
    found = Counts(site.rows("occupancy"))
    assert (found("desk", "10:00"), found("desk", "10:00", 1, "usual_people")) == (7, 7)


@pytest.mark.parametrize("inventory", [CAMPUS, None])
@pytest.mark.parametrize(
    "event",
    [
        leave("09:00", "a", "desk"),
        {"type": "gps", "ts": at("09:00"), "device": "a", "x": 0, "y": 0},
    ],
)
def test_a_site_where_nobody_stays_counts_nobody(field, inventory, event):
    site = field(BARE, inventory=inventory).replay([event, event | {"ts": at("09:00", 1)}])
    assert not any(row["failed"] for row in site.rows("windows"))
    assert {row["people"] for row in site.rows("occupancy")} <= {0}
    assert {(row["peak_people"], row["peak_ts"]) for row in site.rows("utilisation")} <= {(0, None)}
    assert {row["usual_people"] for row in site.rows("forecast")} <= {0}


def test_places_keep_their_usual_when_the_inventory_changes(field):
    site = field(BARE, inventory=CAMPUS).replay(crowd(9, "09:00", "11:00", "desk"))
    changed = [AccessPoint("desk", (), "library", "1", room="quiet", capacity=8), AccessPoint("a")]
    site.journal.note("inventory", Inventory(changed).to_bytes())
    found = Counts(site.replay(crowd(9, "09:00", "11:00", "desk", 1)).rows("occupancy"))
    assert found("library", "10:00", 1, "usual_people") == 9
    room = found.rows["library/quiet", at("10:00", 1)]
    assert (room["people"], room["capacity"], room["usual_people"]) == (9, 8, None)


def test_the_seats_of_a_room_on_two_floors_stay_on_one_whichever_is_used(count):
    inventory = "ap,building,floor,room,capacity\nlow,arts,0,theatre,200\ntop,arts,1,theatre,200\n"
    events = crowd(1, "09:00", "10:00", "low") + crowd(1, "09:00", "10:00", "top", 20)
    found = count(events, inventory=inventory)
    for day in (0, 20):
        seats = [found(place, "09:00", day, "capacity") for place in ("arts/0", "arts/1", "arts")]
        assert seats == [200, None, 200]
