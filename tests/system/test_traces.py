"""Public traces through the real commands, against brute force."""

import io
from collections import defaultdict

import pandas as pd
import pytest

from tests.support.field import WINDOW_TABLES, lines
from tests.support.oracles import contact_seconds
from tests.support.processes import Subscriber, cli, exported, wait_until
from tests.support.traces import high_school, studentlife


@pytest.fixture
def both_ways(tmp_path, service, mosquitto, cleanup):
    """Replays events, publishes them too, and returns the tables once they are found equal."""
    windows = Subscriber(mosquitto.port, "mobstream/+/out/site/windows")
    cleanup.callback(windows.close)

    def run(events, zone):
        (tmp_path / "events").write_bytes(lines(reversed(events)))
        settings = [f"timezone={zone}", f"privacy.key_file={tmp_path / 'key'}"]
        options = [f"--set={setting}" for setting in settings]
        cli("replay", tmp_path / "events", "--data", tmp_path / "replayed", *options)
        replayed = {t: exported(tmp_path / "replayed", t, "csv") for t in WINDOW_TABLES}
        running = service(*settings)
        later = events[-1] | {"ts": events[-1]["ts"] + 5 * 86400}
        mosquitto.publish(lines(events[n : n + 333]) for n in range(0, len(events), 333))
        mosquitto.publish([lines([later])])
        count = len(replayed["windows"].splitlines()) - 1
        wait_until(lambda: len(windows.rows("windows")) == count, "every window")
        for table, text in replayed.items():
            same = exported(tmp_path / "data", table, "csv") == text
            assert same, table
        running.stop()
        named = ["--data", tmp_path / "named", "--set=privacy.pseudonymise=false", options[0]]
        named.append("--set=analyses=[]")
        cli("replay", tmp_path / "events", *named)
        tables = (exported(tmp_path / "named", table, "csv") for table in ("windows", "edges"))
        return [pd.read_csv(io.StringIO(text), dtype={"a": str, "b": str}) for text in tables]

    return run


def epoch(iso):
    return int(pd.Timestamp(iso).timestamp())


def test_high_school_contacts(shared_data, both_ways):
    events = high_school(shared_data)
    windows, edges = both_ways(events, "Europe/Paris")
    in_contact = defaultdict(set)
    for start, end in zip(map(epoch, windows.window), map(epoch, windows.end), strict=True):
        for event in events:
            for second in range(max(event["ts"], start), min(event["ts"] + 20, end)):
                in_contact[start, *sorted((event["device"], event["peer"]))].add(second)
    found = {(epoch(row.window), row.a, row.b): row.seconds for row in edges.itertuples()}
    assert found == {key: len(seconds) for key, seconds in in_contact.items()}
    assert (len(windows), windows.events.sum()) == (5, len(events))


def test_studentlife_gps(shared_data, both_ways):
    events = studentlife(shared_data)
    windows, edges = both_ways(events, "America/New_York")
    assert len(windows) >= 66
    true, found = {}, {}
    # Painting every second of every pair is slow, so a sample of the days stands for them all.
    for window in windows[3::11].itertuples():
        seconds = contact_seconds(events, epoch(window.window), epoch(window.end), min_s=1)
        true |= {(window.window, *pair): count for pair, count in seconds.items()}
        rows = edges[edges.window == window.window]
        found |= {(row.window, row.a, row.b): row.seconds for row in rows.itertuples()}
    long = [key for key, seconds in true.items() if seconds >= 600]
    assert len(long) > 500
    assert sum(key in found for key in long) / len(long) >= 0.98
    assert sum(key in true for key in found) / len(found) >= 0.98
    assert max(abs(found.get(key, 0) / true[key] - 1) for key in long) <= 0.05
