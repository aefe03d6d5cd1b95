"""The kernels of the RADIUS decoder beside slow, obvious twins, and what only long inputs meet."""

import gzip
import io
import random
import re
from collections import Counter
from datetime import UTC

import pytest

from mobstream.files import open_input
from mobstream.intake.feeds import rows as feed_rows
from mobstream.intake.feeds.feed import Origin
from mobstream.intake.feeds.radius import packets, reports
from mobstream.intake.feeds.radius.cells import Prefix, Scanner
from mobstream.intake.messages import Delivery, decode_messages
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.validation import Validator
from tests.support.dialects import decode, detail, json_lines, packet
from tests.support.vendors import NINE, NOW_MS, feed_named

PREFIXES = [
    Prefix("A = ", 0, True, False),
    Prefix('A-Longer-Name = "k=', 1, False, True),
    Prefix("A-Longer-Name = ", 2, True, True),
]


def slow_cells(text):
    found = []
    for run in re.findall(r"(?:\n[ \t].*)+", "\n" + text.replace("\r", "")):
        found.append([""] * 3)
        for line in (line.lstrip(" \t") for line in run.split("\n")):
            for start, attribute, may_open, may_have in PREFIXES:
                if line.startswith(start):
                    value = line.removeprefix(start).removeprefix('"' * may_open)
                    value, *parts = value.split('"')
                    while may_have and value.endswith("\\") and len(parts) > 1:
                        value += '"' + parts.pop(0)
                    found[-1][attribute] = value
                    break
    return found


def test_the_scanner_is_its_twin():
    rng, scanner = random.Random(1), Scanner(PREFIXES, 3)
    pieces = [f"\n\t{prefix.text}" for prefix in PREFIXES] + [*'\n\r\t ""\\Aé', '\\"', "12345678"]
    for _ in range(1000):
        text = "".join(rng.choices(pieces, k=rng.randrange(30)))
        cells = scanner.cells(text.encode())
        found = [[cells.value(row, at) for at in range(3)] for row in range(len(cells.spans))]
        assert found == slow_cells(text)


def test_numbers_and_dates_are_read_as_python_reads_them():
    rng = random.Random(2)
    dates = ["0", "0017", "4294967295", "4294967296", "9" * 30, "1e9", "12.5", "-1", "x"]
    dates += [
        f"Oct  {rng.choice('56')} 2026 {rng.choice(['09', '24'])}:{rng.randrange(65):02}:"
        f"{rng.randrange(65):02}{rng.choice(['', ' UTC', ' CEST', ' +01', ' CST'])}"
        for _ in range(200)
    ]
    feed = feed_named("radius", UTC)
    for number, date in enumerate(dates):
        one = packet("Start", NINE, f"d{number}", "A", Event_Timestamp=date, Timestamp=None)
        try:
            expected = [packets.date_s(date, UTC)]
        except ValueError:
            expected = []
        assert [record["ts"] for record in decode(feed, detail([one]))[0]] == expected


def traffic(count):
    rng = random.Random(3)
    return [
        packet(
            rng.choice(["Start", "Alive", "Alive", "Stop"]),
            NINE + 9 * number,
            f"d{rng.randrange(30)}",
            f"{rng.choice('AAB')}:net{number}",
            rng.choice("12"),
            rng.choice([0, 700]),
            Acct_Terminate_Cause=rng.choice([4, None]),
            Idle_Timeout=300,
            User_Name=f"user{number}",
        )
        for number in range(count)
    ]


def rows(batches, rejects):
    validator = Validator(Ids(b"key"), UTC, NOW_MS)
    return b"".join(validator.decode(batch, rejects)["assoc"].tobytes() for batch in batches)


def test_a_long_file_gives_what_its_packets_give_one_by_one(tmp_path, monkeypatch):
    sent, origin = traffic(800), Origin(NOW_MS, live=False, file=tmp_path / "detail.gz")
    feed, expected_rejects = feed_named("radius", UTC), Counter()
    streams = (io.BufferedReader(io.BytesIO(detail([one]))) for one in sent)
    batches = (batch for one in streams for batch in feed.read(one, origin, expected_rejects))
    expected = rows([[record for batch in batches for record in batch]], expected_rejects)

    monkeypatch.setattr(packets, "CHUNK_BYTES", 9000)
    monkeypatch.setattr(feed_rows, "FEW_EVENTS", 9)
    monkeypatch.setattr(reports, "MAX_PACKETS", 8)
    monkeypatch.setattr(reports, "MAX_MEANINGS", 256)
    origin.file.write_bytes(gzip.compress(detail(sent), 1))
    feed, rejects = feed_named("radius", UTC), Counter()
    with open_input(origin.file) as stream:
        assert rows(feed.read(stream, origin, rejects), rejects) == expected
    assert +rejects == +expected_rejects
    assert len(feed._reader.names) < 1000


def test_a_damaged_gzip_file_is_read_up_to_the_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(packets, "CHUNK_BYTES", 9000)
    origin = Origin(NOW_MS, live=False, file=tmp_path / "detail.gz")
    origin.file.write_bytes(gzip.compress(detail(traffic(400)), 1)[:-100])
    with origin.file.open("rb") as raw:
        batches = feed_named("radius", UTC).read(gzip.GzipFile(fileobj=raw), origin, Counter())
        assert len(next(batches)) > 200
        with pytest.raises(EOFError):
            next(batches)


def test_small_messages_give_the_same_together_as_apart():
    sent = [Delivery(json_lines([one]).strip(), "radius") for one in traffic(400)]
    sent.insert(50, Delivery(b'{"oops": {}', "radius"))

    def journalled(groups):
        feed, validator = feed_named("radius", UTC), Validator(Ids(b"key"), UTC, NOW_MS)
        commits = [decode_messages(group, feed, validator, 1) for group in groups]
        events = b"".join(rows.tobytes() for one in commits for rows in one.events.values())
        return events, sum((one.rejects for one in commits), Counter())

    assert journalled([sent]) == journalled([one] for one in sent)
