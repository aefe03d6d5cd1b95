import pytest

from mobstream.cli.survey import install
from mobstream.positioning.survey_files import read_survey
from tests.support.field import at, join, lines, scan, stay

DAYS = [
    stay(at(hour, day), name, "A", 600)
    for day in range(3)
    for hour in ("02:00", "20:00")
    for name in "ab"
]


@pytest.mark.parametrize(
    "change",
    ["timezone=Asia/Tokyo", "timezone=America/Denver", "window.length=6h", "window.length=7d"],
)
def test_a_new_calendar_gives_the_windows_of_a_fresh_replay(field, change):
    rebuilt, fresh = field().replay(DAYS).rebuild(change), field(change).replay(DAYS)
    for table in ("edges", "nodes", "stays"):
        assert rebuilt.text(table) == fresh.text(table)
    assert len(rebuilt.rows("windows")) == len(fresh.rows("windows"))


def test_the_open_window_stays_open_on_a_new_calendar(field):
    site = field().publish(*DAYS).rebuild("window.length=12h")
    site.publish(join(at("21:00", 2), "c", "A"))
    assert (len(site.rows("windows")), site.late) == (5, 0)
    assert site.flush().rows("windows")[-1]["nodes"] == 3


def test_scans_are_located_with_a_survey_that_came_after_them(field, tmp_path):
    site = field().publish(scan("09:00", "a", {"A": -50})).flush()
    for x in (3, 7):
        (tmp_path / "survey").write_bytes(
            lines([{"type": "scan", "x": x, "y": 0, "rssi": {"A": -50}}])
        )
        install(site.data, read_survey([tmp_path / "survey"])[0])
        assert [row["x"] for row in site.rebuild().rows("positions")] == [x]
