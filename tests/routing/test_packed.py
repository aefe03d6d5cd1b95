"""What goes out on MQTT for routers: `packed_routes`, and the topics of single devices."""

import json
from itertools import product

import numpy as np
import pytest

from mobstream.publish import routes as publishing
from mobstream.publish.mqtt import cut_to_fit
from mobstream.routing.packed import unpack
from mobstream.routing.rule import decide
from mobstream.routing.store import Routes
from tests.routing.sites import chain, published
from tests.support.field import stay

HEAD = {"version": "v", "as_of": "2025-01-06T00:00:00+00:00", "revision": 1, "forward_slack": 0.8}


def whole(messages):
    bodies = [json.loads(body) for topic, body in messages if topic.endswith("/packed_routes")]
    assert [(body["part"], body["parts"]) for body in bodies] == [
        (part + 1, len(bodies)) for part in range(len(bodies))
    ]
    return bodies[0] | {"rows": [row for body in bodies for row in body["rows"]]}


@pytest.mark.parametrize("limit", [500, 100_000])
def test_packed_routes_give_the_same_decisions(field, limit):
    names = ["a", 'b/+#"ü', "c", "d"]
    events = [*chain(1, names), stay("15:00", "c", "A", 600)]
    site = field("analyses=routing", "routing.places=A", "privacy.pseudonymise=false", live=True)
    messages = published(site.replay(events))
    stored = Routes.of(site.store.windows()[-1])
    unpacked = unpack(whole(cut_to_fit(messages, limit))).table
    everyone = [*names, "new"]
    for carrier, goal, best in product(everyone, [*everyone, "place:A"], (None, 0.3)):
        peers = [name for name in everyone if name != goal]
        assert decide(unpacked, carrier, peers, goal, best) == decide(
            stored, carrier, peers, goal, best
        )
    assert decide(unpacked, "a", ["c"], "place:A", None) == (["c"], 0.5, "routes")


@pytest.mark.parametrize(("height", "width"), [(1000, 1000), (5000, 100), (0, 0)])
def test_nothing_is_lost_in_a_tenth_of_the_bytes(height, width):
    chance, names = np.random.default_rng(0), [f"p{number:016x}" for number in range(5000)]
    utility = np.exp(-30 * chance.random((height, width))).astype(np.float32)
    devices = dict(zip(names, range(height), strict=False))
    destinations = dict(zip(names[:height][::-1], range(width), strict=False))
    relays = dict(zip(names[: height or 9], chance.random(5000).tolist(), strict=False))
    parts = list(publishing.packed_parts(Routes(devices, destinations, utility, relays, 0.8)))
    table = unpack(HEAD | {"rows": json.loads(b"[%b]" % b",".join(parts))}).table
    assert (table.destinations, table.relays) == (destinations, relays)
    assert max(map(len, parts)) < 100_000
    if height:
        rows = [table.devices[name] for name in devices]
        assert (np.asarray(table.utility)[rows] == utility).all()
        assert sum(map(len, parts)) < 7 * utility.size  # A plain row takes about 120.


@pytest.mark.parametrize(
    ("most_rows", "settings", "devices"),
    [
        (25, (), "abcde"),
        (24, (), ""),
        (24, ("routing.members=a,b", "routing.gateways=e"), "abe"),
        (24, ("routing.members=a", "privacy.keep_names=a"), "a"),
        (24, ("routing.topics=all",), "abcde"),
    ],
)
def test_who_gets_a_topic_of_its_own(field, monkeypatch, most_rows, settings, devices):
    monkeypatch.setattr(publishing, "ALL_ROWS_UP_TO", most_rows)
    site = field("analyses=routing", *settings, live=True).replay(chain(1))
    messages = published(site)
    own = {topic.rpartition("/")[2]: body for topic, body in messages if "/routes/" in topic}
    assert sorted(site.named(list(own))) == list(devices)
    assert all(len(json.loads(body)["rows"]) == 5 for body in own.values())
    assert len(whole(messages)["rows"]) == 5


def test_no_routes_go_out_without_device_topics(field):
    site = field("analyses=routing", "privacy.device_topics=false", live=True).replay(chain(1))
    assert {topic.split("/")[3] for topic, _ in published(site)} == {"site"}


@pytest.mark.parametrize(
    "rows",
    [
        None,
        [7],
        [{"name": "a", "utilities": "AAAAAA=="}],
        [{"name": "a", "destination": True, "utilities": "not base64"}],
        [{"name": "a", "relay": None}],
    ],
)
def test_what_is_not_a_table_is_refused(rows):
    with pytest.raises(ValueError, match=r"(?i)routes|table|base64"):
        unpack(HEAD | {"rows": rows})
