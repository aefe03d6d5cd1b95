"""The kernels that scan long logs, beside their twins: `re`, and reading line by line."""

import gzip
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from mobstream.files import open_input
from mobstream.intake.feeds import rows
from mobstream.intake.feeds.feed import Origin
from mobstream.intake.feeds.syslog import blocks, joins, matcher
from mobstream.intake.feeds.syslog import feed as syslog
from mobstream.intake.feeds.text import padded
from tests.support import dialects
from tests.support.vendors import feed_named

BERLIN = ZoneInfo("Europe/Berlin")
ATOMS = ["a", "b", "ab", " ", "1", "é", ".", "[ab]", "[^a]", r"\w", r"\S", r"[^\d ]", "abababab1"]
ANCHORS = ["^", "$", r"\b", r"(?<=\w)", "(?<!ab)"]
REPEATS = ["", "", "", "?", "??", "{0,2}", "{1,3}?", "{2}"]


def some_pattern(rng, depth=0):
    def piece():
        choice = rng.randrange(8 if depth < 2 else 5)
        if choice < 4:
            return rng.choice(ATOMS) + rng.choice([*REPEATS, "*", "+?", "{1,2}+"])
        if choice == 4:
            return rng.choice(ANCHORS)
        one, other = some_pattern(rng, depth + 1), some_pattern(rng, depth + 1)
        if choice == 5:
            return f"(?{rng.choice('=!')}{one})"
        return f"(?:{one}{rng.choice(['|', ''])}{other}){rng.choice(REPEATS)}"

    return "".join(piece() for _ in range(rng.randint(1, 2)))


def test_the_matcher_finds_what_re_finds():
    rng, matches = random.Random(1), 0
    for _ in range(400):
        a, b, c, d, e = (some_pattern(rng) for _ in range(5))
        pattern = re.compile(f"{a}(?:(?P<x>{b})|{c})(?P<y>{d})?(?(x){e}|)", re.ASCII)
        try:
            programs = matcher.compiled([pattern], "xy")
        except matcher.Unsupported:
            continue
        registers, stack = matcher.room_for(programs)
        for _ in range(20):
            line = "".join(rng.choices(["a", "b", "ab", " ", "1"], k=rng.randrange(14)))
            registers[:] = -1
            eights = padded(line.encode())[1]
            start = matcher.search(programs, 0, eights, 0, 0, len(line), registers, stack)
            found = pattern.search(line)
            expected = (found.start(), *found.span("x"), *found.span("y")) if found else (-1,) * 5
            assert (start, *registers[:4]) == expected, (pattern.pattern, line)
            matches += bool(found)
    assert matches > 500


@pytest.mark.parametrize("pattern", [r"(?i)a", r"(a)\1", "(?:ab)+", "(?>a)", "(?=(?P<x>a))"])
def test_the_matcher_refuses_what_it_cannot_do(pattern):
    with pytest.raises(matcher.Unsupported):
        matcher.compiled([re.compile(pattern, re.ASCII)], "x")


STAMPS = [
    "%b %e %H:%M:%S",
    "<30>%a %b %e %H:%M:%S.%f %Y",
    "%FT%T.%f%z",
    "%F %T,25",
    "%s",
    "%FT%T%z relay <30>%b %e %H:%M:%S",
]


def mixed_log(start):
    rng, moment, lines = random.Random(2), start, []
    odd = ["", " ", "sshd: hello", "x" * 9000]
    for number in range(1500):
        moment += timedelta(seconds=rng.choice([0, 0, 1, 1, 200]), microseconds=number % 3 * 1234)
        if number % 25 == 0:
            write, stamp = (
                getattr(dialects, rng.choice(["hostapd", "aruba", "cisco", "unifi"])),
                rng.choice(STAMPS),
            )
        event = {"ts": 0, "device": f"d{rng.randrange(9)}", "event": rng.choice(["join", "leave"])}
        event["ap"] = rng.choice(["A", "A", "B", "Hall 2", "hostapd", f"C{number}"] * 3 + ["é"])
        text = write([event])[15:-1].decode().removeprefix(".000 UTC:")
        if write is dialects.unifi and number % 100 < 50:
            text += f" UNIFIutcTime={moment:%FT%T.%f}Z"
        line = moment.astimezone(BERLIN).strftime(stamp) + text
        if rng.random() < 0.1:
            cut = rng.randrange(rng.choice([30, len(line)]))
            line = line[:cut] + rng.choice("0169 :.,\r") + line[cut + 1 :]
        lines += [line, *rng.choices(odd, k=rng.random() < 0.05)]
    return "\n".join(lines).encode()


def replayed(file, zone, **options):
    feed, rejects = feed_named("syslog", zone, idle_timeout="5m", **options), Counter()
    with open_input(file) as stream:
        batches = feed.read(stream, Origin(1_750_000_000_000, live=False, file=file), rejects)
        records = [dialects.as_dict(record) for batch in batches for record in batch]
    return records, +rejects


@pytest.mark.parametrize(
    ("start", "zone", "options"),
    [
        ("2024-10-26T14:00Z", BERLIN, {}),
        ("2024-12-31T14:00Z", BERLIN, {"ap": "A", "seen": r"\bsshd: (?P<device>\w+)"}),
        ("2024-12-31T14:00Z", None, {}),
        ("2024-12-31T14:00Z", UTC, {"seen": r"(?i)SSHD: (?P<device>\w+)"}),
    ],
)
def test_scanning_gives_what_reading_line_by_line_does(tmp_path, monkeypatch, start, zone, options):
    file = tmp_path / "log"
    file.write_bytes(mixed_log(datetime.fromisoformat(start)))
    monkeypatch.setattr(syslog, "LEAST_SCANNED_BYTES", 1 << 30)
    expected = replayed(file, zone, **options)
    monkeypatch.setattr(syslog, "LEAST_SCANNED_BYTES", 0)
    monkeypatch.setattr(blocks, "CHUNK_BYTES", 50_000)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 50_000)
    assert len(expected[0]) > 300
    assert replayed(file, zone, **options) == expected


def test_names_that_are_forgotten_change_no_recent_stay(tmp_path, monkeypatch):
    events = [
        {"ts": 1_736_121_600 + n, "device": f"d{n // 2}", "ap": f"A{n // 2}", "event": event}
        for n, event in enumerate(["join", "leave"] * 200)
    ]
    file = tmp_path / "log"
    file.write_bytes(dialects.aruba([event | {"ts": event["ts"] // 2} for event in events]))
    expected = replayed(file, UTC)
    monkeypatch.setattr(joins, "MAX_JOINS", 10)
    monkeypatch.setattr(rows, "FEW_EVENTS", 5)
    monkeypatch.setattr(blocks, "CHUNK_BYTES", 1300)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    assert replayed(file, UTC) == expected


def test_a_damaged_gzip_file_is_read_up_to_the_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "CHUNK_BYTES", 9000)
    origin = Origin(1_750_000_000_000, live=False, file=tmp_path / "log.gz")
    origin.file.write_bytes(gzip.compress(mixed_log(datetime(2025, 1, 6, tzinfo=UTC)), 1)[:-100])
    with gzip.GzipFile(origin.file) as stream:
        batches = feed_named("syslog", UTC).read(stream, origin, Counter())
        assert len(next(batches)) > 900
        with pytest.raises(EOFError):
            next(batches)
