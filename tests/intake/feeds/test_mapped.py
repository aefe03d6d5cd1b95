import contextlib
import gzip
import io
import json
import re
import tomllib
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobstream.intake.checking import lines_of_rejects
from mobstream.intake.feed_config import FeedConfig
from mobstream.intake.feeds.feed import NotEvents
from mobstream.intake.feeds.mapped import feed as mapped
from mobstream.intake.feeds.mapped.tables import UNEVEN
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.validation import Validator
from tests.support import traces
from tests.support.field import fix, join, lines, scan, stay
from tests.support.vendors import NINE, NOW_MS, feed_named, read, validated

PAGE = (Path(__file__).parents[3] / "docs" / "feeds" / "mapped.md").read_text()
BERLIN = ZoneInfo("Europe/Berlin")
GPS = {
    "constants": {"type": "gps"},
    "fields": {"ts": "Time", "device": "Who", "lat": "north", "lon": "east"},
}
FIXES = [fix("09:00", "d1", lat=52.125, lon=9.25), fix("09:01", "d2", lat=52.5, lon=9.5)]
CSV = f"Time,Who,note,north,east\n{NINE},d1,a,52.125,9.25\n{NINE + 60},d2,b,52.5,9.5\n"
HEADERLESS = GPS | {"columns": "time, who, note, north, east"}
COLUMNS = {"Time": [NINE, NINE + 60], "Who": ["d1", "d2"], "north": [52.125, 52.5]}
COLUMNS["east"] = [9.25, 9.5]
ROWS = pa.table(COLUMNS).to_pylist()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def documented(name):
    (table,) = [t[name] for b in blocks("toml") if name in (t := tomllib.loads(b)["feeds"])]
    zone = ZoneInfo(table["timezone"]) if "timezone" in table else None
    assert table.keys() - {"decoder", "timezone", "topic"} <= mapped.Mapped.options.keys()
    return feed_named(table["decoder"], zone, **table)


def events(records, zone=None):
    """Validated records, in a form that compares equal in any order."""
    found = Validator(Ids(b"key"), zone, NOW_MS).decode(records, Counter())
    assert found
    return {kind: sorted(rows.view(f"V{rows.itemsize}").tolist()) for kind, rows in found.items()}


def from_file(content, options=GPS, zone=None, name="input"):
    content = content.encode() if isinstance(content, str) else content
    return read(feed_named("mapped", zone, **options), content, live=False, file=Path(name))


def parquet(columns):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out)
    return out.getvalue()


def trace(name, files):
    feed, records = documented(name), []
    for file in files:
        found, rejects = read(feed, gzip.decompress(file.read_bytes()), live=False, file=file)
        assert not rejects
        records += found
    return records


def test_studentlife_is_read_by_the_documented_mapping(shared_data):
    files = (shared_data / "traces" / "studentlife_gps").glob("*.gz")
    assert events(trace("studentlife", files)) == events(traces.studentlife(shared_data))


def test_the_high_school_is_read_by_the_documented_mapping(shared_data):
    files = (shared_data / "traces" / "sp_highschool2013").glob("*.gz")
    assert events(trace("highschool", files)) == events(traces.high_school(shared_data))


def test_the_workplace_falls_on_ten_working_days(shared_data):
    records = trace("workplace", [shared_data / "traces" / "sp_workplace2013" / "InVS13.dat.gz"])
    assert validated(records) == (9827, {})
    moments = [datetime.fromtimestamp(record["ts"], BERLIN) for record in records]
    assert moments[0].isoformat() == "2013-06-24T08:00:20+02:00"
    assert len({moment.date() for moment in moments}) == 10
    assert {moment.weekday() for moment in moments} == set(range(5))


def test_the_documented_export_gives_stays_and_joins_and_counts_the_rest():
    rows = [
        "d2,A,STAFF,06/01/2025 10:05:00,",
        "d3,A,guest,06/01/2025 10:00:00,06/01/2025 10:20:00",
        "d4,A,staff,06/01/2025 10:00:00,06/01/2025 09:20:00",
        "d5,A,staff,01/13/2025 10:00:00,01/13/2025 10:20:00",
        "d6,A,staff,6/1/2025 10:00:00,6/1/2025 10:01:00",
    ]
    content = (blocks("csv")[0] + "\n".join(rows)).encode()
    records, rejects = read(documented("sessions"), content, live=False)
    first = stay("09:00", "02:00:5e:10:00:01", "heron-2f-01", 1200)
    expected = [first, join("09:05", "d2", "A"), stay("09:00", "d6", "A", 60)]
    assert events(records, BERLIN) == events(expected)
    assert rejects == {mapped.LEFT_OUT: 1, "ts does not match time_format": 1}


