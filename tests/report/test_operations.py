"""The report for a manager, against sites whose figures can be worked out on paper."""

import re
import subprocess
import sys
from contextlib import closing
from datetime import date
from html import unescape

import pytest

from mobstream.alerts.store import AlertStore
from mobstream.errors import UserError
from mobstream.model.alert import Alert
from mobstream.report.operations.page import page
from mobstream.results import parquet
from mobstream.results.query import RowFilter
from mobstream.results.tables import table_of_rows
from mobstream.web.access import Access
from mobstream.web.requests import SiteSource
from mobstream.web.view import View
from tests.conftest import missing
from tests.support.browser import CHROMIUM, Browser
from tests.support.field import IN_CLEAR, InProcessSite, at, stay
from tests.support.processes import cli

ODD = "<img src=x>" + "long" * 12
INVENTORY = f"""ap,building,floor,room,capacity
lab,Heron,1,lab,6
hall,Heron,1,hall,100
booth,Heron,1,booth,4
attic,Wren,1,{ODD},40
"""
QUICK = "analyses=alerts"


def crowd(day, ap, people, clock="10:00", hours=2):
    return [stay(at(clock, day), f"{ap}-visitor-{n}", ap, hours * 3600) for n in range(people)]


def ordinary(day):
    """The lab has 6 people in the first week and 9 in the second. The booth's 2 are withheld."""
    lab, hall = crowd(day, "lab", 6 if day < 7 else 9), crowd(day, "hall", 12, "13:00", 3)
    return lab + crowd(day, "booth", 2) + hall


def report(site, first=None, last=None):
    """The dates are days of January 2025, of which the 6th is a Monday."""
    dates = (day and date(2025, 1, day) for day in (first, last))
    return page(site.archive, site.settings, *dates)[1]


def text(html):
    return unescape(re.sub(r"<[^>]+>", "", html))


def rows(html, table):
    """Each row's heading, with its cells by label."""
    bodies = re.findall(rf'<table class="{table}">.*?<tbody>(.*?)</tbody>', html, re.S)
    return {
        text(name): {
            label: text(cell) for label, cell in re.findall(r'label="(.*?)".*?>(.*?)</td>', cells)
        }
        for name, cells in re.findall(r"<tr>\s*<th.*?>(.*?)</th>(.*?)</tr>", "".join(bodies), re.S)
    }


def mark(site, day, findings):
    window = site.store.windows()[day]
    aps = [row | {"finding": findings.get(row["ap"])} for row in window.rows("aps")]
    parquet.write(window.folder / "aps.parquet", "aps", [table_of_rows("aps", aps)])


def alert(day, kind, subject, severity, about="site", lasts=False):
    ts = int(at("11:00", day) * 1000)
    return Alert(ts, kind, subject, severity, f"<b>{subject}</b>", about, None if lasts else ts)


@pytest.fixture(scope="module")
def fortnight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operations") / "site"
    with closing(InProcessSite(folder, IN_CLEAR, QUICK, inventory=INVENTORY)) as site:
        site.replay([event for day in range(14) for event in ordinary(day)])
        for day in range(14):
            mark(site, day, {"lab": "overloaded"} if day in (2, 8, 9, 10) else {})
        mark(site, 13, {"attic": "dead", "booth": "bad roaming"})
        site.progress.db.change("DELETE FROM alerts")
        found = [
            alert(1, "surge", "Heron", "warning"),
            alert(2, "flapping", "hall", "info", lasts=True),
            *(alert(day, "surge", "Heron", "warning") for day in (7, 8, 9)),
            alert(10, "outage", ODD, "critical"),
            alert(10, "clone", "lab-visitor-1", "critical", "device"),
        ]
        site.archive.of(AlertStore).add(found, ())
        yield site


