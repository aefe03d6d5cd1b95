import random
from contextlib import closing
from itertools import product

import pytest

from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import now_ms
from mobstream.model.state import devices_of
from mobstream.results.erasure import forget
from mobstream.results.parquet import write_summary
from mobstream.results.retention import Cutoffs, expire
from mobstream.routing import analysis, update
from mobstream.routing.store import by_device, drop_departed
from tests.routing.sites import chain, routes
from tests.support.field import at, contact, fix, lines, seconds, stay
from tests.support.processes import Subscriber, cli, wait_until

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROUTING = "analyses=routing"


def mingling(days, seed, first=0):
    chance = random.Random(seed)
    return [
        stay(at("08:00", day) + chance.randrange(36_000), f"d{device}", chance.choice("ABCDE"), 900)
        for day, device, _ in product(range(first, first + days), range(12), range(4))
    ]


@pytest.fixture
def small_is_five(monkeypatch):
    for module in (update, analysis):
        monkeypatch.setattr(module, "EVERY_PAIR_UP_TO", 5)


def test_every_pair_has_a_utility_that_rises_towards_the_destination(field):
    found = routes(field(ROUTING).replay(chain(2)))
    assert list(found) == list(product("abcde", repeat=2))
    towards_e = [found[device, "e"] for device in "abcde"]
    assert towards_e == sorted(towards_e)
    assert towards_e[1] > 0
    assert towards_e[3:] == [0.5, 1]


def test_changing_the_future_changes_no_published_route(field):
    sites = [field(ROUTING).replay(mingling(5, 1) + mingling(2, seed, first=5)) for seed in (2, 3)]
    sites.append(field(ROUTING).replay(mingling(5, 1)))
    for table in ("routes", "relays", "windows"):
        past = [[r for r in s.rows(table) if seconds(r["window"]) < at("00:00", 5)] for s in sites]
        assert past[0] == past[1] == past[2] != []
    assert len({row["forward_slack"] for row in past[0]}) > 2
    assert routes(sites[0]) != routes(sites[1])


def test_a_device_that_is_away_keeps_its_name_and_its_routes_for_a_fortnight(field):
    site = field(ROUTING).replay(chain(1) + chain(15, "abcd"))
    assert routes(site, 1)["d", "e"] == 0.5
    assert routes(site, 13)["e", "d"] > 0
    assert ("d", "e") not in routes(site, 14)


def test_the_coming_weekday_counts(field):
    """On Saturdays one device meets the destination, and on Fridays another."""
    events = [
        contact(at("10:00", 7 * week + day), device, "goal", 600)
        for week in range(2)
        for day, device in ((4, "friday"), (5, "saturday"))
    ]
    site = field(ROUTING).replay(
        [*events, *(contact(at("10:00", d), "x", "y", 9) for d in (17, 18))]
    )
    before_friday, before_saturday = routes(site, 17), routes(site, 18)
    assert before_friday["friday", "goal"] > before_friday["saturday", "goal"]
    assert before_saturday["saturday", "goal"] > before_saturday["friday", "goal"]


def test_the_coming_hours_count_when_windows_are_short(field):
    events = [
        contact(at(clock, day), device, "goal", 600)
        for day in range(2)
        for clock, device in (("07:00", "early"), ("19:00", "late"))
    ]
    events += [contact(at(clock, 2), "x", "y", 9) for clock in ("01:00", "13:00")]
    rows = field(ROUTING, "window.length=6h").replay(events).rows("routes")
    to_goal = {
        (row["window"][8:13], row["device"]): row["utility"]
        for row in rows
        if row["destination"] == "goal"
    }
    assert to_goal["08T00", "early"] > to_goal["08T00", "late"]
    assert to_goal["08T12", "late"] > to_goal["08T12", "early"]


def test_places_and_groups_can_be_destinations(field):
    events = [contact(at("12:00", day), "a", "c", 600) for day in range(3)]
    for day, (device, ap) in product(range(3), zip("abcd", ("L1", "L1", "G", "G"), strict=True)):
        events.append(stay(at("09:00", day), device, ap, 7200))
    events.append(fix(at("09:00", 2), "walker", x=10, y=10))
    listed = "routing.places=Library,G,x 50 y 50,Nowhere,group:*"
    site = field(listed, inventory="ap,building\nL1,Library\nG,Gym\n").replay(events)
    found, group = routes(site), {row["device"]: row["group"] for row in site.rows("groups")}
    for target in ("place:Library", f"group:{group['a']}"):
        assert found["a", target] > found["c", target] > found["d", target]
    assert found["b", f"group:{group['a']}"] == 1
    assert found["d", "place:G"] > found["b", "place:G"]
    assert found["walker", "place:x 50 y 50"] == 0.5
    assert {found[device, "place:Nowhere"] for device in "abcd"} == {0}


