import copy
import random

import pytest

from mobstream.alerts.store import AlertStore, Silence
from tests.support import faults
from tests.support.field import at, fix, seconds, seen
from tests.support.injections import DAY_S, HOUR_S, black_out, campus, clone


@pytest.fixture(scope="module")
def clean():
    return campus(150, 10, seed=31)


@pytest.fixture
def trace(clean):
    """Its `day` is the second Tuesday, and `ap` the busiest at 10:00 then."""
    trace = copy.deepcopy(clean, {id(e): e for events in clean.days.values() for e in events})
    trace.day = list(trace.days)[8]
    [(trace.ap, _)] = faults.loads(trace, trace.day, 10)[0].most_common(1)
    return trace


@pytest.fixture(params=["inventory", "none"])
def alerts_of(field, request):
    def alerts_of(trace):
        inventory = trace.inventory if request.param == "inventory" else None
        rows = field(inventory=inventory, live_only=True).replay(trace.events()).rows("alerts")
        return [row for row in rows if row["severity"] != "info"]

    return alerts_of


def minutes_after(trace, hour, iso):
    return (seconds(iso) - trace.day * DAY_S - hour * HOUR_S) / 60


def test_nights_a_weekend_and_a_holiday_raise_nothing(trace, alerts_of):
    faults.holiday(trace, trace.day, like=trace.day - 2)
    assert alerts_of(trace) == []


@pytest.mark.parametrize("clients_roam", [False, True])
def test_a_busy_ap_that_dies_is_reported_within_15_minutes(trace, alerts_of, clients_roam):
    faults.kill_ap(trace, trace.day, 10, 0.5, trace.ap, clients_roam=clients_roam)
    [alert] = alerts_of(trace)
    assert (alert["kind"], alert["subject"]) == ("ap_silent", trace.ap)
    assert 0 < minutes_after(trace, 10, alert["ts"]) <= 15
    assert 30 <= minutes_after(trace, 10, alert["end"]) <= 40


def test_a_building_that_dies_is_one_alert(trace, alerts_of):
    building = trace.ap.split("-")[0]
    black_out(trace, trace.day, 10, 5, lambda event: event.get("ap", "").startswith(building))
    [alert] = alerts_of(trace)
    assert (alert["kind"], trace.ap in alert["reason"]) == ("outage", True)
    assert minutes_after(trace, 10, alert["ts"]) <= 15


@pytest.mark.parametrize("hour", [3, 12.5])
def test_a_feed_that_dies_is_one_alert(trace, alerts_of, hour):
    black_out(trace, trace.day, hour, 6)
    [alert] = alerts_of(trace)
    assert (alert["kind"], alert["subject"], alert["severity"]) == (
        "feed_silent",
        "events",
        "critical",
    )
    assert minutes_after(trace, hour, alert["ts"]) <= 15
    assert 360 <= minutes_after(trace, hour, alert["end"]) <= 370


def test_one_kind_of_event_may_stop_alone(trace, alerts_of):
    black_out(trace, trace.day, 10, 6, lambda event: event["type"] == "gps")
    [alert] = alerts_of(trace)
    assert "Nothing has come from events (gps) for" in alert["reason"]


def test_a_crowd_is_one_alert_and_is_found_again_the_next_day(trace, alerts_of):
    for day in (trace.day, trace.day + 1):
        faults.crowd(trace, day, 21, trace.ap, 120)
    first, second = alerts_of(trace)
    assert (first["kind"], second["kind"], first["subject"] in trace.ap) == ("surge", "surge", True)
    assert minutes_after(trace, 21, first["ts"]) <= 5
    assert 60 <= minutes_after(trace, 21, first["end"]) <= 66
    assert minutes_after(trace, 45, second["ts"]) <= 10


def test_guests_who_are_heard_at_no_door_are_a_crowd_on_each_visit(trace, alerts_of):
    for day, hour in ((trace.day - 1, 19), (trace.day, 21), (trace.day + 1, 22.5)):
        faults.crowd(trace, day, hour, trace.ap, 90)
    assert [alert["kind"] for alert in alerts_of(trace)] == ["surge"] * 3


