import gzip
import json
from itertools import pairwise

import pytest

from mobstream.errors import UserError
from mobstream.model.ids import radio_id
from mobstream.positioning import Survey
from mobstream.positioning.survey_cells import NO_READING, NO_STRENGTH, OUT_OF_RANGE
from mobstream.positioning.survey_files import MALFORMED, NOT_AN_AP, OTHER_COLUMN, read_survey

EVENTS = [
    {"type": "scan", "x": 1.5, "y": 2, "floor": 2, "rssi": {"a": -50, "b": -60.5}},
    {"x": 1.5, "y": 2, "floor": "2", "rssi": {"A": "-52", "b": -63, "c": 0}},
    {"x": 10, "y": -4, "floor": 3.0, "rssi": {"a": -70, "c": -40}},
]
JSON_LINES = "\n".join(map(json.dumps, EVENTS))
WIDE = "x,y,floor,a,b,c\n1.5,2,2,-50,-60.5,100\n1.5,2,2.0,-52,-63,\n10,-4,3,-70,127,-40\n"
LONG = """scan,x,y,floor,ap,rssi
1,1.5,2,2,a,-50
1,1.5,2,2,b,-60.5
2,1.5,2,2,a,-52
2,1.5,2,2,b,-63
1,10,-4,3,a,-70
1,10,-4,3,c,-40
"""


