from functools import partial

import pytest

from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import FOR_EVER, Commit
from mobstream.model.ids import device_id, pseudonym
from mobstream.positioning.store import PositionStore
from mobstream.results.retention import Cutoffs, expire
from tests.support.field import at, fix, stay
from tests.support.searching import files_with, forms_of

DAY_MS = 86_400_000
INVENTORY = "ap,building\nA,Heron\nB,Wren\n"


@pytest.fixture
def today():
    """The host's clock, in days, which the test sets."""
    return [30_000]


@pytest.fixture
def field(field, today):
    return partial(field, now=lambda: today[0] * DAY_MS)


def events_of(day, names="abcdef"):
    events = [stay(at("09:00", day), f"device-{name}", "A", 5400) for name in names]
    return [
        *events,
        stay(at("12:00", day), "device-a", "B", 60),
        fix(at("12:00", day), "device-a", x=0, y=0),
    ]


def live(site, today, days, events_days=3, results_days=6):
    for day in days:
        today[0] = 30_000 + day
        site.publish(*events_of(day, "abcdef" if day else "abcdez"))
        site.archive.of(PositionStore).fold(FOR_EVER)
        cutoffs = [(today[0] - kept) * DAY_MS for kept in (events_days, results_days)]
        expire(site.archive, Cutoffs(*map(Cutoff, cutoffs), site.seq))
    return site


def days_in(site, table, column):
    return sorted({int(row[column][8:10]) - 6 for row in site.rows(table)})


@pytest.mark.parametrize("pseudonymise", ["true", "false"])
def test_each_kind_of_data_goes_at_its_own_age(field, today, pseudonymise):
    site = live(
        field(f"privacy.pseudonymise={pseudonymise}", inventory=INVENTORY), today, range(12)
    )
    assert days_in(site, "events", "ts") == [8, 9, 10, 11]
    assert days_in(site, "nodes", "window") == days_in(site, "stays", "start") == list(range(4, 11))
    assert days_in(site, "positions", "ts") == list(range(5, 12))
    assert days_in(site, "windows", "window") == list(range(11))
    counts = [
        (row["ts"][11:13], row["building"], row["devices"]) for row in site.rows("building_hours")
    ]
    assert counts == [("09", "Heron", 6), ("10", "Heron", 6), ("12", "Wren", None)] * 11
    seen_only_at_first = pseudonym(device_id("device-z", site.key))
    assert files_with(site.data.path, b"device-z", *forms_of(seen_only_at_first)) == []


def test_a_backfill_is_counted_from_its_arrival(field, today):
    today[0] = 30_000
    site = field().replay([event for day in range(5) for event in events_of(day)])
    expire(site.archive, Cutoffs(Cutoff(29_999 * DAY_MS), Cutoff(29_999 * DAY_MS), site.seq))
    assert days_in(site, "events", "ts") == days_in(site, "nodes", "window") == list(range(5))


def test_events_of_an_open_window_or_past_the_snapshot_are_never_taken(field, today):
    site = field().publish(*events_of(0)).publish(*events_of(1))
    expire(site.archive, Cutoffs(Cutoff(FOR_EVER), Cutoff(0), seq=1))
    assert days_in(site, "events", "ts") == [0, 1]
    expire(site.archive, Cutoffs(Cutoff(FOR_EVER), Cutoff(0), site.seq))
    assert days_in(site, "events", "ts") == [1]
    assert site.flush().rows("windows")[-1]["nodes"] == 6


def test_rebuild_replaces_only_windows_whose_events_are_all_kept(field, today):
    site = live(field(), today, range(7))
    before = site.text("nodes")
    site.publish(stay(at("09:00", 1), "late", "A", 600))
    assert site.rebuild().text("nodes") == before
    site.rebuild("contacts.min_duration=2h")
    assert [row["edges"] for row in site.rows("windows")] == [15] * 3 + [0] * 3


def test_a_new_calendar_begins_where_the_events_do(field, today):
    site = live(field(), today, range(7)).rebuild("window.length=12h")
    starts = [row["window"][8:13] for row in site.rows("windows")]
    assert starts[:5] == ["06T00", "07T00", "08T00", "09T00", "09T12"]


def test_past_retention_only_the_aggregates_grow(field, today):
    def sizes():
        files = [file for file in site.data.path.rglob("*") if file.is_file()]
        lasting = ("manifest", "windows", "building_hours", "utilisation")
        return sum(file.stat().st_size for file in files if file.stem not in lasting)

    site = live(field(), today, range(70))
    early = sizes()
    live(site, today, range(70, 130))
    assert sizes() <= early * 1.02


def test_the_last_events_before_a_feed_goes_quiet_expire_too(field, today):
    site = field().publish(stay("23:50", "a", "A", 60))
    site.journal.commit(Commit(clock=int(at("00:15", 2)) * 1000))
    expire(site.catch_up().archive, Cutoffs(Cutoff(FOR_EVER), Cutoff(0), site.seq))
    assert (site.rows("events"), len(site.rows("nodes"))) == ([], 1)