def test_the_last_week_has_peaks_hours_and_changes(fortnight):
    html = report(fortnight)
    assert "Mon 13 Jan to Sun 19 Jan 2025, against Mon 6 Jan to Sun 12 Jan 2025" in text(html)
    assert rows(html, "rooms")["Heron/lab"] == {
        "Peak": "9 (+3)",
        "Seats": "6",
        "Full": "150%",
        "Hours over": "14 (+14)",
        "Hours used": "14 (same)",
        "Peak time": "Mon 13 Jan, 10:00",
    }
    assert rows(html, "buildings")["Heron"]["Hours used"] == "35 (same)"
    assert "busiest on Mon 13 Jan, 13:00, with 12 people, or 8% of its seats" in html
    assert list(rows(html, "under-used")) == ["Heron/hall", f"Wren/{ODD}"]
    assert 'class="note"' not in html


def test_faults_and_alerts_are_counted_and_compared(fortnight):
    html = report(fortnight)
    faults = {ap: (row["Fault"], row["Days affected"]) for ap, row in rows(html, "faults").items()}
    # The booth's finding is withheld with its count.
    assert faults == {"attic": ("Dead", "1 (+1)"), "lab": ("Overloaded", "3 (+2)")}
    assert {kind: list(row.values()) for kind, row in rows(html, "kinds").items()} == {
        "Outage": ["1 (+1)", "1", "0", "0", "0"],
        "Unusual crowd": ["3 (+2)", "0", "3", "0", "0"],
        "Clients flapping between APs": ["0 (−1)", "0", "0", "0", "1"],
    }
    assert next(iter(rows(html, "worst"))) == "Outage"


def test_it_shows_what_the_api_gives_an_aggregate_reader_and_no_more(fortnight):
    html = report(fortnight, 14, 14)
    view = View(SiteSource(fortnight.data.path, fortnight.settings, ()))
    with closing(view.archive):
        span = view.calendar.window_at(int(at("00:00", 8) * 1000))
        public = view.rows(RowFilter("utilisation", span), Access.AGGREGATES).to_pylist()
    shown = rows(html, "buildings") | rows(html, "rooms")
    assert {place: row["Peak"].split()[0] for place, row in shown.items()} == {
        "Whole site" if row["level"] == "site" else row["place"]: str(row["peak_people"] or "few")
        for row in public
        if row["level"] != "floor"
    }
    assert "visitor" not in report(fortnight)


def test_a_total_leaves_out_the_few_whom_it_would_give_away(field):
    events = crowd(0, "lab", 9) + crowd(0, "booth", 2)
    site = field(QUICK, inventory=INVENTORY).replay(events)
    assert rows(html := report(site), "buildings")["Whole site"]["Peak"] == "9"
    assert 'y="0.00%" dy="4" text-anchor="end">10<' in html  # The chart's axis would pass 10.
    site = field(QUICK, "privacy.min_count=1", inventory=INVENTORY).replay(events)
    assert rows(report(site), "buildings")["Whole site"]["Peak"] == "11"


def test_names_stay_text_and_nothing_is_fetched(fortnight):
    html = report(fortnight)
    assert f"<b>{ODD}</b>" in text(html)
    assert not re.search(r"<(img|script|link|iframe)|url\(|href=", html)


def test_a_shorter_range_is_compared_with_the_same_weekdays(fortnight):
    html = report(fortnight, 13, 17)
    assert "against Mon 6 Jan to Fri 10 Jan 2025" in html
    assert rows(html, "rooms")["Heron/lab"]["Hours over"] == "10 (+10)"


def test_a_period_with_nothing_before_it_has_no_changes(fortnight):
    html = report(fortnight, last=12)
    assert "The period before has no data" in html
    assert rows(html, "rooms")["Heron/lab"]["Peak"] == "6"


def test_missing_and_poor_days_are_named_and_never_read_as_a_change(field):
    events = [e for day in (2, 3, 7, 8, 9) for e in crowd(day, "hall", 12, "08:00", 9)]
    site = field(QUICK, inventory=INVENTORY).replay(events + crowd(10, "hall", 12, "08:00", 1))
    html = report(site, 13, 17)
    assert rows(html, "rooms")["Heron/hall"]["Hours used"] == "28 (same)"
    assert "The period before has no data for Mon 6 Jan to Tue 7 Jan and Fri 10 Jan." in html
    assert "poor coverage on Thu 16 Jan (4% observed)" in html
    assert "results have not closed for Fri 17 Jan" in html
    assert "only the 1 of 5 days" in html