@pytest.fixture
def read(tmp_path):
    def read(*contents):
        paths = [tmp_path / f"part{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_survey(paths)

    return read


def readings(survey):
    names = {radio_id(name): name for name in ("a", "b", "c", "access-lobby")}
    scans = survey.scans
    return [
        {names[scans.radio[i]]: scans.rssi_dbm[i] for i in range(first, stop)}
        for first, stop in pairwise(scans.offsets)
    ]


def test_scan_events_make_a_survey(read):
    survey, rejects = read(JSON_LINES)
    assert readings(survey) == [{"a": -50, "b": -60.5}, {"a": -52, "b": -63}, {"a": -70, "c": -40}]
    assert (survey.x.tolist(), survey.y.tolist()) == ([1.5, 1.5, 10], [2, 2, -4])
    assert (survey.levels, survey.level.tolist()) == ([(None, "2"), (None, "3")], [0, 0, 1])
    assert not rejects


SAVINGS = {
    "plain": lambda text: text,
    "gzip": lambda text: gzip.compress(text.encode()),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "capitals": str.upper,
    "title and empty rows": lambda text: "Survey, west wing\n\n" + text.replace("\n", "\n,,\n"),
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "units": lambda text: text.replace("x,y", "X (m),Y (m)").replace("rssi", "RSSI [dBm]"),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("table", [WIDE, LONG], ids=["wide", "long"])
def test_a_table_gives_the_same_survey_however_it_is_saved(read, table, saving):
    assert read(SAVINGS[saving](table)) == read(JSON_LINES)


def test_an_indented_gzipped_array_gives_the_same_survey(read):
    assert read(gzip.compress(json.dumps(EVENTS, indent=2).encode())) == read(JSON_LINES)


def test_flattened_events_give_the_same_survey(read):
    assert read(WIDE.replace("a,b,c", "rssi.a,rssi.b,rssi.c")) == read(JSON_LINES)


def test_files_of_different_formats_are_joined(read):
    first = "\n".join(map(json.dumps, EVENTS[:2]))
    assert read(first, "x,y,floor,c,a\n10,-4,3,-40,-70\n") == read(JSON_LINES)


@pytest.mark.parametrize(
    "table",
    [
        "x,y,ap,rssi\n0,0,a,-50\n0,0,b,-60\n0,0,a,-52\n0,0,b,-62",
        "x,y,ap,rssi\n0,0,a,-50\n0,0,a,-52\n0,0,b,-60\n0,0,b,-62",
        "ts,x,y,ap,rssi\n1,0,0,a,-50\n2,0,0,b,-62\n2,0,0,a,-52\n1,0,0,b,-60",
        "ts,x,y,ap,rssi\n1.01,0,0,a,-50\n1.02,0,0,b,-60\n2.01,0,0,a,-52\n2.02,0,0,b,-62",
        "heading,x,y,ap,rssi\n0,0,0,a,-50\n90,0,0,b,-62\n90,0,0,a,-52\n360,0,0,b,-60",
        "heading,x,y,ap,rssi\n1,0,0,a,-50\n2,0,0,b,-60\n3,0,0,a,-52\n4,0,0,b,-62",
        "device,ts,x,y,ap,rssi\nd,1,0,0,a,-50\ne,1,0,0,b,-62\ne,1,0,0,a,-52\nd,1,0,0,b,-60",
        "building,x,y,ap,rssi\nHeron,0,0,a,-50\nHERON,0,0,b,-60\nHeron,0,0,a,-52\nHeron,0,0,b,-62",
    ],
    ids=[
        "in order",
        "sorted by AP",
        "shared times",
        "a time a reading",
        "shared headings",
        "a heading a reading",
        "two devices at once",
        "letter case",
    ],
)
def test_long_rows_form_scans_without_a_scan_id(read, table):
    assert readings(read(table)[0]) == [{"a": -50, "b": -60}, {"a": -52, "b": -62}]


def test_an_ap_listed_twice_in_a_scan_is_averaged(read):
    assert readings(read("scan,x,y,ap,rssi\n1,0,0,a,-50\n1,0,0,A,-54")[0]) == [{"a": -52}]


def test_headings_are_kept_within_a_circle(read):
    survey, _ = read("x,y,heading,a\n0,0,-90,-50\n0,0,450,-50")
    assert survey.scans.heading_deg.tolist() == [270, 90]


def test_every_spelling_of_a_level_is_one_level(read):
    floors = ["2", "2.0", "02", "+2", "2.0000000000000004", "-0", "0", "G", "G", "g", "n/a", ""]
    survey, _ = read("x,y,building,floor,a\n" + "".join(f"0,0,007,{f},-50\n" for f in floors))
    assert survey.levels == [("007", floor) for floor in (None, "0", "2", "G")]


def test_columns_that_are_not_aps_are_left_out(read):
    survey, rejects = read("x,y,z,Mag X,room,slope,access-lobby\n0,0,-12,-35,lab,-2,-50")
    assert readings(survey) == [{"access-lobby": -50}]
    assert rejects == {OTHER_COLUMN: 2}


def test_devices_and_users_leave_no_trace(read):
    assert read("x,y,a,device,USERID,ts\n0,0,-50,alice,-77,5") == read("x,y,a\n0,0,-50")


def test_bad_rows_are_counted_and_their_neighbours_kept(read):
    rows = [
        "0,0,-50,-200",
        "secret,0,-50,-60",
        "0,,-50,-60",
        "1,0,100,0",
        "2,0,-1,5,-60",
        "3,0,-51",
    ]
    survey, rejects = read("\n".join(["x,y,a,b", *rows, "4,0,weak,-61"]))
    assert readings(survey) == [{"a": -50}, {"a": -51}, {"b": -61}]
    assert rejects == {
        NO_STRENGTH: 2,
        NO_READING: 1,
        "x is not a number": 1,
        "y is missing": 1,
        "row has more cells than the header": 1,
    }


def test_bad_events_are_counted_and_their_neighbours_kept(read):
    bad = [
        {"type": "gps", "x": 0, "y": 0},
        {"x": 0, "y": 0, "rssi": [-50]},
        {"x": 1e300, "y": 0, "rssi": {"a": -50}},
        {"x": 0, "y": 0, "floor": [1], "rssi": {"a": -50}},
        {"x": 0, "y": 0, "rssi": {"": -50}},
    ]
    survey, rejects = read("\n".join([*map(json.dumps, bad), "{oops", JSON_LINES]))
    assert survey == read(JSON_LINES)[0]
    assert rejects == {
        "event is not a scan": 1,
        "rssi is not an object of APs and strengths, and ap is missing": 1,
        "x is too large": 1,
        "floor is not text": 1,
        "ap is missing": 1,
        NO_READING: 1,
        "not valid JSON": 1,
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "columns x and y"),
        ("ap,rssi\na,-50", "columns x and y"),
        ("x,y,a\n", "no rows"),
        ("[]", "no rows"),
        ("x,y\n0,0", "no reading"),
        ("x,y,a\n0,0,50", "no signal strengths"),
        ("x,y,ap,power\n0,0,a,-50", "none named rssi"),
        ("x,y,rssi\n0,0,-50", "none named ap"),
        ("x,y,X,a\n0,0,1,-50", "more than one column for x"),
        ("lon,lat,a\n9.2003,52.1002,-50", "in degrees, but .*part0 in metres"),
        ("lon,lat,a\n3,4,-50\n8,4,-60", "name the columns x and y"),
        ("x,y,a\n9.2003,52.1002,-50\n9.2004,52.1002,-60", "name the columns lat and lon"),
        ("lat,lon,a\n116.3001,39.9,-50\n116.3002,39.9,-60", "check which is which"),
        ("lat,lon,a\n0,0,-50", "no fix"),
        ("x\ty\ta\n1,234\t0\t-50", "thousands or decimals"),
        ('{"ts":1,"device":"d1","rssi":{"a":-50}}', "x is missing"),
        (gzip.compress(WIDE.encode())[:-12], "damaged"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(read, content, cause):
    with pytest.raises(UserError, match=f"part1 .*{cause}"):
        read(WIDE, content)


@pytest.mark.parametrize(
    ("file", "prefix", "scans", "levels"),
    [
        ("ujiindoorloc/validationData.csv.gz", "WAP{:03}", 1111, 13),
        ("sodindoorloc/Training_CETC331.csv.gz", "MAC{}", 955, 3),
    ],
)
def test_public_layouts_give_only_their_aps(shared_data, file, prefix, scans, levels):
    survey, rejects = read_survey([shared_data / "positioning" / file])
    assert (len(survey), len(survey.levels), rejects) == (scans, levels, {})
    assert set(survey.scans.radio) <= {radio_id(prefix.format(n)) for n in range(1, 521)}


TRACE = """# minReadings=110
t=1;id=02:00:00:00:00:01;pos=1.5,2.0,0.0;degree=359.5;a=-50,2437000000,3;c=-80,2457000000,1
t=2;id=02:00:00:00:00:01;pos=4.0,2.0,0.0;degree=90.5;a=-50,1,3;b=-70,1,3;a=-50,1,3;a=-56,1,3
t=3;id=02:00:00:00:00:01;pos=4.0,2.0,0.0;degree=90.5
"""


@pytest.mark.parametrize(
    "content", [TRACE, "\ufeff" + TRACE.replace("\n", ";\r\n"), gzip.compress(TRACE.encode())]
)
def test_a_trace_gives_its_aps_and_headings_with_repeats_averaged(read, content):
    survey, rejects = read(content)
    assert readings(survey) == [{"a": -50}, {"a": -52, "b": -70}]
    assert (survey.x.tolist(), survey.y.tolist()) == ([1.5, 4], [2, 2])
    assert survey.scans.heading_deg.tolist() == [359.5, 90.5]
    assert rejects == {NOT_AN_AP: 1, NO_READING: 1}


def test_the_mean_at_a_spot_of_a_trace_counts_every_listing(read):
    survey, _ = read("t=1;pos=0,0,0;a=-50,1,3;a=-52,1,3\nt=2;pos=0,0,0;a=-63,1,3")
    first, second = survey.scans.rssi_dbm
    assert (first + second) / 2 == (-50 - 52 - 63) / 3
    assert first - second == -51 + 63


def test_damage_in_a_trace_costs_only_its_own_part(read):
    survey, rejects = read(
        "t=1;pos=0,0,0;a=-50,1,3;a=loud,1,3;b=-6\nt=2;pos=1\nt=3;pos=1,5,2,5,0,0;a=-50,1,3"
    )
    assert readings(survey) == [{"a": -50}]
    assert rejects == {
        NO_STRENGTH: 1,
        MALFORMED: 1,
        "y is missing": 1,
        "pos has more than x, y and z": 1,
    }


def test_a_trace_with_no_ap_is_refused(read):
    with pytest.raises(UserError, match="ad-hoc"):
        read("t=1;pos=0,0,0;a=-50,1,1")


@pytest.mark.parametrize(
    "content",
    [
        '{"lat":52.1,"lon":9.2,"rssi":{"a":-50}}\n{"lat":52.1001,"lon":9.2002,"rssi":{"a":-60}}',
        "Latitude,Longitude,accuracy,a\n52.1,9.2,4,-50\n52.1001,9.2002,5,-60",
        "lat;lng;ap;rssi\n52,100;9,200;a;-50\n52,1001;9,2002;a;-60",
    ],
)
def test_degrees_become_metres_and_come_back(read, content):
    survey, rejects = read(content)
    assert (survey.x[1] - survey.x[0], survey.y[1] - survey.y[0], rejects) == (
        pytest.approx(13.66, abs=0.01),
        pytest.approx(11.12, abs=0.01),
        {},
    )
    stored = Survey.from_bytes(survey.to_bytes())
    degrees = stored.coordinates(stored.x, stored.y)[:, 2:].ravel()
    assert degrees == pytest.approx([52.1, 9.2, 52.1001, 9.2002], abs=1e-9)


def test_a_row_out_of_range_among_degrees_is_set_aside(read):
    survey, rejects = read("lat,lon,a\n52.1,9.2,-50\n521,9.2,-55\n52.1001,9.2,-60")
    assert (readings(survey), rejects) == ([{"a": -50}, {"a": -60}], {OUT_OF_RANGE: 1})


def test_ordinary_headers_are_read_and_other_columns_and_placeholders_are_named(tmp_path, caplog):
    file = tmp_path / "survey.csv"
    rows = [f"Heron,2,{x},0,{ap},-60,{x}" for x in (0, 5) for ap in ("a", "00:00:00:00:00:00")]
    file.write_text("\n".join(["Building name,Floor number,x,y,AP MAC,Signal,Mood", *rows]))
    survey, set_aside = read_survey([file])
    assert [tuple(level) for level in survey.levels] == [("Heron", "2")]
    assert set_aside == {"ap is a placeholder, such as N/A or a null address": 2}
    assert caplog.messages == ["survey: not read: 'Mood'"]
