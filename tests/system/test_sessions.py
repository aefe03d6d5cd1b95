"""Copies of a data directory at one broker, and events that never arrive."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest

from mobstream.datadir import DataDir
from mobstream.journal.records import Journal
from tests.support.field import join, lines
from tests.support.processes import MOBSTREAM, cli, exported, request, wait_until


@pytest.fixture
def run(mosquitto, start):
    def run(data, *settings):
        options = [f"--set={setting}" for setting in ("analyses=[]", *settings)]
        return start(*MOBSTREAM, "run", "--broker", mosquitto.url, "--data", data, *options)

    return run


def events(first, stop):
    return (lines([join("09:00", f"d{number}", "A")]) for number in range(first, stop))


def devices(data):
    return len({json.loads(row)["device"] for row in exported(data, "events").splitlines()})


def alerts(data):
    rows = map(json.loads, exported(data, "alerts").splitlines())
    return sorted((row["kind"], row["subject"], row["end"] is not None) for row in rows)


def restore(data, target):
    cli("backup", target, "--data", data)
    shutil.copy(data / "pseudonym.key", target)


def test_a_copy_beside_a_running_service_takes_nothing_from_it(
    tmp_path, run, mosquitto, subscriber
):
    data, near, far = (tmp_path / name for name in ("data", "near", "far"))
    live = run(data).wait_for("listening on")
    restore(data, near)
    subprocess.run(["cp", "-a", data, far], check=True)
    # As on another machine, where the original's path leads nowhere.
    DataDir(far).claim_session(
        DataDir(far).session_home | {"path": str(tmp_path / "no")}, new=False
    )
    beside = run(near).wait_for("a session of its own").wait_for("listening on")
    assert "lost the connection" not in live.log
    elsewhere, sent = run(far), 0
    while "listening on" not in elsewhere.log:
        assert elsewhere.process.poll() is None, elsewhere.log
        mosquitto.publish(events(sent, sent := sent + 2))
        wait_until(lambda: devices(data) == sent, "every event")
    mosquitto.publish(events(sent, sent + 200))
    wait_until(lambda: devices(data) == devices(near) == sent + 200, "every event")
    assert len({DataDir(path).client_id for path in (data, near, far)}) == 3
    assert "a session of its own" not in live.log
    said = len(subscriber.statuses())
    beside.stop()
    wait_until(lambda: "offline online" in " ".join(subscriber.statuses()[said:]), "the status")
    assert alerts(data) == alerts(far) == []


def test_a_restart_and_then_a_backup_in_place_of_the_dead_get_what_was_queued(
    tmp_path, run, mosquitto
):
    data = tmp_path / "data"
    first = run(data).wait_for("listening on")
    restore(data, tmp_path / "backup")
    first.kill()
    mosquitto.publish(events(0, 20))
    second = run(data).wait_for("listening on")
    wait_until(lambda: devices(data) == 20, "the queue")
    second.stop()
    assert "checking that no other" not in second.log
    mosquitto.publish(events(20, 220))
    run(tmp_path / "backup").wait_for("listening on")
    wait_until(lambda: devices(tmp_path / "backup") == 200, "the queue")
    assert alerts(tmp_path / "backup") == []


def test_of_two_that_each_hold_the_session_as_theirs_one_gives_way(tmp_path, run, mosquitto):
    data, twin = tmp_path / "data", tmp_path / "twin"
    run(twin).wait_for("listening on").stop()
    first = run(data).wait_for("listening on")
    stamp = json.loads(DataDir(twin).stamp_file.read_text())
    DataDir(twin).stamp_file.write_text(
        json.dumps(stamp | {"session": DataDir(data).client_id[2:]})
    )
    second = run(twin)
    wait_until(lambda: "a session of its own" in first.log + second.log, "one to give way")
    assert DataDir(data).client_id != DataDir(twin).client_id
    found = wait_until(lambda: alerts(data) + alerts(twin), "the alert")
    assert [kind for kind, *_ in found] == ["session_lost"]


def test_a_lost_session_an_unheard_feed_and_rejects_are_told_until_they_are_over(
    tmp_path, run, mosquitto
):
    def failing():
        return "rejects" in request(f"{running.url}/healthz").json["failing"]

    def skipped_and_rejected():
        with closing(Journal(DataDir(data).journal_file)) as journal:
            return sum(count for *_, count in journal.remarks()), journal.rejects()

    data = tmp_path / "data"
    settings = ("feeds.wifi.decoder=events", "feeds.wifi.topic=wifi", "http.stuck_after=1s")
    running = run(data, *settings, "feeds.hostapd.topic=logs").wait_for("listening on")
    mosquitto.stop()
    (mosquitto.folder / "mosquitto.db").unlink()
    mosquitto.start()
    running.wait_for("the broker has lost this service's session").wait_for("listening on", 2)
    mosquitto.publish([b"Jan  6 09:00:00 ap1 dnsmasq: query\n" * 500], "logs")
    running.wait_for("the feed wifi has given no event")
    assert (*skipped_and_rejected(), failing()) == (500, [], False)
    mosquitto.publish([lines([join("09:00", "", "A")] * 50)], "wifi")
    wait_until(failing, "the check to fail")
    assert "50 of the last 50 from wifi" in request(f"{running.url}/healthz").text
    mosquitto.publish(events(0, 60), "wifi")
    wait_until(lambda: not failing(), "the check to pass")
    expected = [
        ("feed_unheard", "hostapd", False),
        ("feed_unheard", "wifi", True),
        ("session_lost", "broker", True),
    ]
    wait_until(lambda: alerts(data) == expected, "the ends")
    running.stop()
