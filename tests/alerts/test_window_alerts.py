"""Alerts at a window's close, through a whole site."""

import numpy as np
import pytest

from mobstream.alerts.tables import FOUND
from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import now_ms
from mobstream.model.ids import name_id
from mobstream.model.state import devices_of
from mobstream.results.erasure import forget
from mobstream.results.retention import Cutoffs, expire
from tests.support import injections, traces
from tests.support.field import MONDAY, at, contact, join, leave, seen, stay
from tests.support.injections import DAY_S, SWAP, Trace

FIRST = MONDAY // DAY_S
PEOPLE = 24
APART = "ap,building,x,y\n" + "".join(
    f"{kind}{n},{kind}{n},{300 * n},{y}\n"
    for kind, y in (("home", 0), ("office", 500))
    for n in range(12)
)


def visit(day, start_h, end_h, device, ap):
    first, last = (int(at("00:00", day) + hours * 3600) for hours in (start_h, end_h))
    alive = [seen(ts, device, ap) for ts in range(first + 1800, last - 60, 1800)]
    return [join(first, device, ap), *alive, leave(last - 1, device, ap)]


def village(days, free=(), office=lambda day, number: number % 4):
    """Neighbours share a home, and every fourth device an office. Weekends are spent at home."""
    events = []
    for day in range(days):
        for number in range(PEOPLE):
            name, home = f"d{number}", f"home{number // 2}"
            if day % 7 >= 5 or day in free:
                events += visit(day, 0, 24, name, home)
                continue
            events += visit(day, 0, 8.5, name, home) + visit(day, 17.5, 24, name, home)
            events += visit(day, 9, 17, name, f"office{office(day, number)}")
            # A device that only ever uses two APs of no known building is taken for equipment.
            events += [stay(at(f"08:4{n}", day), name, f"path{n}-{name}", 20) for n in range(2)]
    return Trace.of(events)


def send(trace, day, name, ap, start_h=10):
    injections.send(trace, FIRST + day, name, {"type": "assoc", "ap": ap}, start_h)


