"""A long table, which is read by columns, gives just what its rows give one by one."""

import gzip
import io
import random
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from mobstream.files import inflate
from mobstream.intake.columns import ColumnBatch
from mobstream.intake.dates import Dates
from mobstream.intake.feeds.feed import Origin
from mobstream.intake.feeds.mapped import blocks, tables
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.validation import Validator
from tests.support.vendors import NOW_MS, feed_named

BERLIN = ZoneInfo("Europe/Berlin")
BEFORE_THE_CLOCKS_CHANGE = int(datetime(2024, 10, 26, 23, tzinfo=UTC).timestamp())
HEADER = ["When", "Day", "Clock", "Until", "Lasted", "Who", "Where", "State", "Signal", "Note"]
BASE = {"device": "Who", "ap": "Where"}
MAPPINGS = {
    "events": {
        "fields": BASE | {"ts": "When", "event": "State", "rssi": "Signal", "account": "Note"},
        "values": {"event": {"up": "join", "down": "leave"}},
    },
    "moves": {"fields": BASE | {"ts": ["Day", "Clock"]}, "only": {"State": ["up", "down"]}},
    "sessions": {"fields": BASE | {"ts": "When", "end": "Until", "duration_s": "Lasted"}},
    "ends by the clock": {"fields": BASE | {"ts": "When", "end": "Clock"}},
    "converted": {
        "fields": BASE | {"ts": "When", "duration_s": "Lasted", "rssi": "Signal"},
        "scale": {"rssi": 2},
        "time_format": "%Y-%m-%d %H:%M:%S",
    },
}
STAMPS = ["%Y-%m-%d %H:%M:%S"] * 4 + ["%FT%T.250%z", "%FT%T.1234Z", "%d/%m/%Y %I:%M:%S %p", "soon"]


def table(separator, quote, odd_line):
    rng, lines = random.Random(1), [separator.join(HEADER)]
    for number in range(300):
        start, end = (
            datetime.fromtimestamp(BEFORE_THE_CLOCKS_CHANGE + 41 * number + later_s, BERLIN)
            for later_s in (0, 900)
        )
        cells = [
            start.strftime(rng.choice(STAMPS)),
            rng.choice([f"{start:%F}"] * 9 + [""]),
            f"{end:%T}",
            rng.choice([f"{end:%F %T}"] * 4 + ["", "active", "x"]),
            rng.choice(["900", "00:15:00", "", "long"]),
            rng.choice(["d1", " d2", "02005E100001", "02:00:5e:10:00:01", f"é{number}", ""]),
            rng.choice(["A", "B", "off", "Off", "N/A"]),
            rng.choice(["up", "down", "DOWN", "seen", "?"]),
            rng.choice(["-30", "", "n/a", "loud", "-30.5" if separator == "," else "-30,5"]),
            rng.choice(["wren", "", f'a{separator}""b' if quote else "b"]),
        ]
        lines.append(separator.join(quote + cell + quote for cell in cells))
    lines.insert(150, odd_line.replace(",", separator))
    return "\r\n".join(lines).encode()


def stored(options, stream):
    feed = feed_named("mapped", BERLIN, constants={"type": "assoc"}, **options)
    validator, dates = Validator(Ids(b"key"), BERLIN, NOW_MS), Dates(True, whole_file=True)
    rejects, rows, by_columns = Counter(), [], 0
    for batch in feed.read(stream, Origin(NOW_MS, live=False), rejects):
        rows += [each.tobytes() for each in validator.decode(batch, rejects, dates).values()]
        by_columns += isinstance(batch, ColumnBatch)
    return b"".join(rows), +rejects, by_columns


@pytest.mark.parametrize("options", MAPPINGS.values(), ids=MAPPINGS)
@pytest.mark.parametrize(
    "form",
    [
        (",", "", ""),
        (";", "", "short,row"),
        ("\t", '"', ",,,,,,,,,"),
        ("|", '"', 'a,"two\nlines"'),
        (",", "", ",,,,,,,,,,too wide"),
    ],
)
def test_columns_give_what_rows_give(monkeypatch, options, form):
    content = table(*form)
    *by_rows, none = stored(options, io.BufferedReader(io.BytesIO(content)))
    monkeypatch.setattr(tables, "FEW_LINES", 1)
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 4000)
    monkeypatch.setattr(blocks, "_PIECE_CHARACTERS", 500)
    *by_columns, some = stored(options, io.BufferedReader(io.BytesIO(content)))
    assert by_rows[0]
    assert (by_columns, none, some > 1) == (by_rows, 0, True)


def test_a_damaged_gzip_file_is_read_up_to_the_damage():
    rows = "".join(f"{1736121600 + number},d1,A\n" for number in range(40_000))
    content = gzip.compress(f"When,Who,Where\n{rows}".encode(), 1)[:-100]
    feed = feed_named("mapped", constants={"type": "assoc"}, fields=BASE | {"ts": "When"})
    stream = inflate(io.BufferedReader(io.BytesIO(content)))
    batches = feed.read(stream, Origin(NOW_MS, live=False), Counter())
    assert len(next(batches)) > 35_000
    with pytest.raises(EOFError):
        next(batches)