def troubled(trace):
    faults.kill_ap(trace, trace.day, 10, 2, trace.ap)
    faults.crowd(trace, trace.day, 21, trace.ap, 120)
    black_out(trace, trace.day + 1, 11, 2)
    clone(trace, trace.day, *sorted(trace.counts(trace.day))[20:22])
    return sorted(trace.events(), key=lambda event: event["ts"])


def test_batches_and_restarts_neither_repeat_nor_lose_an_alert(field, trace):
    events, chance = troubled(trace), random.Random(1)
    expected = field(inventory=trace.inventory, live_only=True).replay(events).rows("alerts")
    assert len({alert["kind"] for alert in expected}) == 5
    site, sent = field(inventory=trace.inventory, live_only=True, live=True), []
    site.publish(*events[:-35_000]).checkpoint()
    del events[:-35_000]
    while events:
        size = chance.choice([30, 300, 1500])
        site.publish(*events[:size])
        del events[:size]
        queued = [stored.alert for stored in site.archive.of(AlertStore).unsent("mqtt")]
        site.archive.of(AlertStore).mark_sent("mqtt", queued)
        sent += queued
        chance.choice([site.checkpoint, site.restart, site.restart, lambda: None])()
    assert site.rows("alerts") == expected
    assert len(sent) == len(set(sent))
    assert {alert.id for alert in sent} == {alert["id"] for alert in expected}
    assert {alert.id for alert in sent if alert.end} == {a["id"] for a in expected if a["end"]}


def test_places_devices_and_periods_can_be_silenced(field, trace):
    events, start = troubled(trace), trace.day * DAY_S * 1000
    site = field(inventory=trace.inventory, live_only=True, live=True)
    for silence in (
        Silence(place=trace.ap.split("-")[0].upper(), kind="surge"),
        Silence(kind="overload"),
        Silence(device=site.label(next(name for _, name in trace.injected))),
        Silence(start=start + 34 * HOUR_S * 1000, end=start + 38 * HOUR_S * 1000),
        Silence(place=trace.ap, kind="ap_silent", end=start + 11 * HOUR_S * 1000),
    ):
        site.archive.of(AlertStore).silence(silence)
    for first in range(0, len(events), 500):
        site.publish(*events[first : first + 500])
    # The dead AP has outlasted its silence.
    assert [stored.alert.kind for stored in site.archive.of(AlertStore).unsent("mqtt")] == [
        "ap_silent"
    ]
    assert sorted(row["silenced"] for row in site.rows("alerts")) == [False, *[True] * 4]


def offices(every_min, days):
    """Polled, so that nobody ever leaves. Three people in the lab work late."""
    hours = {**dict.fromkeys(range(40), 17), **dict.fromkeys(range(40, 43), 22)}
    return [
        seen(at("09:00", day) + minute * 60, device, "lab" if until > 17 else f"ap{device % 2}")
        for day in range(days)
        for device, until in hours.items()
        for minute in range(0, (until - 9) * 60, every_min)
    ]


@pytest.mark.parametrize("every_min", [2, 5, 10])
def test_a_polled_feed_has_quiet_evenings_and_still_shows_a_dead_ap(field, every_min):
    dies = at("11:01", 4)
    events = [e for e in offices(every_min, 5) if e["ap"] != "ap0" or e["ts"] < dies]
    site = field(live_only=True).replay([*events, fix(at("10:00", 1), "stray", x=0, y=0)])
    [alert] = site.rows("alerts")
    assert (alert["subject"], alert["end"]) == ("ap0", None)
    assert seconds(alert["ts"]) - dies <= (15 if every_min < 10 else 25) * 60
    assert site.replay(events).rows("alerts") == [alert]
    site.rebuild("analyses=").replay([seen(at("23:00", 4), 1, "ap1")])
    assert site.rows("alerts")[0]["end"]