def test_the_documented_message_takes_its_ap_from_the_topic():
    feed, message = documented("clients"), blocks("json")[0].encode()
    expected = join("09:00", "02:00:5e:10:00:01", "heron-2f-01", rssi=-61)
    assert read(feed, message, "wifi/heron-2f-01/clients") == ([expected], {})
    assert read(feed, message, "wifi/a/b/clients") == ([], {mapped.OTHER_TOPIC: 1})
    assert read(feed, {"sent": NINE}, "wifi/a/clients") == ([], {mapped.NO_LIST: 1})


def test_a_mapping_given_with_set_replays(field):
    mapping = ["decoder=mapped", "columns=ts,device,peer", "constants.type=contact"]
    site = field(*(f"feeds.badges.{item}" for item in [*mapping, "constants.duration_s=20"]))
    site.replay(f"{NINE} a b\n{NINE + 20} b a\n".encode(), feed="badges")
    assert site.edges() == {("a", "b"): 40}


BODY = CSV.partition("\n")[2]
FORMS = [
    (GPS, CSV),
    (GPS, "\ufeffExport, by time\r\n\r\n" + CSV.upper().replace("D", "d").replace("\n", "\r\n")),
    (GPS, CSV.replace(",", ";").replace(".", ",")),
    (GPS, CSV.replace(",", "  ")),
    (GPS, lines(ROWS)),
    (GPS, json.dumps(ROWS, indent=2)),
    (GPS | {"records": "data.rows"}, json.dumps({"data": {"rows": ROWS}})),
    (GPS, parquet(COLUMNS)),
    (GPS | {"records": "rows"}, parquet({"rows": [ROWS]})),
    (HEADERLESS, BODY),
    (HEADERLESS, BODY.replace(",", " \t ").replace("\n", " \n\n")),
    (HEADERLESS, BODY.replace(",", ";").replace(".", ",")),
]


@pytest.mark.parametrize(("options", "content"), FORMS, ids=range(len(FORMS)))
def test_every_form_of_a_table_gives_the_same_events(options, content):
    records, rejects = from_file(content, options)
    assert (events(records), rejects) == (events(FIXES), {})


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(FORMS), st.integers(0, 2000), st.integers(0, 9), st.binary(max_size=6))
def test_a_damaged_file_gives_events_or_one_line(form, start, length, junk):
    options, content = form
    content = content.encode() if isinstance(content, str) else content
    start %= len(content)
    with contextlib.suppress(NotEvents):
        records, _ = from_file(content[:start] + junk + content[start + length :], options)
        accepted, refused = validated(records)
        assert accepted + refused.total() == len(records)


def test_an_empty_cell_between_blanks_does_not_shift_the_rest():
    records, rejects = from_file(BODY.replace(",a,", ",,").replace(",", " "), HEADERLESS)
    assert (events(records), rejects) == (events(FIXES[1:]), {UNEVEN: 1})


@pytest.mark.parametrize(("zone", "hour"), [(UTC, 9), (None, 10)])
def test_parquet_has_times_decimals_and_nested_columns(zone, hour):
    time = pa.array([datetime(2025, 1, 6, hour, tzinfo=zone)], pa.timestamp("ns", zone and "UTC"))
    where = [{"north": Decimal("52.125"), "east": 9.25}]
    content = parquet({"time": time, "who": pa.array(["d1"]).dictionary_encode(), "at": where})
    options = GPS | {"fields": GPS["fields"] | {"lat": "at.north", "lon": "at.east"}}
    assert events(from_file(content, options)[0], BERLIN) == events(FIXES[:1])


@pytest.mark.parametrize("list_of", [pa.list_, pa.large_list])
def test_parquet_has_times_within_either_kind_of_list(list_of):
    rows = pa.array([ROWS[0] | {"Time": datetime.fromtimestamp(NINE, UTC)}])
    content = parquet({"rows": pa.array([rows.to_pylist()], list_of(rows.type))})
    assert events(from_file(content, GPS | {"records": "rows"})[0]) == events(FIXES[:1])


def test_a_parquet_map_is_a_scans_readings():
    heard = pa.array([[("A", -50), ("B", -60)]], pa.map_(pa.string(), pa.int8()))
    options = {"constants": {"type": "scan", "device": "d1"}, "fields": {"ts": "t", "rssi": "r"}}
    records, _ = from_file(parquet({"t": [NINE], "r": heard}), options)
    assert records == [scan("09:00", "d1", {"A": -50, "B": -60})]