def test_a_gateway_carries_nothing(field):
    found = routes(field(ROUTING, "routing.gateways=c").replay(chain(1)))
    assert [found["c", destination] for destination in "abcde"] == [0, 0, 1, 0, 0]


@pytest.mark.usefixtures("small_is_five")
@pytest.mark.parametrize(
    ("settings", "devices", "destinations"),
    [
        ((), "", ""),
        (("routing.members=a,b,c,unseen", "routing.gateways=d"), "abcd", "abcd"),
        (("routing.gateways=d,g",), "abcdefg", "dg"),
        (("routing.members=a,b,c,d,e,f",), "abcdef", "abcdef"),
    ],
)
def test_a_large_site_routes_what_is_listed_and_ranks_everyone(
    field, settings, devices, destinations
):
    quiet = [contact(at("10:00", 4), "a", "b", 600)]
    site = field(ROUTING, *settings).replay(chain(4, "abcdefg") + quiet)
    assert not any(row["failed"] for row in site.rows("windows"))
    assert list(routes(site) if devices else site.rows("routes")) == [
        *product(devices, destinations)
    ]
    relays = site.rows("relays")[-7:]
    assert [row["rank"] for row in relays] == [1, 2, 3, 4, 5, 6, 7]
    assert (relays[0]["device"], relays[-1]["device"]) == ("b", "g")


@pytest.mark.usefixtures("small_is_five")
def test_those_longest_away_make_room(field):
    events = chain(1) + [contact(at("10:00", 1), one, other, 600) for one, other in ("ax", "by")]
    devices = {device for device, _ in routes(field(ROUTING).replay(events))}
    assert len(devices) == 5
    assert devices > set("abxy")


def test_a_forgotten_device_leaves_no_trace_and_does_not_come_back(field):
    names = ["a", "b", "the-secret-one", "d"]
    events = [*chain(3, names), stay("15:00", names[2], "A", 600)]
    site = field(ROUTING, "routing.places=A").replay(events)
    device = site.id(names[2])
    state = site.store.windows()[-1].state("routing")
    assert all(device in state[name]["device"] for name in ("nodes", "visits"))
    assert forget(site.archive, device)["routes"] == 3 * 8
    site.replay([contact(at("10:00", 3), "a", "b", 600)])
    assert {device for device, _ in routes(site)} == set("abd")
    for file in site.data.windows.glob("*/r*"):
        content = file.read_bytes()
        assert site.label(names[2]).encode() not in content
        assert device.to_bytes(8, "little") not in content


def test_retention_takes_a_departed_device_from_the_state_and_the_routes(field):
    site = field(ROUTING).replay(chain(1) + chain(2, "abcd"))
    first, second = site.store.windows()
    assert site.id("e") in devices_of(second.state("routing"))
    write_summary(first.folder, first.manifest | {"arrived": 0})
    expire(site.archive, Cutoffs(Cutoff(0), Cutoff(now_ms() - 3_600_000), 0))
    assert set(devices_of(second.state("routing"))) == set(map(site.id, "abcd"))
    drop_departed([second])
    assert list(routes(site)) == list(product("abcd", repeat=2))
    assert {row["device"] for row in site.rows("relays")} == set("abcd")


def test_a_devices_rows_come_together_across_parts(field):
    site = field(ROUTING).replay(chain(1, "abc"))
    [whole] = site.store.windows()[0].parts("routes")
    found = by_device([whole.slice(0, 4), whole.slice(4, 1), whole.slice(5)])
    labels = sorted(map(site.label, "abc"))
    assert [(level, rows["destination"].to_pylist()) for level, rows in found] == [
        (device, labels) for device in labels
    ]


def test_a_node_subscribes_to_its_own_row_alone(tmp_path, mosquitto):
    odd = "b/+#ü"
    (tmp_path / "events").write_bytes(lines(chain(1, ["a", odd, "c"])))
    topic = "mobstream/campus/out/device/routes/b%2F%2B%23%C3%BC"
    options = ["--data", tmp_path / "data", "--set=privacy.pseudonymise=false", f"--set={ROUTING}"]
    with closing(Subscriber(mosquitto.port, topic)) as node:
        cli("replay", tmp_path / "events", *options, "--publish", "--broker", mosquitto.url)
        rows = wait_until(lambda: node.rows(topic.partition("device/")[2]), "the routes")
    assert [(row["device"], row["destination"]) for row in rows] == [
        (odd, d) for d in ("a", odd, "c")
    ]
