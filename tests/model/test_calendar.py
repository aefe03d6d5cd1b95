import random
from datetime import datetime

import numpy as np
import pytest

from mobstream.errors import UserError
from mobstream.model.calendar import Calendar, parse_time
from mobstream.model.events import CONTACT, DAY_MS

HOUR_MS = 3_600_000
ZONES = ["UTC", "America/New_York", "America/Havana", "America/Santiago", "Australia/Lord_Howe"]


def ms(iso):
    return int(datetime.fromisoformat(iso).timestamp() * 1000)


@pytest.mark.parametrize(("day", "hours"), [("03-09", 23), ("03-10", 24), ("11-02", 25)])
def test_days_follow_daylight_saving(day, hours):
    calendar = Calendar("America/New_York", DAY_MS)
    start, end = calendar.window_at(ms(f"2025-{day}T17:00Z"))
    assert (calendar.iso(start)[:19], (end - start) / HOUR_MS) == (f"2025-{day}T00:00:00", hours)


def test_weeks_start_on_monday():
    calendar = Calendar("Europe/Berlin", 7 * DAY_MS)
    assert calendar.iso(calendar.window_at(ms("2025-01-12T20:00Z")).start)[:10] == "2025-01-06"


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("hours", [1, 2, 6, 24, 48])
def test_windows_tile_a_year(zone, hours):
    calendar, ts = Calendar(zone, hours * HOUR_MS), ms("2025-01-01T00:00Z")
    window = calendar.window_at(ts)
    while window.end < ts + 365 * DAY_MS:
        assert calendar.window_at(window.end - 1) == window
        following = calendar.window_at(window.end)
        assert following.start == window.end < following.end
        window = following


@pytest.mark.parametrize("seed", range(10))
def test_touched_windows_match_a_walk_over_each_event(seed):
    chance, calendar = random.Random(seed), Calendar("America/New_York", 6 * HOUR_MS)
    rows = np.zeros(4, CONTACT)
    rows["ts"] = [ms("2025-03-07T05:00Z") + chance.randrange(96) * HOUR_MS for _ in rows]
    rows["duration_ms"] = [chance.choice([0, 1, 6, 20]) * HOUR_MS for _ in rows]
    instants = [
        t for ts, _, _, span in rows.tolist() for t in range(ts, ts + max(span, 1), HOUR_MS)
    ]
    assert list(calendar.touched(rows)) == sorted(set(map(calendar.window_at, instants)))


@pytest.mark.parametrize("text", ["2026-10-25T02:30", "2026-03-29T02:30"])
def test_a_repeated_or_skipped_time_needs_an_offset(text):
    with pytest.raises(UserError, match=f"--from is in an hour .* give {text}:00"):
        parse_time(text, "Europe/Berlin", "--from")
    assert parse_time(f"{text}+01:00", "Europe/Berlin", "--from").isoformat() == f"{text}:00+01:00"


def test_a_date_whose_midnight_is_skipped_starts_when_the_day_does():
    start = parse_time("2026-09-06", "America/Santiago", "--from")
    assert start.timestamp() == parse_time("2026-09-06T04:00", "UTC", "--from").timestamp()