@pytest.mark.parametrize(
    ("options", "time"),
    [
        ({"time_unit": "ns"}, NINE * 10**9),
        ({"time_unit": "us"}, str(NINE * 10**6)),
        ({"time_unit": "min", "time_origin": "2025-01-06"}, 600),
        ({"time_origin": datetime(2025, 1, 6, 9, tzinfo=UTC)}, 0),
        ({"time_format": "%Y%m%d%H%M%S"}, 20250106100000),
        ({"time_format": "%m/%d/%y %I:%M %p %z"}, "01/06/25 4:00 AM -0500"),
    ],
)
def test_times_in_other_units_and_formats(options, time):
    records, _ = from_file(lines([ROWS[0] | {"Time": time}]), GPS | options, BERLIN)
    assert events(records, BERLIN) == events(FIXES[:1])


def test_a_formatted_time_in_the_repeated_hour_is_not_guessed():
    rows = [ROWS[0] | {"Time": f"27.10.2024 {hour:02}:30:15"} for hour in (1, 2, 3)]
    records, _ = from_file(lines(rows), GPS | {"time_format": "%d.%m.%Y %H:%M:%S"}, BERLIN)
    accepted, (reason,) = validated(records, BERLIN)
    assert (accepted, records[2]["ts"] - records[0]["ts"]) == (2, 3 * 3600)
    assert "daylight saving" in reason


def test_json_that_never_has_an_optional_path_is_kept(field):
    mapping = {"constants.type": "assoc", "decoder": "mapped", "fields.rssi": "signal"}
    mapping |= {f"fields.{name}": name for name in ("ts", "device", "ap")}
    site = field(*(f"feeds.log.{key}={value}" for key, value in mapping.items()))
    site.replay([join("09:00", "d1", "A")], feed="log")
    assert [row[:3] for row in site.stays()] == [("d1", "A", "09:00")]


def test_microseconds_without_their_unit_are_refused_even_with_an_end():
    fields = {"ts": "from", "end": "to", "device": "who", "ap": "where"}
    row = {"from": NINE * 10**6, "to": (NINE + 60) * 10**6, "who": "d1", "where": "A"}
    records, _ = from_file(lines([row]), {"constants": {"type": "assoc"}, "fields": fields})
    assert validated(records) == (0, {"ts is in the future": 1})


@pytest.mark.parametrize(
    ("start", "end", "outcome"),
    [
        (NINE, str(NINE + 60), 60),
        (str(NINE * 1000), NINE + 60.5, 60.5),
        ("2025-01-06T10:00:00", "2025-01-06T09:01:00Z", 60),
        (NINE, NINE - 1, "end is before ts"),
        (NINE, 10**400, "end is not epoch seconds, milliseconds or ISO 8601"),
        (None, NINE, "ts is missing"),
    ],
    ids=range(6),
)
def test_an_end_gives_a_duration_or_one_reason(start, end, outcome):
    fields = {"ts": "from", "end": "to"}
    options = {"constants": {"type": "assoc", "device": "d1", "ap": "A"}, "fields": fields}
    records, rejects = from_file(lines([{"from": start, "to": end}]), options, BERLIN)
    if isinstance(outcome, str):
        assert not Validator(Ids(b"key"), BERLIN, NOW_MS).decode(records, rejects)
        assert +rejects == {outcome: 1}
    else:
        assert events(records, BERLIN) == events([stay("09:00", "d1", "A", outcome)])


def test_each_message_is_read_by_its_own_header():
    feed = feed_named("mapped", **GPS)
    swapped = f"east;north;Who;Time\n9,25;52,125;d1;{NINE}\n9,5;52,5;d2;{NINE + 60}\n"
    for content in (CSV, swapped, CSV.replace(",", " ")) * 2:
        assert events(read(feed, content.encode(), "t")[0]) == events(FIXES)
        for _ in range(2):
            with pytest.raises(NotEvents, match="no column 'north'"):
                read(feed, content.replace("north", "n").encode(), "t")


def test_a_time_that_a_spreadsheet_rounded_is_refused():
    _, rejects = from_file(CSV.replace(str(NINE), "1.73615E+09"), GPS | {"time_unit": "s"})
    assert rejects == {"ts has an exponent, so it may have been rounded; save it in full": 1}


def test_joined_columns_list_items_scales_and_folders():
    options = {
        "constants": {"type": "gps"},
        "fields": {"ts": ["day", "clock"], "lat": "at.1", "lon": "at.0"},
        "scale": {"lat": "0.125", "lon": 0.25},
        "file_pattern": "{device}/*.json",
    }
    row = {"day": "2025-01-06", "clock": "09:00Z", "at": [37, 417]}
    records, _ = from_file(lines([row]), options, name="study/d1/january.json.gz")
    assert events(records) == events(FIXES[:1])


