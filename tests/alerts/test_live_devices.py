import pytest

from mobstream.model.ids import device_id, pseudonym
from mobstream.model.inventory import AccessPoint, Inventory
from mobstream.results.erasure import forget
from tests.support.field import at, fix, join, leave, seconds, seen, stay
from tests.support.injections import Trace, campus, clone
from tests.support.searching import files_with, forms_of
from tests.support.traces import studentlife

PLACED = "ap,building,x,y\nA,hall,0,0\nB,hall,20,0\nC,farm,2000,0\nD,shop,300,0\n"
UNPLACED = "ap,building\nA,hall\nB,hall\nC,farm\n"


def found(site):
    return [(row["kind"], row["subject"]) for row in site.rows("alerts")]


def in_turn(event, aps, every_s, count, device="d1"):
    return [event(at("09:00") + n * every_s, device, aps[n % 2]) for n in range(count)]


def test_two_kilometres_in_a_minute_is_found_with_the_event_itself(field):
    site = field(inventory=PLACED).publish(join("09:00", "d1", "A"), join("09:00", "d2", "A"))
    site.publish(join("09:01", "d1", "C"), join("09:01", "d2", "D"), join("09:20", "d2", "C"))
    [alert] = site.rows("alerts")
    assert alert["reason"] == "d1 went 2.0 km from A to C in 60 s, which takes 120 km/h."
    assert (alert["kind"], alert["about"], alert["end"]) == (
        "impossible_travel",
        "device",
        alert["ts"],
    )


def test_a_late_leave_or_a_late_event_is_no_journey(field):
    site = field(inventory=PLACED).publish(join("09:00", "d1", "A"), join("09:30", "d1", "C"))
    site.publish(leave("09:30:05", "d1", "A")).publish(seen("09:29:59", "d1", "A"))
    assert found(site) == []


@pytest.mark.parametrize(
    ("metres", "took_s", "accuracy_m", "alerts"),
    [(2000, 60, 10, 0), (900_000, 7200, 10, 0), (20_000, 60, 3000, 0), (20_000, 60, 10, 1)],
)
def test_a_car_a_flight_and_a_rough_fix_are_possible(field, metres, took_s, accuracy_m, alerts):
    there = fix(at("09:00") + took_s, "d1", x=metres, y=0, accuracy_m=accuracy_m)
    assert len(found(field().publish(fix("09:00", "d1", x=0, y=0), there))) == alerts


@pytest.mark.parametrize("inventory", [None, PLACED, UNPLACED])
def test_ping_pong_is_a_finding_about_the_aps_and_ends(field, inventory):
    site = field(inventory=inventory).publish(*in_turn(join, "AB", 30, 20))
    [alert] = site.rows("alerts")
    assert (alert["kind"], alert["about"], alert["end"]) == ("flapping", "site", None)
    assert "between A and B 10 times in 4 min" in alert["reason"]
    assert "d1" not in str(alert)
    [ended] = site.publish(seen("10:00", "d1", "B")).rows("alerts")
    assert (ended["id"], seconds(ended["end"])) == (alert["id"], at("09:39:30"))


@pytest.mark.parametrize(
    ("inventory", "events"),
    [
        (PLACED, in_turn(join, "AD", 240, 30)),
        (UNPLACED, in_turn(join, "AC", 240, 30)),
        (None, [join("08:59", "d1", "A"), *in_turn(seen, "AC", 240, 30)]),
    ],
)
def test_a_clone_is_found_once_with_or_without_coordinates(field, inventory, events):
    assert found(field(inventory=inventory).publish(*events)) == [("clone", "d1")]


def test_the_time_that_a_trip_takes_is_learned_without_an_inventory(field):
    def trip(device, start, took_s):
        stay = [join(start, device, "A"), leave(start + 300, device, "A")]
        return [*stay, join(start + 300 + took_s, device, "C")]

    events = [event for n in range(12) for event in trip(n, at("08:00") + 60 * n, 400)]
    site = field().replay([*events, join("10:00", "d1", "A"), join("10:00:20", "d1", "C")])
    [alert] = site.rows("alerts")
    assert alert["reason"].startswith("d1 went from A to C in 20 s; no other device")


def test_a_shuttle_is_learned(field):
    day = in_turn(join, "AD", 600, 40)
    events = [e | {"ts": e["ts"] + n * 86400} for n in range(12) for e in day]
    alerts = field(inventory=PLACED, live_only=True).replay(events).rows("alerts")
    assert 0 < len([row for row in alerts if row["kind"] == "clone"]) <= 4


