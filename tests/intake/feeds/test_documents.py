"""What holds for every feed that reads JSON."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobstream.datadir import DataDir
from mobstream.intake.feed_config import configured_feeds
from mobstream.intake.feeds import documents
from mobstream.intake.feeds.feed import NotEvents
from mobstream.intake.times import epoch_ms
from mobstream.settings.loading import given_settings
from tests.support import vendors
from tests.support.field import lines
from tests.support.vendors import (
    NAMES,
    NINE,
    OPTIONS,
    PRIVATE,
    feed_named,
    read,
    samples,
    validated,
)

EVENTS_IN_A_SAMPLE = {"mist": 20, "meraki": 200}
SEEDED = settings(max_examples=100, deadline=None, derandomize=True, database=None)
ODD_VALUES = st.sampled_from(
    [None, True, 0, -1, 2**70, 1e308, "", "x", "\ud800", "1e999", "0001-01-01T00:00:00+14:00"]
) | st.sampled_from([[], [None], [[1]], [{}], {}, {"a": []}])
ODD_VALUES |= st.text(max_size=5) | st.floats() | st.sampled_from(PRIVATE)
SMALL = {name: (topic, json.loads(body)) for name in NAMES for topic, body in samples(name, 1)} | {
    "mist": ("", vendors.mist(vendors.mist_event(NINE, NINE + 60))),
    "meraki": ("", vendors.meraki(vendors.meraki_observation())),
}


def feed_for(name):
    return feed_named(name, **OPTIONS.get(name, {}))


def replacing_any(value, new):
    """Copies of `value`, each with another part of it replaced."""
    yield new
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: other} for other in replacing_any(item, new))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            for other in replacing_any(item, new):
                yield [*value[:index], other, *value[index + 1 :]]


def private_in(value):
    return [text for text in PRIVATE if text in repr(value)]


@pytest.mark.parametrize("name", NAMES)
def test_samples_are_accepted_whole_and_nothing_private_is_passed_on(name):
    for topic, payload in samples(name, 3):
        assert private_in(payload) or name == "meraki-mqtt"
        records, rejects = read(feed_for(name), payload, topic)
        assert (validated(records), rejects) == ((EVENTS_IN_A_SAMPLE.get(name, 1), {}), {})
        assert not private_in([record | {"account": None} for record in records])


@pytest.mark.parametrize("name", NAMES)
@settings(SEEDED, max_examples=40)
@given(odd=ODD_VALUES)
def test_a_wrong_value_anywhere_costs_only_its_message(name, odd):
    feed, (topic, good) = feed_for(name), SMALL[name]
    expected, _ = read(feed, good, topic)
    records, rejects = read(feed, lines([*replacing_any(good, odd), good]), topic)
    assert records[-len(expected) :] == expected
    accepted, refused = validated(records)
    assert accepted >= len(expected)
    assert not private_in([rejects, refused])


@pytest.mark.parametrize("name", NAMES)
@SEEDED
@given(start=st.integers(1, 700), length=st.integers(0, 40), junk=st.binary(max_size=8))
def test_damaged_bytes_cost_only_their_line(name, start, length, junk):
    feed, (topic, good) = feed_for(name), SMALL[name]
    expected, _ = read(feed, good, topic)
    line = json.dumps(good).encode()
    start %= len(line)
    damaged = line[:start] + junk + line[start + length :]
    with contextlib.suppress(NotEvents):
        assert not private_in(read(feed, damaged, topic)[1])
    records, rejects = read(feed, b"\n".join([line, damaged, line]), topic)
    assert records[: len(expected)] == records[-len(expected) :] == expected
    assert not private_in([rejects, validated(records)[1]])


def test_a_broken_event_costs_only_itself_within_a_request():
    good = vendors.mist_event(NINE, NINE + 60)
    records, rejects = read(feed_named("mist"), vendors.mist(7, good | {"mac": []}, good))
    assert rejects == {"Mist event is not a JSON object in a list": 1}
    assert validated(records) == (1, {"device is not text": 1})


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_request_of_several_megabytes_is_one_document(indent):
    body = json.dumps(vendors.meraki(*[vendors.meraki_observation()] * 4000), indent=indent)
    records, rejects = read(feed_named("meraki"), f"{body}\n{body}\n".encode())
    assert (len(records), rejects) == (16_000, {})


def test_an_array_too_large_to_hold_is_read_in_pieces(monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 100_000)
    records, rejects = read(feed_named("traccar"), [vendors.traccar()] * 4000)
    assert (len(records), rejects) == (4000, {})


@pytest.mark.parametrize(
    "tst", ["2025-01-06T10:00:00.000000Z+0100", "2025-01-06T04:00:00.000000-0500", NINE]
)
def test_a_capture_gives_the_topic_and_the_time_unless_the_message_was_retained(tst):
    topic, report = vendors.espresense()
    capture = {"tst": tst, "topic": topic, "qos": 0, "retain": 0, "payload": report}
    content = lines([capture, capture | {"retain": 1}])
    (fresh, retained), _ = read(feed_named("espresense"), content, live=False)
    assert fresh["rssi"] == {"heron-lab": -74.25}
    assert (epoch_ms([fresh["ts"]], None)[0], retained["ts"]) == (NINE * 1000, None)


@pytest.mark.parametrize("page", [name for name in NAMES if name != "meraki-mqtt"])
def test_every_documented_config_is_accepted(page, tmp_path):
    text = (Path(__file__).parents[3] / "docs" / "feeds" / f"{page}.md").read_text()
    data, file, decoders = DataDir.create(tmp_path / "data"), tmp_path / "site.toml", set()
    for block in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        file.write_text(block)
        (channel,) = configured_feeds(data.settings(given_settings(file, [], {}).common))
        decoders.add(type(channel.feed))
    assert type(feed_for(page)) in decoders
