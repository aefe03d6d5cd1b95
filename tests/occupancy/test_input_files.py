"""Rooms in the inventory, the calendar, and head counts."""

from datetime import date

import pytest

from mobstream.cli import calibrate
from mobstream.cli.main import parser
from mobstream.errors import UserError
from mobstream.model.inventory import read_inventory
from mobstream.model.periods import read_periods
from tests.occupancy.sites import BARE, CAMPUS, Counts, crowd


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "input.csv").write_text(text)
        return tmp_path / "input.csv"

    return write


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("101.0,40.0", ("101", 40)),
        ("2.00,0", ("2.00", None)),
        ('arena,"1,200"', ("arena", 1200)),
        ("arena,1 000", ("arena", 1000)),
        (",40", (None, None)),
    ],
)
def test_rooms_and_seats_as_a_spreadsheet_saves_them(file, cells, expected):
    [ap] = read_inventory(file(f"AP,Room,Capacity\na,{cells}\n")).aps
    assert (ap.room, ap.capacity) == expected


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("a,arena,1.000", "thousands or for decimals"),
        ("a,arena,-3", "not a whole number of seats"),
        ("a,arena,30\nb,arena,40", "both 30 and 40"),
    ],
)
def test_doubtful_seats_are_refused(file, rows, words):
    with pytest.raises(UserError, match=words):
        read_inventory(file(f"ap,room,capacity\n{rows}\n"))


@pytest.mark.parametrize(
    "rows",
    [
        "2025-02-03,2025-02-21,Term\n2025-02-10,,holiday",
        "03/02/2025,21/02/2025,term\n10/02/2025,10/02/2025,holiday",
        "2/10/2025,2/10/2025,holiday\n2/3/2025,2/21/2025,term",
    ],
)
def test_a_calendar_in_any_clear_order_of_day_and_month(file, rows):
    periods = read_periods(file(f"start,end,kind\n{rows}\n"))
    kinds = [periods.kind(date(2025, 2, day).toordinal()) for day in (2, 3, 10, 21, 22)]
    assert kinds == ["", "term", "holiday", "term", ""]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("03/02/2025,04/02/2025,term", "day/month or month/day"),
        ("2025-02-30,2025-03-01,term", "not a date"),
        ("2025-02-03,2025-02-01,term", "ends before it starts"),
        ("2025-02-03,2025-02-04,", "no kind"),
    ],
)
def test_a_doubtful_calendar_is_refused(file, row, words):
    with pytest.raises(UserError, match=words):
        read_periods(file(f"start,end,kind\n{row}\n"))


@pytest.fixture
def site(field):
    return field(BARE, "timezone=UTC", inventory=CAMPUS).replay(crowd(80, "09:00", "12:00", "desk"))


def calibrated(site, file, rows):
    path = file(f"ts,place,people\n{rows}\n")
    calibrate.main(parser().parse_args(["calibrate", str(path), "--data", str(site.data.path)]))


def test_head_counts_give_one_scale_whatever_the_counts_were_stored_with(site, file, capsys):
    rows = "2025-01-06 09:31,Library,100\n2025-01-06 11:00,library/reading,100\n"
    rows += "2025-01-06 11:00,union,2"
    calibrated(site, file, rows)
    assert "people_scale = 1.23 (it is 1)" in capsys.readouterr().out
    found = Counts(site.rebuild("occupancy.people_scale=1.23").rows("occupancy"))
    assert (found("library", "10:00"), found("library", "10:00", 0, "devices")) == (98, 80)
    calibrated(site, file, rows)
    assert "people_scale = 1.24 (it is 1.23)" in capsys.readouterr().out  # 98 is rounded.


def test_head_counts_that_cannot_be_used_say_why(site, file):
    for row, words in {
        "2025-01-06 10:00,reading,50": "building/room",
        "2025-01-09 10:00,library,50": "no closed window",
        "2025-01-06 03:00,library,50": "nobody was seen",
        "2025-01-06 10:00,library,-1": "missing or negative",
        "2025-01-06 10:00,library,5000": "from 0.1 to 10",
    }.items():
        with pytest.raises(UserError, match=words):
            calibrated(site, file, row)
