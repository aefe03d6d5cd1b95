"""The compiled rules for RADIUS sessions and for a log's joins, beside their slow twins."""

import random
from collections import Counter

import numpy as np
import pytest

from mobstream.intake.feeds import rows
from mobstream.intake.feeds.radius import feed as radius
from mobstream.intake.feeds.radius import sessions
from mobstream.intake.feeds.syslog import joins
from tests.support import slow_joins, slow_sessions
from tests.support.dialects import as_dict

NAMES = ["", "a", "b", "c", "d"]
STATUSES = [sessions.START, sessions.INTERIM, sessions.INTERIM, sessions.STOP]


def slow_events(twin, report, rejects):
    named = {key: NAMES[report[key]] for key in ("address", "identifier", "device", "ap", "ssid")}
    nas, account = (named["address"], named["identifier"]), NAMES[report["account"]]
    details = (report["account_rank"], account), named["ssid"], report["idle_s"]
    its = report["ts"], nas, named["device"], NAMES[report["id"]], named["ap"]
    its += report["elapsed_s"], report["stated_s"], details
    if report["status"] == sessions.START:
        return twin.start(its, rejects)
    if report["status"] == sessions.INTERIM:
        return twin.interim(its, rejects, True)
    if report["status"] == sessions.STOP:
        return twin.stop(its, rejects, report["timed_out"])
    return twin.reboot(nas, report["ts"])


@pytest.mark.parametrize(("most", "reboots"), [(1000, [sessions.REBOOT]), (6, [])])
def test_sessions_are_their_twin(monkeypatch, most, reboots):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", most)
    monkeypatch.setattr(slow_sessions, "MAX_SESSIONS", most)
    quick, twin = sessions.AccountingSessions(300.0), slow_sessions.AccountingSessions(300.0)
    pick, ts, counts, rejects = random.Random(1).choice, 1e9, np.zeros(2, np.int64), Counter()
    for _ in range(3000):
        ts += pick([0, 0, 1, 30, 100, 600, 2000, -300])
        address, identifier = pick([(1, 1), (1, 1), (1, 0), (0, 2)])
        report = {
            "status": pick(STATUSES * 4 + reboots),
            "ts": ts, "id": pick([0, 1, 2]), "device": pick([1, 2]), "ap": pick([0, 1, 1, 1, 2]),
            "nas": address + 2 * identifier, "address": address, "identifier": identifier,
            "account": pick([1, 2]), "account_rank": pick([1, 2]), "ssid": pick([0, 0, 1, 2]),
            "elapsed_s": pick([0, 100, 5000]), "stated_s": pick([0, 0, 0, 120]),
            "idle_s": pick([0, 60]), "timed_out": pick([False, True]),
        }  # fmt: skip
        row = np.array([tuple(map(report.get, sessions.REPORT.names))], sessions.REPORT)
        quick.apply(row, len(NAMES), False, counts)
        found = radius._as_records(quick.take(), NAMES)
        assert list(map(as_dict, found)) == list(map(as_dict, slow_events(twin, report, rejects)))
    assert counts.tolist() == [rejects[reason] for reason in sessions.REASONS]


def test_joins_are_their_twin():
    quick, twin = joins.Joins(28_800.0, 0), slow_joins.Joins(28_800.0)
    pick, ts, rejects, expected_rejects = random.Random(2).choice, 1e9, Counter(), Counter()
    for _ in range(3000):
        ts += pick([0, 0, 0, 1, 3, 600, 40_000, -2])
        event, radio = pick(rows.EVENTS[:3]), pick(NAMES[:3])
        names = {"device": pick("ab"), "ap": pick("aab")}
        names |= {name: pick(NAMES[:3]) for name in ("account", "ssid", "rssi")}
        timed_out = event == "leave" and pick([False, True])
        numbers = [quick.names[name] for name in (*names.values(), radio, "")]
        quick.add(
            np.array([(ts, *numbers, rows.EVENTS.index(event), timed_out)], joins.LINE),
            str,
            rejects,
        )
        record, expected = (
            as_dict({"ts": ts, "event": event, "timed_out": timed_out or None} | names),
            [],
        )
        if reason := twin.add(record, radio or None, expected):
            expected_rejects[reason] += 1
        assert list(map(as_dict, quick.take())) == [{"event": "seen"} | one for one in expected]
    assert rejects == expected_rejects