def test_a_live_message_with_no_ts_is_stamped_on_arrival_and_a_file_is_refused():
    options = {"constants": {"type": "assoc", "ap": "A"}, "fields": {"device": "id"}}
    assert read(feed_named("mapped", **options), {"id": "d1"}, "t")[0][0]["ts"] == NOW_MS
    with pytest.raises(NotEvents, match=r"set fields\.ts"):
        from_file("id\nd1\n", options)


def test_a_dry_run_does_not_blame_the_lines_above_the_first_row(tmp_path):
    (path := tmp_path / "fixes.csv").write_text(f"Title\n\n{CSV}soon,d3,c,52.5,9.5\n")
    wanted = Counter(validated(from_file(path.read_text())[0])[1])
    found = lines_of_rejects(
        path, lambda: FeedConfig("fixes", feed_named("mapped", **GPS)), Ids(b"key"), wanted
    )
    assert list(found.values()) == [[6]]


def test_a_later_piece_of_a_followed_table_needs_its_header():
    feed = feed_named("mapped", **GPS)
    assert feed.preamble(b"Title\n" + CSV.encode()) == b"Time,Who,note,north,east\n"
    assert feed.preamble(lines(ROWS)) == b""
    assert feed_named("mapped", **HEADERLESS).preamble(BODY.encode()) == b""


@pytest.mark.parametrize(
    ("options", "content", "message"),
    [
        (GPS, CSV.replace("north", "n"), "a table with no column 'north'"),
        (GPS, CSV.replace("note", "NORTH"), "two columns named 'north'"),
        (GPS, lines(ROWS).replace(b"north", b"n"), "data with no 'north'"),
        (GPS, parquet({"Time": [1], "Who": ["d1"], "east": [1]}), "no column 'north'"),
        (GPS, parquet(COLUMNS)[:-20], "damaged or unfinished Parquet"),
        (GPS, BODY, "nor a UTF-8 table with a header"),
        (GPS | {"records": "rows"}, lines(ROWS), "in its list 'rows'"),
        (GPS | {"file_pattern": "{ap}.csv"}, CSV, "not named as file_pattern says"),
        (GPS | {"topic_pattern": "a/{ap}"}, CSV, "topic_pattern has nothing to read"),
        (HEADERLESS, "1 2 3\n", "not a table of 5 columns"),
    ],
    ids=range(10),
)
def test_a_file_that_does_not_fit_gives_one_line_without_its_data(options, content, message):
    with pytest.raises(NotEvents, match=message) as error:
        from_file(content, options)
    assert "d1" not in str(error.value)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"fields": {"latitude": "north"}}, "fields names 'latitude', but the fields are"),
        ({"fields": "ts"}, "fields must be a table"),
        ({"fields": {"ts": 1}}, "fields.ts must be a column's name"),
        ({"fields": {"ts": "t"}}, "gives no device"),
        ({"constants": {}}, "gives no type"),
        ({"constants": {"type": "wifi"}}, "constants.type must be one of"),
        ({"constants": {"type": "contact"}}, "must give peer and duration_s, or peer and end"),
        ({"file_pattern": "{device}.csv"}, "device is given twice"),
        ({"file_pattern": "{user}.csv"}, "file_pattern names 'user'"),
        ({"topic_pattern": "a/+"}, "must name one or more fields"),
        ({"columns": ["time", "who"]}, "no column 'north' or 'east'"),
        ({"values": {"event": {"up": "join"}}}, "gives no event"),
        ({"values": {"type": {"gps": "fix"}}}, "must map the data's words to assoc"),
        ({"scale": {"lat": "big"}}, "scale.lat must be a number"),
        ({"scale": {"ts": 1000}}, "times take time_unit"),
        ({"records": 3}, "records must be the path"),
        ({"time_unit": "weeks"}, "time_unit must be one of"),
        ({"time_origin": "Monday"}, "time_origin must be a time"),
        ({"time_origin": "2025-01-06"}, "timezone setting is not set"),
        ({"time_format": "dd/MM/yyyy"}, "must give a full date"),
        ({"time_format": "%Y-%m-%d %H:%m"}, "must give a full date"),
        ({"time_format": "%Y-%m-%d %I:%M"}, "no %p"),
        ({"time_format": "%Y-%m-%d %Z"}, "cannot have %Z"),
        ({"time_format": "%Y-%m-%d", "time_unit": "s"}, "cannot go with"),
    ],
)
def test_a_mistake_in_a_mapping_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        feed_named("mapped", **GPS | mistake)
