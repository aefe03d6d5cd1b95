"""The scanner of long files must give exactly what the JSON decoder alone would."""

import io
import json
import random
from collections import Counter
from datetime import UTC

import numpy as np
import pytest

from mobstream.intake.feeds import native
from mobstream.intake.feeds.feed import Origin
from mobstream.intake.json_scanner import scan
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.validation import Validator
from mobstream.settings.declarations import Settings

NOW_MS = 1_800_000_000_000
NUMBERS = ["-61", "0", "-0.5", "12.250", "null", "1e2", "007", "1.", "-", "9" * 17, '"5"', "true"]
VALUES = {
    "type": ['"assoc"'] * 9 + ['"gps"', '"Assoc"', "null"],
    "device": ['"02:00:5E:10:00:01"', '"é"', '""', '"a\\"b"', "7", "null", '"left out"', '"\t"'],
    "ap": ['"A"', '"A "', '"B"', '"é"', '"\\u00e9"', "[]"],
    "event": ['"join"', '"leave"', '"Seen"', '"roam"', "null"],
    "account": ['"wren"', '"anonymous"', "null", "12"],
    "ssid": ['"guest"', '"eduroam"', "null"],
    "timed_out": ["true", "false", "null", "1", "tru"],
    **dict.fromkeys(("rssi", "duration_s", "timeout_s", "idle_s"), NUMBERS),
}
TIMES = [
    ["1736121601", "1736121601.123456", "1736121601250", "5", "9999999999"],
    ['"2025-01-06T09:00:00Z"', '"2025-01-06 09:00"', '"1736121601"', '"soon"'],
]


def line(chance, times):
    """Mostly an event that is plain, so that one oddity at a time is met."""
    keys = ["type", "device", "ap", *chance.sample(sorted(VALUES)[2:], chance.randrange(4))]
    pairs = [(key, chance.choice(VALUES[key][: chance.choice([2, 2, 2, 99])])) for key in keys]
    pairs += [("ts", chance.choice(times))] * (chance.random() < 0.98)
    pairs += [(chance.choice(["mac", "tsx", "t", "rssi"]), "1")] * (chance.random() < 0.05)
    chance.shuffle(pairs)
    colon, comma, end = chance.choice([(":", ",", ""), (": ", ", ", "\r"), (" :\t", " ,", " \n")])
    return "{" + comma.join(f'"{key}"{colon}{value}' for key, value in pairs) + "}" + end + "\n"


def decoded(text):
    settings = Settings(accounts=True, exclude_ssids=("guest",), exclude_devices=("left out",))
    validator, rejects = Validator(Ids(b"key", settings), UTC, NOW_MS), Counter()
    stream, origin = io.BufferedReader(io.BytesIO(text)), Origin(NOW_MS, live=False)
    batches = [
        validator.decode(records, rejects)
        for records in native.Native({}, UTC).read(stream, origin, rejects)
    ]
    return sorted(
        row.tobytes() for found in batches for rows in found.values() for row in rows
    ), +rejects


@pytest.mark.parametrize("seed", range(8))
def test_it_changes_no_event_and_no_reject(monkeypatch, seed):
    chance = random.Random(seed)
    text = "".join(line(chance, TIMES[seed % 2]) for _ in range(1500)).encode()
    text = text.replace("é".encode(), b"\xe9", 3)[: -1 if seed % 3 else None]
    assert len(scan(text)[0]) > 400
    expected = decoded(text)
    monkeypatch.setattr(native, "CHUNKS_BEFORE_SCANNING", 0)
    assert decoded(text) == expected


def test_numbers_are_rounded_as_a_parser_rounds_them():
    chance = random.Random(0)
    texts = [f"{chance.uniform(-1, 1) * 10 ** chance.randrange(10):.{n % 7}f}" for n in range(5000)]
    lines = (f'{{"type":"assoc","device":"d","ap":"A","ts":{text}}}\n' for text in texts)
    batch, rest = scan("".join(lines).encode())
    assert rest == b""
    assert np.array_equal(batch.columns["ts"], list(map(float, texts)))


def test_many_names_keep_apart_and_other_shapes_are_left_whole():
    events = [
        {"type": "assoc", "ts": n, "device": f"d{n}", "ap": f"d{n % 7}"} for n in range(70_000)
    ]
    batch, _ = scan("\n".join(map(json.dumps, events)).encode())
    assert [(row["device"], row["ap"]) for row in batch[::999]] == [
        (event["device"], event["ap"]) for event in events[::999]
    ]
    assert scan(json.dumps(events[:3]).encode()) is None
    assert scan(json.dumps(events[0], indent=1).encode()) is None
