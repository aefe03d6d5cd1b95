"""The usual and its marks, on counts that are made up at five-minute steps."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, HOUR_MS, MINUTE_MS
from mobstream.model.periods import Periods
from mobstream.occupancy.places import BUILDING, SITE
from mobstream.occupancy.tables import HIGH, LOW, STEP_MS
from mobstream.occupancy.usual import Usual

MONDAY = date(2025, 1, 6)
TERM, BREAK = "TTTTTbb", "bbbbbbb"
NOON = 144
SITES = pytest.mark.parametrize("buildings", [1, 5])


class Campus:
    """A day is `T` in term, with classes from 09:00 to 17:00, or `b` with a few staff."""

    def __init__(self, buildings=5, periods=(), zone="UTC", first=MONDAY):
        self.size, self.random = 60 + 20 * np.arange(buildings), np.random.default_rng(1)
        self.zone, self.days = zone, Calendar(zone, DAY_MS)
        self.periods = Periods(
            tuple((first.toordinal() + a, first.toordinal() + b, k) for a, b, k in periods)
        )
        self.now = int(datetime(*first.timetuple()[:3], tzinfo=ZoneInfo(zone)).timestamp() * 1000)
        self.state = {}

    def usual(self):
        usual = Usual(self.state)
        usual.configure(self.zone, self.periods, min_count=5)
        usual.follow(np.arange(len(self.size) + 1), np.array([BUILDING] * len(self.size) + [SITE]))
        return usual

    def counts(self, kind, instants, change=None):
        local = map(self.days.local, instants[:: HOUR_MS // instants.step])
        hour = np.repeat([each.hour for each in local], HOUR_MS // instants.step)
        mean = np.outer((hour >= 9) & (hour < 17), self.size * (1 if kind == "T" else 0.1))
        if change is not None:
            mean[(hour >= 11) & (hour < 14), 0] *= change
        counts = self.random.binomial(np.rint(mean / 0.9).astype(int), 0.9)
        return np.column_stack([counts, counts.sum(axis=1)]).astype(np.float32)

    def live(self, kinds, change=None):
        """Go through some days, storing the state after each. Returns what the last expected."""
        for kind in kinds:
            usual, instants = self.usual(), range(*self.days.window_at(self.now), STEP_MS)
            counts = self.counts(kind, instants, change)
            expected = usual.judge(instants, 2 * counts, counts)
            self.state, self.now = usual.stored(), instants.stop
        return expected

    def forecast(self):
        return self.usual().forecast(range(self.now, self.now + DAY_MS, STEP_MS))


def about(people):
    return pytest.approx(people, rel=0.12, abs=2)


@SITES
def test_ordinary_weeks_are_followed_at_five_minutes_and_never_marked(buildings):
    campus = Campus(buildings)
    assert np.isnan(campus.live("T").people).all()
    campus.live(TERM[1:])
    for kind in TERM * 2:
        expected = campus.live(kind)
        people = 60 if kind == "T" else 6
        assert expected.people[[107, 108, NOON], 0].tolist() == about([0, people, people])
        assert expected.devices[NOON, 0] / 2 == about(people)
        assert not expected.marks.any()


@SITES
def test_a_new_regime_is_followed_from_its_second_day(buildings):
    campus = Campus(buildings)
    campus.live(BREAK + "T")
    for kind in "TTTTbbTTTTT":
        expected = campus.live(kind)
        assert expected.people[NOON, 0] == about(60 if kind == "T" else 6)
        assert not expected.marks.any()


@SITES
def test_term_returns_within_minutes_after_a_break(buildings):
    campus = Campus(buildings)
    campus.live(TERM * 2 + "b")
    assert campus.live("b").people[NOON, 0] == about(6)
    campus.live(BREAK[2:])
    for _ in range(5):
        expected = campus.live("T")
        assert expected.people[108 + 3 : 200, 0].tolist() == about([60] * 89)
        assert not expected.marks[108 + 3 :].any()


def test_a_holiday_is_seen_that_morning_and_changes_neither_the_next_day_nor_its_weekday():
    campus = Campus()
    holiday = campus.live(TERM * 2 + "b")
    assert holiday.people[NOON, 0] == about(6) and not holiday.marks[NOON:].any()
    for days in ("T", "TTTbbT"):
        expected = campus.live(days)
        assert expected.people[108 + 3, 0] == about(60) and not expected.marks[108 + 3 :].any()


@SITES
@pytest.mark.parametrize(("change", "mark"), [(3, HIGH), (0, LOW)], ids=["crowd", "emptied"])
def test_a_crowd_or_an_emptied_building_is_marked_and_not_learned(buildings, change, mark):
    campus = Campus(buildings)
    campus.live(TERM * 2 + "TT")
    marks = campus.live("T", change).marks
    assert (marks[132:168, 0] == mark).all()
    assert not (marks[:132].any() or marks[168:].any() or marks[:, 1:-1].any())
    for days in ("T", "TbbTTT"):
        expected = campus.live(days)
        # With one building, only the day's own counts can tell it from a new regime.
        assert expected.people[132 + (buildings == 1) : 168, 0].tolist() == about(
            [60] * (35 + (buildings > 1))
        )
        assert not expected.marks.any()


def test_a_lasting_change_at_one_place_is_followed_on_its_third_day_and_then_learned():
    campus = Campus()
    campus.live(TERM * 2)
    assert [campus.live("T", 2).marks[NOON, 0] for _ in range(5)] == [HIGH, HIGH, 0, 0, 0]
    for kind in "bb" + TERM * 3:
        expected = campus.live(kind, 2 if kind == "T" else None)
        assert not expected.marks[:, :-1].any()
    assert campus.forecast().people[NOON, :2].tolist() == about([120, 80])


def test_with_a_calendar_the_forecast_is_right_on_the_first_day_of_a_period():
    periods = [(0, 40, "term"), (14, 20, "reading"), (23, 23, "holiday")]
    campus = Campus(periods=periods)
    assert not campus.live(TERM * 2 + "b").marks.any()
    campus.live(BREAK[1:])
    forecasts = []
    for kind in "TTbT":
        forecasts.append(campus.forecast().people[NOON, 0])
        assert not campus.live(kind).marks.any()
    assert forecasts == about([60, 60, 6, 60])


@pytest.mark.parametrize("first", [date(2025, 3, 17), date(2025, 10, 13)])
def test_the_usual_keeps_to_the_local_clock_when_it_changes(first):
    campus = Campus(zone="Europe/Berlin", first=first)
    assert not campus.live(TERM * 2).marks.any()
    expected = campus.live("T")
    assert expected.people[[107, 108], 0].tolist() == about([0, 60]) and not expected.marks.any()
    assert not np.isnan(campus.live(TERM[1:]).people).any()


@pytest.mark.parametrize("minutes", [7, 60])
def test_live_minutes_with_restarts_get_what_a_whole_day_gets(minutes):
    campus = Campus()
    campus.live(TERM * 2 + BREAK)
    instants = range(campus.now, campus.now + DAY_MS, MINUTE_MS)
    counts = campus.counts("T", instants, change=0)
    whole, usual = campus.usual().judge(instants[::5], 2 * counts[::5], counts[::5]), campus.usual()
    people, marks = [], []
    for first in range(0, len(instants), minutes):
        part = slice(first, first + minutes)
        expected = usual.judge(instants[part], 2 * counts[part], counts[part])
        people += list(expected.people[expected.row])
        marks += list(expected.marks)
        if first % 140 == 0:
            campus.state = usual.stored()
            usual = campus.usual()
    assert np.allclose(people[::5], whole.people) and (marks[::5] == whole.marks).all()


def test_all_counts_under_the_minimum_get_one_mark():
    campus = Campus()
    campus.size = np.array([3, 8, 12, 20, 60])
    campus.live(TERM * 2)
    instants = range(campus.now, campus.now + DAY_MS, STEP_MS)
    counts = campus.counts("T", instants)
    marks = set()
    for few in range(5):
        counts[NOON] = few
        marks.add(tuple(campus.usual().judge(instants, counts, counts).marks[NOON]))
    [only] = marks
    assert only[-1] == LOW and HIGH not in only
