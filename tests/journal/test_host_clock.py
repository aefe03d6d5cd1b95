from contextlib import closing

import numpy as np
import pytest

from mobstream.journal.host_clock import ClockRecord, HostClock
from mobstream.journal.records import Journal
from mobstream.model.events import CONTACT, DAY_MS, MINUTE_MS

TODAY = 20_000 * DAY_MS
KEPT_MS = 14 * DAY_MS


class Host:
    """A machine whose clock is `error_ms` off the true time."""

    def __init__(self, journal):
        self.journal, self.true, self.error_ms = journal, TODAY, 0
        journal.now = self.reading
        self.start()

    def start(self, stopped_ms=0, error_ms=0, boot="first"):
        self.true, self.error_ms = self.true + stopped_ms, error_ms
        self.clock = HostClock(self.journal, lambda: self.true / 1000, boot)
        self.clock.save()
        return self

    def reading(self):
        return self.true + self.error_ms

    def run(self, seconds, event_age_ms=None, step_s=1):
        for _ in range(0, seconds, step_s):
            self.true += step_s * 1000
            if event_age_ms is not None:
                rows = np.array([(self.true - event_age_ms, 1, 2, 0)], CONTACT)
                self.clock.observe({"contact": rows}, self.clock.now())
            self.clock.save(if_due=True)
        return self

    @property
    def record(self):
        return ClockRecord.read(self.journal, self.reading())

    def deletes(self, stamp):
        return self.record.cutoff(KEPT_MS, self.reading()).passed(stamp)


@pytest.fixture
def host(tmp_path):
    with closing(Journal(tmp_path / "journal.db")) as journal:
        journal.db.query("PRAGMA synchronous=OFF")
        yield Host(journal)


def test_a_steady_clock_deletes_on_time(host):
    host.run(600).start(stopped_ms=10 * MINUTE_MS)
    assert host.record.doubt() is None
    assert (host.deletes(host.true - KEPT_MS - 1), host.deletes(host.true - KEPT_MS)) == (1, 0)


@pytest.mark.parametrize(("running", "lag_ms"), [(True, 500), (False, 600_500)])
def test_a_year_ahead_deletes_nothing_early_while_events_deny_it(host, running, lag_ms):
    host.error_ms = 365 * DAY_MS
    assert not host.deletes(TODAY)
    (host if running else host.start(error_ms=365 * DAY_MS)).run(2 * 86400, lag_ms, step_s=60)
    assert "365 days ahead" in host.record.doubt()
    assert (host.deletes(TODAY), host.deletes(TODAY - 13 * DAY_MS)) == (False, True)


def test_what_it_stamped_meanwhile_goes_on_time_once_it_is_right_again(host):
    stamp = host.start(error_ms=365 * DAY_MS).run(60, 500).reading()
    assert host.start().record.doubt() is None
    assert not host.run(13 * 86400, step_s=60).deletes(stamp)
    assert host.run(86400 + 60, step_s=60).deletes(stamp)


def test_a_long_stop_is_confirmed_when_the_backlog_reaches_the_present(host):
    host.start(stopped_ms=20 * DAY_MS).run(10, event_age_ms=10 * DAY_MS + 500)
    assert not host.deletes(TODAY)
    assert host.run(10, event_age_ms=500).record.doubt() is None
    assert host.deletes(TODAY)


def test_and_after_a_day_if_no_event_tells(host):
    host.start(stopped_ms=20 * DAY_MS).run(86000, event_age_ms=900 * DAY_MS + 500, step_s=50)
    assert not host.deletes(TODAY)
    assert host.run(500, step_s=50).deletes(TODAY)


def test_times_that_are_reckoned_from_the_arrival_confirm_nothing(host):
    host.start(error_ms=20 * DAY_MS).run(60, event_age_ms=3000 - 20 * DAY_MS)
    assert not host.deletes(TODAY)


def test_no_event_is_stamped_and_no_window_closed_by_a_clock_that_is_a_year_ahead(host):
    host.start(error_ms=365 * DAY_MS).run(10)
    assert host.clock.now() == host.clock.earliest() == host.true
    assert host.clock.now() + host.clock.margin_ms > host.reading()


@pytest.mark.parametrize(("error_ms", "boot"), [(-DAY_MS, "first"), (-2 * DAY_MS, "second")])
def test_a_clock_that_is_behind_by_less_than_the_stop_rejects_nothing(host, error_ms, boot):
    host.start(2 * DAY_MS, error_ms, boot).run(600, 500)
    assert host.clock.now() + host.clock.margin_ms > host.true
    host.error_ms = 0
    assert host.run(3600, 500, step_s=10).clock.margin_ms == 0


def test_behind_it_goes_by_the_journal_and_spares_what_it_stamps(host):
    stamp = host.start(DAY_MS, error_ms=-9000 * DAY_MS).run(600, 500).reading()
    assert "behind" in host.record.doubt()
    assert host.clock.earliest() == stamp
    assert host.clock.now() < host.true < host.clock.now() + host.clock.margin_ms
    host.start().run(10, 500)
    assert (host.record.doubt(), host.clock.margin_ms, host.deletes(stamp)) == (None, 0, False)
    assert host.run(14 * 86400, step_s=60).deletes(stamp)


def test_a_clock_that_was_ahead_from_the_first_can_be_corrected(host):
    host.journal.db.change("DELETE FROM host_clock")
    stamp = host.start(error_ms=365 * DAY_MS).run(60).reading()
    host.start().run(10, event_age_ms=500)
    assert (host.record.doubt(), host.clock.now()) == (None, host.true)
    assert not host.deletes(stamp)
    assert host.run(15 * 86400, step_s=60).deletes(stamp)


def test_a_cutoff_means_the_same_in_sql(host):
    host.start(error_ms=-20 * DAY_MS).run(120).start().run(15 * 86400, step_s=60)
    cutoff = host.start(error_ms=-30 * DAY_MS).run(120).record.cutoff(KEPT_MS, host.true)
    stamps = [*range(TODAY - 40 * DAY_MS, TODAY + 40 * DAY_MS, DAY_MS), host.reading()]
    sql = f"SELECT {cutoff.sql('?1')}"
    assert [host.journal.db.value(sql, (s,)) for s in stamps] == list(map(cutoff.passed, stamps))