def test_past_retention_use_remains_and_faults_are_not_called_none(field):
    site = field(QUICK, inventory=INVENTORY).replay(ordinary(0))
    for file in site.store.windows()[0].expiring_files():
        file.unlink()
    html = report(site)
    assert rows(html, "rooms")["Heron/hall"]["Peak"] == "12"
    assert "AP faults and alerts are no longer kept" in html
    assert "No AP was found" not in html


@pytest.mark.parametrize("inventory", [None, "ap,building\nhall,A\n", "ap,room\nhall,big\n"])
def test_a_site_without_seats_is_told_what_it_lacks(field, inventory):
    html = report(field(QUICK, inventory=inventory).replay(crowd(0, "hall", 12)))
    assert "cannot be judged: the inventory" in html
    assert "Seats" not in rows(html, "buildings")["Whole site"]


@pytest.mark.parametrize("window", ["6h", "1d"])
def test_a_day_on_which_the_clocks_change_has_23_hours(field, window):
    saturday = (date(2025, 3, 29) - date(2025, 1, 6)).days
    shifts = ((0, "21:00"), (1, "05:00"), (1, "13:00"), (1, "21:00"))
    events = [
        stay(at(clock, saturday + day), f"{day}{clock}{n}", "hall", 8 * 3600)
        for day, clock in shifts
        for n in range(8)
    ]
    site = field(QUICK, f"window.length={window}", "timezone=Europe/Berlin").replay(events)
    _, html = page(site.archive, site.settings, date(2025, 3, 30), date(2025, 3, 30))
    assert rows(html, "buildings")["Whole site"]["Hours used"] == "23"


def test_long_windows_widen_the_range(field):
    site = field(QUICK, "window.length=7d").replay(crowd(1, "hall", 12) + crowd(8, "hall", 15))
    html = report(site, 15, 15)
    assert "Mon 13 Jan to Sun 19 Jan 2025" in html
    assert rows(html, "buildings")["Whole site"]["Peak"] == "15 (+3)"


def test_bad_ranges_are_explained(fortnight, field):
    for first, last, message in (
        (date(2025, 1, 9), date(2025, 1, 8), "--until 2025-01-08 is before --from 2025-01-09"),
        (date(2025, 2, 1), None, "closed windows run from 2025-01-06 to 2025-01-19"),
        (date(2020, 1, 1), None, "up to 731 days"),
    ):
        with pytest.raises(UserError, match=message):
            page(fortnight.archive, fortnight.settings, first, last)
    with pytest.raises(UserError, match="no window has closed"):
        report(field())


def test_the_command_checks_its_options_and_loads_no_plotting(fortnight, tmp_path):
    command = ["report", "--data", str(fortnight.data.path), "--out", str(tmp_path / "r.html")]
    assert "need --kind operations" in cli(*command, "--from=2025-01-13", status=1).stderr
    command.append("--kind=operations")
    assert "--until takes a date" in cli(*command, "--until=2025-02-30", status=1).stderr
    script = (
        "import sys; from mobstream.cli.main import main\n"
        "try: main()\n"
        "finally: print({'pandas', 'matplotlib', 'numba'} & set(sys.modules))"
    )
    dates = ["--from=2025-01-13", "--until=2025-01-17"]
    done = subprocess.run([sys.executable, "-c", script, *command, *dates], capture_output=True)
    assert done.stdout.strip() == b"set()"
    assert (tmp_path / "r.html").read_text("utf-8") == report(fortnight, 13, 17)


def test_nothing_is_cut_off_on_a_phone(fortnight, tmp_path):
    if not CHROMIUM:
        missing("Chromium is not installed; on Debian, apt-get install chromium")
    (file := tmp_path / "r.html").write_text(report(fortnight), "utf-8")
    with closing(Browser(tmp_path / "chromium")) as browser:
        browser.open(file.as_uri())
        for width in (360, 740):
            browser.resize(width)
            assert browser.value("document.documentElement.scrollWidth") <= width
