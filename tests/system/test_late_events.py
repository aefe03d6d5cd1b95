import json
import time
from contextlib import closing

from mobstream.datadir import DataDir
from mobstream.journal.records import Journal
from tests.support.field import WINDOW_TABLES, at, join, lines, stay
from tests.support.processes import cli, exported, request, wait_until

EXACT = ("privacy.min_count=1", "privacy.pseudonymise=false")


def day(number, names="abcdef", ap="A"):
    return [stay(at("09:00", number), name, ap, 600) for name in names]


def latest(subscriber):
    return {row["window"][8:10]: row for row in subscriber.rows("windows")}


def rows(data, table):
    found = map(json.loads, exported(data, table).splitlines())
    return [row | {"revision": None} for row in found]


def test_sessions_reported_at_their_end_revise_the_days_that_they_began_in(
    tmp_path, service, mosquitto, subscriber
):
    data, early = tmp_path / "data", day(0) + day(1) + day(2)
    overnight = [stay("18:00", f"night-{n}", "dorm", 14 * 3600) for n in range(10)]
    running = service(*EXACT)
    mosquitto.publish([lines(early)])
    wait_until(lambda: len(latest(subscriber)) == 2, "two windows")
    assert latest(subscriber)["06"]["edges"] == 15
    with DataDir(data).rewriting():  # The worker waits, as it would for a backup.
        mosquitto.publish([lines(overnight)])
        pending = "2 waiting to be revised, from 2025-01-06 00:00"
        wait_until(lambda: pending in cli("status", "--data", data).stdout, "the status")
        assert "2 windows are waiting to be revised" in request(f"{running.url}/windows").text
    wait_until(lambda: latest(subscriber)["07"]["revision"] == 2, "the revisions")
    assert [row["edges"] for row in latest(subscriber).values()] == [60, 60]
    nodes = [body for body in subscriber.bodies("nodes") if body["revision"] == 2]
    assert [len(body["rows"]) for body in nodes] == [16, 16]

    # A repeat changes nothing, and settings that have changed since are left to `rebuild`.
    running.stop()
    running = service(*EXACT, "contacts.min_duration=1h")
    mosquitto.publish([lines(overnight)])
    running.wait_for("late: kept").stop()
    assert len(subscriber.bodies("windows")) == 4
    assert 'late: kept, and its window is revised",20' in exported(data, "rejects", "csv")

    (tmp_path / "all").write_bytes(lines(early + overnight))
    options = [f"--set={setting}" for setting in EXACT]
    cli("replay", tmp_path / "all", "--leave-open", "--data", tmp_path / "calm", *options)
    for table in WINDOW_TABLES:
        assert rows(data, table) == rows(tmp_path / "calm", table), table


def test_a_window_that_cannot_close_keeps_its_events_while_retention_goes_on(
    tmp_path, service, mosquitto, subscriber
):
    data = tmp_path / "data"
    running = service(*EXACT, "retention.events=2s")
    in_the_way = data / "windows" / "20250108T000000Z_r1"
    in_the_way.symlink_to(tmp_path / "nowhere")
    mosquitto.publish([lines(day(0) + day(2) + day(3) + day(4))])
    running.wait_for("cannot close 2025-01-08")
    wait_until(lambda: rows(data, "events")[0]["ts"][:10] != "2025-01-06", "retention")
    wait_until(lambda: "cannot close" in cli("status", "--data", data, status=None).stdout, "it")
    in_the_way.unlink()
    wait_until(lambda: len(latest(subscriber)) == 3, "the windows")
    assert [row["events"] for row in latest(subscriber).values()] == [6, 6, 6]

    mosquitto.publish([lines(day(0, "z"))])
    running.wait_for("cannot be revised").stop()
    assert rows(data, "windows")[0]["events"] == 6


def test_a_backlog_with_a_stuck_clock_beside_a_live_feed_closes_each_day_whole(
    tmp_path, service, mosquitto, subscriber
):
    midnight = time.time() // 86400 * 86400
    running = service(*EXACT, "analyses=[]", "window.grace=1s")
    mosquitto.publish([lines([join(midnight - 3 * 86400, "first", "A")])])
    with closing(Journal(tmp_path / "data" / "journal.db")) as journal:
        wait_until(lambda: journal.clock_at(journal.last_seq()), "the clock")
    backlog = [
        lines([join(1577836800, "stuck", "A")])
        if n % 100 == 50
        else lines(join(midnight - 3 * 86400 + 86.4 * n + 1, k, f"ap{k}") for k in range(20))
        for n in range(3000)
    ]
    for first in range(0, len(backlog), 100):
        mosquitto.publish([*backlog[first : first + 100], lines([join(time.time(), "live", "B")])])

    def whole():
        windows = {row["window"]: row for row in subscriber.rows("windows")}
        events = [row["events"] for row in windows.values() if row["nodes"] > 2]
        return sorted(events) == [19800, 19800, 19801]

    wait_until(whole, "three whole days")
    running.stop()