def with_clones(trace, days, step):
    for day in days:
        names = sorted(name for name, count in trace.counts(day).items() if count >= 30)
        for name, donor in zip(
            names[day % step :: step], names[(day + 1) % step :: step], strict=False
        ):
            clone(trace, day, name, donor)
    return trace


def recall_and_false_alarms(trace, rows):
    flagged = {(seconds(r["ts"]) // 86400, r["subject"]) for r in rows if r["about"] == "device"}
    untouched = trace.device_days() - set(trace.injected)
    # A clone that lasts past midnight has one alert.
    flagged |= {(day + 1, name) for day, name in flagged} & set(trace.injected)
    return len(flagged & set(trace.injected)) / len(trace.injected), len(flagged & untouched) / len(
        untouched
    )


def test_clones_on_a_real_trace(field, shared_data):
    trace = Trace.of(studentlife(shared_data), shift_h=-4)
    with_clones(trace, list(trace.days)[10:60:3], 12)
    rows = field(live_only=True).replay(trace.events()).rows("alerts")
    recall, false_alarms = recall_and_false_alarms(trace, rows)
    assert (recall >= 0.9, false_alarms <= 0.003) == (True, True), (recall, false_alarms)


@pytest.fixture(scope="module")
def cloned():
    trace = campus(120, 4, seed=21)
    return with_clones(trace, list(trace.days)[2:], 20)


@pytest.mark.parametrize("with_inventory", [False, True])
def test_clones_on_the_campus(field, cloned, with_inventory):
    site = field(inventory=cloned.inventory if with_inventory else None, live_only=True)
    recall, false_alarms = recall_and_false_alarms(
        cloned, site.replay(cloned.events()).rows("alerts")
    )
    assert (recall >= 0.9, false_alarms) == (True, 0), recall


def test_forgetting_a_device_reaches_the_stored_state_and_what_is_on_its_way(field):
    site = field(inventory=PLACED, live_only=True)
    gone = device_id("gone", site.key)
    site.publish(join("09:00", "gone", "A"), seen("09:02", "gone", "A"), join("09:02", "b", "A"))
    site.checkpoint()
    assert site.data.live_state_file.name in str(
        files_with(site.data.path, *forms_of(pseudonym(gone)))
    )
    site.commit(join("09:03", "gone", "C"))
    on_its_way = site.read_news()
    forget(site.archive, gone)
    site.deliver_news(on_its_way)
    site.checkpoint()
    assert files_with(site.data.path, *forms_of(pseudonym(gone))) == []
    site.publish(join("09:03", "b", "C")).checkpoint()
    assert files_with(site.data.path, *forms_of(pseudonym(gone))) == []
    assert found(site) == [("impossible_travel", "b")]


@pytest.mark.parametrize(
    ("events", "kind"),
    [
        (
            [join("09:00", "d1", "A"), leave("10:00", "d1", "A"), join("10:00:10", "d1", "C")],
            "impossible_travel",
        ),
        ([stay("09:00", "d1", "A", 3600), stay("10:00:10", "d1", "C", 60)], "impossible_travel"),
        ([stay("09:00", "d1", "A", 21600), stay("10:00", "d1", "D", 21600)], "clone"),
        ([join("09:00", "d1", "A"), leave("10:00", "d1", "A"), join("10:00:10", "d1", "D")], None),
    ],
)
def test_the_end_of_a_stay_counts_unless_a_late_leave_explains_it(field, events, kind):
    assert found(field(inventory=PLACED).replay(events)) == [(kind, "d1")] * bool(kind)


@pytest.mark.parametrize("polled", [False, True])
def test_walking_to_and_fro_all_day_is_no_clone(field, polled):
    events = []
    for trip in range(24):
        start, ap = at("08:00") + trip * 1500, "AD"[trip % 2]
        polls = [seen(start + 300 * n, "d1", ap) for n in range(4)]
        events += polls if polled else [join(start, "d1", ap), leave(start + 1200, "d1", ap)]
    assert found(field(inventory=PLACED).replay(events)) == []


def test_two_pairs_that_flap_at_once_are_two_alerts(field):
    events = in_turn(join, "AB", 30, 20) + in_turn(join, "AC", 30, 20, "d2")
    assert found(field().replay(events)) == [("flapping", "A")] * 2


def test_an_ap_that_is_renamed_is_no_journey(field):
    site = field(inventory="ap,lat,lon\nA,52,9\n").publish(seen("10:00", "d1", "A"))
    site.journal.note("inventory", Inventory([AccessPoint("A2", ("A",), lat=52, lon=9)]).to_bytes())
    assert found(site.publish(seen("10:00:30", "d1", "A"))) == []
