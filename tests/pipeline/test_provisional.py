import json

import pytest

from mobstream.results.erasure import forget
from mobstream.results.forwarding import Forwarder
from mobstream.routing.packed import unpack
from mobstream.routing.store import RouteStore
from mobstream.simulate import Scenario, Simulation
from tests.routing.sites import chain, published
from tests.support.field import at, contact, join, leave, stay
from tests.support.searching import files_with, forms_of

ROOMS = {f"device-{n:02}": n % 4 for n in range(24)}


def day_of(day, rooms):
    return [stay(at("09:00", day), name, f"room{room}", 7200) for name, room in rooms.items()]


def until_noon(site):
    moved = ROOMS | {"device-00": 1}
    events = [*day_of(0, ROOMS), *day_of(1, moved), join(at("12:20", 1), "passer", "gate")]
    return site.replay(events, leave_open=True)


def test_a_mover_shows_before_midnight(field):
    rows = until_noon(field()).rows("nodes_provisional")
    assert {(row["window"][:10], row["ts"][8:16]) for row in rows} == {("2025-01-07", "07T12:00")}
    most, *others = sorted(rows, key=lambda row: -row["mobility"])
    assert (most["device"], len(rows)) == ("device-00", len(ROOMS))
    assert most["mobility"] > 0.3 > others[0]["mobility"]


def test_they_are_never_fed_back(field):
    with_them, without = until_noon(field()), until_noon(field("embedding.provisional=0"))
    assert without.rows("nodes_provisional") == []
    assert with_them.flush().tables() == without.flush().tables()


def test_the_trailing_day_equals_a_window_over_the_same_hours(field):
    days = Simulation(Scenario(40, 3, seed=1, messy=False)).days()
    events = [
        json.loads(line)
        for day in days
        for chunk in day.json_lines(9999)
        for line in chunk.splitlines()
    ]
    events = [event for event in events if event["ts"] < at("12:30", 2)]
    # These two are under way at noon, long after they were last heard, and leave after it.
    events += [
        act(at(when, 1), name, "Z")
        for act, when in ((join, "01:00"), (leave, "13:00"))
        for name in "yz"
    ]
    rows = field().replay(events, leave_open=True).rows("nodes_provisional")
    noon_to_noon = field("timezone=Etc/GMT-12").replay(events).rows("nodes")
    expected = [row for row in noon_to_noon if row["window"].startswith("2025-01-08")]
    assert [(r["device"], r["degree"]) for r in rows] == [
        (r["device"], r["degree"]) for r in expected
    ]
    assert [r["importance"] for r in rows] == pytest.approx([r["importance"] for r in expected])
    assert rows[-1]["degree"] == 1


def test_they_are_erased_with_their_device(field):
    site = until_noon(field())
    assert forget(site.archive, site.id("device-03"))["nodes_provisional"] == 1
    assert files_with(site.data.path, b"device-03", *forms_of(site.label("device-03"))) == []


def newcomer_until_noon(site):
    """Yesterday's routes know nothing of `new`, who has met `e` this morning."""
    today = [contact(at("08:00", 2), "new", "e", 3600), contact(at("12:20", 2), "a", "b", 60)]
    return site.replay([*chain(2), *today], leave_open=True)


@pytest.mark.parametrize(
    ("settings", "refreshed"),
    [
        ((), False),
        (("routing.refresh=always",), True),
        (("routing.members=a,b,c,d,e,new",), True),
        (("routing.members=a,b,c,d,e,new", "routing.refresh=never"), False),
    ],
)
def test_refreshed_routes_know_who_has_met_today(field, settings, refreshed):
    site = newcomer_until_noon(field(*settings))
    a, new, e = map(site.label, ("a", "new", "e"))
    assert Forwarder(site.archive).decide(a, [new], e).copy_to == [new] * refreshed


def test_refreshed_routes_give_way_to_the_window_and_change_nothing_in_it(field):
    site, plain = newcomer_until_noon(field("routing.refresh=always")), newcomer_until_noon(field())
    forwarder = Forwarder(site.archive)
    assert forwarder.latest()[2:4] == (at("12:00", 2) * 1000, 0)
    assert site.flush().rows("routes") == plain.flush().rows("routes")
    assert forwarder.latest()[2:4] == (at("00:00", 3) * 1000, 1)


def test_refreshed_routes_reach_a_carrier_over_mqtt(field):
    site = field("routing.refresh=always", live=True)
    for event in [*chain(2), contact(at("08:00", 2), "new", "e", 3600)]:
        site.publish(event)
    site.publish(*(contact(at(f"12:2{minute}", 2), "a", "b", 60) for minute in range(5)))
    sent = [json.loads(body) for topic, body in published(site) if topic.endswith("packed_routes")]
    editions = [unpack(message) for message in sent]
    assert editions[-1].order > editions[0].order
    assert editions[-1].table.knows(site.label("new"))
    assert not editions[0].table.knows(site.label("new"))


def test_refreshed_routes_are_erased_with_a_device_and_dropped_when_damaged(field):
    site = newcomer_until_noon(field("routing.refresh=always"))
    forwarder, file = Forwarder(site.archive), site.archive.of(RouteStore).refreshed_file
    assert forwarder.routes().knows(label := site.label("new"))
    whole = file.read_bytes()
    file.write_bytes(whole[:-20])
    assert not forwarder.routes().knows(label)
    file.write_bytes(whole)
    forget(site.archive, site.id("new"))
    assert not forwarder.routes().knows(label)
    assert files_with(site.data.path, *forms_of(label)) == []