def found(site):
    """The alerts of closes alone."""
    rows = site.named([row for window in site.store.windows() for row in window.rows(FOUND)])
    return [row | {"day": row["ts"] // 1000 // DAY_S - FIRST} for row in rows]


def brief(site):
    return sorted((row["day"], row["kind"], row["subject"]) for row in found(site))


@pytest.fixture
def run(field):
    def replay(trace, *settings, **files):
        site = field("analyses=alerts", *settings, **files).replay(trace.events())
        assert not any(row["failed"] for row in site.rows("windows"))
        return site

    return replay


def test_ordinary_weeks_and_their_weekends_raise_nothing(run):
    assert brief(run(village(13))) == []


def test_a_swap_names_both_devices(run):
    trace = village(10)
    injections.swap(trace, [FIRST + 7], "d0", "d7")
    site = run(trace)
    assert brief(site) == [(7, "identity_swap", name) for name in ("d0", "d7")]
    alert = next(row for row in found(site) if row["subject"] == "d0")
    assert (alert["peer"], alert["severity"], alert["end"]) == ("d7", "warning", alert["ts"])
    assert alert["score"] > 3
    assert "d0 behaved like d7" in alert["reason"] and "its own by 0%" in alert["reason"]
    assert sum(row["kind"] == "identity_swap" for row in site.rows("alerts")) == 2


def test_a_swap_that_lasts_alerts_once(run):
    trace = village(12)
    injections.swap(trace, list(trace.days)[7:], "d0", "d7")
    assert brief(run(trace)) == [(7, "identity_swap", "d0"), (7, "identity_swap", "d7")]


def test_places_are_not_judged_in_the_first_week(run):
    trace = village(7)
    send(trace, 6, "d1", "annex")
    assert brief(run(trace)) == []


def test_a_new_place_alerts_once(run):
    trace = village(10)
    for day in (7, 8, 9):
        send(trace, day, "d1", "annex")
    send(trace, 7, "d3", "unlisted")
    send(trace, 9, "d3", "unlisted-too")
    site = run(trace, inventory=APART + "annex,heron,0,900\n")
    assert brief(site) == [(7, "new_place", "d1"), (7, "new_place", "d3"), (9, "new_place", "d3")]
    alert = next(row for row in found(site) if row["subject"] == "d1")
    assert "6 h between 10:00 and 16:00 at annex" in alert["reason"]
    assert alert["places"].splitlines() == ["annex", "heron"]
    assert (alert["severity"], alert["score"]) == ("info", pytest.approx(6 / 4.75, abs=0.01))


def test_the_budget_sets_the_threshold(run):
    trace = village(8)
    send(trace, 7, "d1", "annex")
    assert brief(run(trace, "alerts.budget=0.00001")) == []


@pytest.mark.parametrize("inventory", [APART, None])
def test_a_clone_needs_places_that_are_known_to_be_far_apart(run, inventory):
    trace = village(9)
    for day in (FIRST + 7, FIRST + 8):
        donor = [event for event in trace.days[day] if event["device"] == "d7"]
        trace.days[day] += [e | {"device": "d0", "ts": e["ts"] + 900} for e in donor[:-1]]
    clones = [row for row in found(run(trace, inventory=inventory)) if row["kind"] == "clone"]
    expected = [(7, "d0", "warning")] if inventory else []
    assert [(row["day"], row["subject"], row["severity"]) for row in clones] == expected


@pytest.mark.parametrize(
    "inventory",
    [
        None,
        "ap,building,floor\nhome1,heron,1\nhome2,heron,1\nabove0,heron,2\nabove1,wren,2\n",
        "ap,building,x,y\nhome1,heron,0,0\nhome2,heron,0,0\nabove0,heron,200,0\nabove1,heron,0,200\n",
    ],
    ids=["nothing", "buildings", "a long building"],
)
def test_ping_pong_raises_nothing(run, inventory):
    trace = village(8)
    for name, period_s in (("d2", 30), ("d4", 600)):
        for turn, ts in enumerate(range(int(at("00:01", 7)), int(at("23:00", 7)), period_s)):
            ap = f"above{ts // 43200 % 2}" if turn % 2 else f"home{int(name[1:]) // 2}"
            trace.days[FIRST + 7].append(join(ts, name, ap))
    assert brief(run(trace, inventory=inventory)) == []


def test_newcomers_passers_by_and_equipment_raise_nothing(run):
    trace = village(9)
    for day in range(9):
        ap = "office0" if day < 8 else "annex"
        trace.days[FIRST + day] += [
            stay(at("00:00", day), "printer", ap, DAY_S),
            stay(at("12:00", day), "passer", f"gate{day}", 30),
        ]
    trace.days[FIRST + 7] += visit(7, 1, 23, "newcomer", "home3")
    trace.days[FIRST + 8] += visit(8, 1, 23, "newcomer", "home9")
    assert brief(run(trace)) == []


def test_a_screen_whose_room_has_other_company_raises_nothing(run):
    trace = village(11)
    for day in range(11):
        trace.days[FIRST + day] += [stay(at("00:00", day), "tv", "seminar", DAY_S)]
        for number in range(6) if day < 9 else range(12, 24):
            trace.days[FIRST + day] += visit(day, 12.1, 13, f"d{number}", "seminar")
    assert brief(run(trace)) == []


def test_a_holiday_is_one_alert_that_names_no_device(run):
    site = run(village(11, free=(8, 9)))
    assert brief(site) == [(8, "network_change", "campus")]
    assert found(site)[0]["about"] == "site"
    assert "their contacts averaged 1.0 (usually 6.0)" in found(site)[0]["reason"]


def test_a_weekly_change_is_learned(run):
    assert [day for day, *_ in brief(run(village(11, free=(3, 10))))] == [3]


def test_a_term_that_starts_with_many_more_devices_is_one_alert(run):
    trace = village(15, office=lambda day, number: (number + day % 7 * (day >= 7)) % 6)
    for day in range(7):
        few = [e for e in trace.days[FIRST + day] if int(e["device"][1:]) < 8]
        trace.days[FIRST + day] = few
    [alert] = found(run(trace))
    assert (alert["day"], alert["kind"], alert["severity"]) == (7, "network_change", "info")
    assert "24 devices were seen (usually 8)" in alert["reason"] and alert["score"] > 1


def test_a_new_timetable_for_the_same_devices_is_one_alert(run):
    trace = village(15, office=lambda day, n: n % 4 if day < 7 else (n + 1 + day % 7) % 7 + 4)
    assert brief(run(trace)) == [(7, "network_change", "campus")]


def test_a_count_under_the_minimum_is_not_given(run):
    trace = village(9)
    trace.days[FIRST + 8] = [e for e in trace.days[FIRST + 8] if e["device"] in ("d0", "d1", "d2")]
    [alert] = found(run(trace))
    assert "fewer than 5 devices" in alert["reason"] and "3" not in alert["reason"]


def test_a_crowd_at_a_new_place_is_no_news_of_any_device_or_routine(run):
    trace = village(9)
    for number in range(7):
        trace.days[FIRST + 8] += visit(8, 9.1, 23, f"d{number}", "marquee")
    assert found(run(trace)) == []


def test_when_everyone_changes_the_site_gets_the_alert(run):
    trace = village(10)
    for number in range(PEOPLE // 2):
        injections.swap(trace, [FIRST + 8, FIRST + 9], f"d{number}", f"d{PEOPLE - 1 - number}")
    assert brief(run(trace)) == [(8, "network_change", "campus")]


@pytest.mark.parametrize("lost", [("office0",), ("office", "home1"), ("",)])
def test_an_outage_raises_no_device_alert(run, lost):
    trace = village(10)
    injections.black_out(trace, FIRST + 8, 8, 7, lambda event: event["ap"].startswith(lost))
    assert [kind for _, kind, _ in brief(run(trace))] in ([], ["network_change"])


def test_devices_that_move_from_a_dead_ap_to_its_neighbour_raise_nothing(run):
    trace = village(9)
    trace.days[FIRST + 8] = [
        event | {"ap": f"beside{int(event['device'][1:]) % 8}"}
        if event["ap"] == "office0"
        else event
        for event in trace.days[FIRST + 8]
    ]
    assert [row for row in found(run(trace)) if row["about"] == "device"] == []


def test_a_partial_window_raises_no_device_alert(run):
    trace = village(9)
    injections.swap(trace, [FIRST + 8], "d0", "d7")
    injections.black_out(trace, FIRST + 8, 20, 4)
    assert brief(run(trace)) == []


@pytest.mark.parametrize("length", ["6h", "2d"])
def test_other_window_lengths(run, length):
    trace = village(10)
    injections.swap(trace, [FIRST + 8, FIRST + 9], "d0", "d7")
    for day in (8, 9):
        send(trace, day, "d2", "annex")
    expected = [("identity_swap", "d0"), ("identity_swap", "d7"), ("new_place", "d2")]
    assert sorted(row[1:] for row in brief(run(trace, f"window.length={length}"))) == expected


def teams(days):
    """Contacts alone, within teams of six."""
    rng = np.random.default_rng(0)
    return Trace.of(
        contact(
            at("09:00", day) + 1700 * (a + b) % 28_000, f"d{a}", f"d{b}", rng.uniform(6, 9) * 100
        )
        for day in range(days)
        for a in range(60)
        for b in range(a + 1, a // 6 * 6 + 6)
    )


def test_contacts_alone_show_a_swap_on_the_second_day_of_a_trace_that_sleeps(run):
    trace = teams(4)
    injections.swap(trace, list(trace.days)[1:], "d0", "d30")
    assert brief(run(trace)) == [(1, "identity_swap", "d0"), (1, "identity_swap", "d30")]


@pytest.mark.parametrize(
    "kind, peers", [("importance_jump", range(6, 60)), ("mobility_jump", range(6, 36, 6))]
)
def test_jumps(run, kind, peers):
    trace, day = teams(10), FIRST + 9
    if kind == "mobility_jump":
        trace.days[day] = [event for event in trace.days[day] if event["device"] != "d0"]
    trace.days[day] += [contact(at("12:00", 9), "d0", f"d{peer}", 750) for peer in peers]
    assert [row for row in brief(run(trace)) if row[2] == "d0"] == [(9, kind, "d0")]


def test_alerts_do_not_depend_on_how_events_arrive(run, field):
    trace = village(8)
    injections.swap(trace, [FIRST + 7], "d0", "d7")
    daily = field("analyses=alerts")
    for events in trace.days.values():
        daily.replay(events[::-1])
    assert found(daily) == found(run(trace)) != []


def traces_of(site, *names):
    ids = [name_id(name) if name == "hideout" else site.id(name) for name in names]
    wanted = [number.to_bytes(8, "little") for number in ids]
    stored = b"".join(
        array.tobytes() for w in site.store.windows() for array in w.state("alerts").values()
    )
    return [name for name, key in zip(names, wanted, strict=True) if key in stored]


def test_forget_erases_a_device_and_its_own_place(run):
    trace = village(8)
    send(trace, 1, "d0", "hideout")
    injections.swap(trace, [FIRST + 7], "d0", "d7")
    trace.days[FIRST + 7].append(contact(at("12:00", 7), "badge", "d0", 600))
    site = run(trace)
    assert traces_of(site, "d0", "hideout") == ["d0", "hideout"]
    forget(site.archive, site.id("d0"))
    assert traces_of(site, "d0", "hideout", "d1") == ["d1"]
    assert found(site) == []
    site.replay(village(9).days[FIRST + 8])
    assert not any(row["failed"] for row in site.rows("windows"))


def test_retention_erases_a_device_that_has_left(field):
    clock = [now_ms()]
    site, trace = field("analyses=alerts", now=lambda: clock[0]), village(2)
    later = clock[0] + DAY_S * 1000
    site.replay(trace.days[FIRST] + visit(0, 1, 9, "guest", "hideout"))
    clock[0] = later + 1
    site.replay(trace.days[FIRST + 1])
    assert site.id("guest") in devices_of(site.store.windows()[-1].state("alerts"))
    expire(site.archive, Cutoffs(Cutoff(0), Cutoff(later), 0))
    assert traces_of(site, "guest", "hideout", "d1") == ["d1"]


def measured(site, trace, after_days):
    alerted = {(row["day"] + FIRST, row["subject"]) for row in found(site)}
    first = list(trace.days)[after_days]
    untouched = {key for key in trace.device_days() - trace.injected.keys() if key[0] >= first}
    recall = len(alerted & trace.injected.keys()) / len(trace.injected)
    return recall, len(alerted & untouched) / len(untouched)


def test_the_simulated_campus(run):
    kinds = (SWAP, injections.USED_PLACE, injections.UNUSED_PLACE)
    trace = injections.inject(injections.campus(120, 11, 0, events_per_device=45), 0, 7, 0.1, kinds)
    recall, false = measured(run(trace), trace, 7)
    assert recall >= 0.85 and false <= 0.01


def test_the_high_school(run, shared_data):
    trace = injections.inject(Trace.of(traces.high_school(shared_data)), 0, 1, 0.08, [SWAP])
    recall, false = measured(run(trace), trace, 1)
    assert recall >= 0.9 and false <= 0.01


@pytest.mark.parametrize("inject", [injections.inject, injections.inject_visits])
def test_studentlife(run, shared_data, inject):
    trace = Trace.of(traces.studentlife(shared_data), shift_h=-4)
    trace.days = dict(list(trace.days.items())[:28])
    recall, false = measured(run(inject(trace, 0, 7, 0.1)), trace, 7)
    assert recall >= 0.88 and false <= 0.01
