import json
import signal
import sys
import time

import pytest

from mobstream.simulate.demo import embedded_broker
from tests.conftest import ROOT
from tests.support.field import at, fix, join, lines, scan, stay
from tests.support.processes import MOBSTREAM, cli, wait_until

NAMED = "privacy.pseudonymise=false"
MONDAY = [stay("09:00", name, "A", 600) for name in "abc"]
TUESDAY = [stay(at("09:00", 1), name, "A", 600) for name in "abc"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_results_are_published_with_the_windows_message_last(
    tmp_path, service, mosquitto, subscriber, protocol
):
    running = service(f"mqtt.protocol={protocol}")
    crowd = [stay("09:00", f"d{number}", f"ap{number // 5}", 600) for number in range(2500)]
    mosquitto.publish([lines(crowd) + b"oops\n", lines(TUESDAY)])
    [window] = wait_until(lambda: subscriber.rows("windows"), "the window")
    out = [
        message for message in subscriber.received if message.topic.endswith(("nodes", "windows"))
    ]
    topics = [message.topic.removeprefix("mobstream/campus/out/") for message in out]
    assert topics == ["device/nodes"] * 5 + ["site/windows"]
    assert {(message.qos, json.loads(message.payload)["schema"]) for message in out} == {(1, 1)}
    assert (window["window"], window["edges"]) == ("2025-01-06T00:00:00+00:00", 5000)
    exported = cli("export", "nodes", "--format", "jsonl", "--data", tmp_path / "data").stdout
    assert subscriber.rows("nodes") == list(map(json.loads, exported.splitlines()))
    assert "rejected: not valid JSON" in running.log
    running.stop(signal.SIGINT if protocol == "5" else signal.SIGTERM)
    wait_until(lambda: subscriber.statuses() == ["online", "offline"], "the status")


def test_a_survey_takes_effect_at_once_and_survives_a_restart(
    tmp_path, service, mosquitto, subscriber
):
    running = service(NAMED)
    (tmp_path / "survey.csv").write_text(
        "x,y,floor,building,A,B\n0,0,2,Heron,-40,-80\n9,0,2,Heron,-80,-40\n"
    )
    cli("survey", tmp_path / "survey.csv", "--data", tmp_path / "data")
    mosquitto.publish([lines([scan("09:00", "a", {"A": -40, "B": -80})])] * 2)
    mosquitto.publish([lines([fix("09:01", "b", lat=52.1, lon=9.2, accuracy_m=14)])])
    wait_until(lambda: len(subscriber.rows("positions")) >= 2, "positions")
    running.stop()
    service(NAMED)
    mosquitto.publish([lines([scan("09:02", "a", {"A": -80, "B": -40})])])
    wait_until(lambda: len(subscriber.rows("positions")) >= 3, "a position after the restart")
    columns = ("device", "source", "x", "lat", "floor", "building")
    assert [tuple(map(row.get, columns)) for row in subscriber.rows("positions")] == [
        ("a", "scan", 0, None, "2", "Heron"),
        ("b", "gps", None, 52.1, None, None),
        ("a", "scan", 9, None, "2", "Heron"),
    ]


def test_events_sent_while_it_was_killed_are_not_lost(service, mosquitto, subscriber):
    running = service(NAMED)
    mosquitto.publish([lines(MONDAY[:1])])
    running.kill()
    wait_until(lambda: subscriber.statuses()[-1:] == ["offline"], "the last will")
    mosquitto.publish(lines([event]) for event in MONDAY[1:] + TUESDAY)
    service(NAMED, "privacy.min_count=1")
    [window] = wait_until(lambda: subscriber.rows("windows"), "the window")
    assert (window["events"], window["edges"]) == (3, 3)


def test_it_reconnects_after_a_broker_restart(service, mosquitto, subscriber):
    running = service("privacy.min_count=1")
    mosquitto.publish([lines(MONDAY)])
    mosquitto.stop()
    running.wait_for("lost the connection")
    mosquitto.start()
    mosquitto.publish([lines(TUESDAY)])
    assert wait_until(lambda: subscriber.rows("windows"), "the window")[0]["edges"] == 3


def test_silence_closes_a_window(service, mosquitto, subscriber):
    service("window.grace=1s", "privacy.min_count=1")
    mosquitto.publish([lines([join("23:59:59", name, "A") for name in "ab"])])
    assert wait_until(lambda: subscriber.rows("windows"), "the window")[0]["nodes"] == 2


def test_a_stale_retained_message_is_counted(tmp_path, service, subscriber):
    old = fix(time.time() - 3 * 86400, "a", lat=52.1, lon=9.2)
    subscriber.client.publish(
        "mobstream/campus/in/a", lines([old]), 1, retain=True
    ).wait_for_publish()
    service().wait_for("rejected: retained message is stale").stop()
    assert subscriber.rows("positions") == []


def test_a_second_service_on_the_same_data_is_refused(tmp_path, service, mosquitto):
    service()
    said = cli("run", "--broker", mosquitto.url, "--data", tmp_path / "data", status=1).stderr
    assert "another mobstream is running" in said


def test_replay_publishes_only_when_asked(tmp_path, mosquitto, subscriber):
    (tmp_path / "events").write_bytes(lines(MONDAY + TUESDAY))
    replay = ["replay", tmp_path / "events", "--data", tmp_path / "data"]
    cli(*replay, "--set", f"mqtt.broker={mosquitto.url}")
    assert subscriber.received == []
    cli(*replay, "--publish", "--broker", mosquitto.url)
    wait_until(lambda: len(subscriber.rows("windows")) == 2, "both windows")
    assert len(subscriber.rows("nodes")) == 6


def test_it_falls_back_to_a_broker_that_speaks_only_3_1_1(tmp_path, start):
    with embedded_broker() as broker:
        running = start(*MOBSTREAM, "run", "--broker", broker, "--data", tmp_path / "data")
        running.wait_for("listening on")
        cli("simulate", "--devices", 10, "--days", 2, "--broker", broker)
        running.wait_for("closed 2025-01-06").stop()


def test_a_step_of_ones_own_runs_under_bytewax(tmp_path, mosquitto, start):
    data = tmp_path / "data"
    flow = f"flows.most_mobile:flow('--broker={mosquitto.url}', '--data={data}')"
    running = start(sys.executable, "-m", "bytewax.run", flow, cwd=ROOT).wait_for("listening on")
    cli("simulate", "--devices", 30, "--days", 3, "--broker", mosquitto.url)
    running.wait_for("2025-01-07 most mobile: p").stop()


def test_reports_from_several_aps_are_published_as_one_position(
    tmp_path, service, mosquitto, subscriber
):
    (tmp_path / "survey.csv").write_text("x,y,A,B,C\n0,0,-40,-80,-60\n30,0,-40,-50,-90\n")
    cli("survey", tmp_path / "survey.csv", "--data", tmp_path / "data")
    running = service("positioning.gather=3s")
    for step, (ap, dbm) in enumerate({"A": -40, "B": -50, "C": -90}.items()):
        mosquitto.publish([lines([scan(at("09:00") + step, "d", {ap: dbm})])])
    wait_until(lambda: subscriber.rows("positions"), "the position")
    running.stop()
    assert [(row["ts"][11:19], row["x"]) for row in subscriber.rows("positions")] == [
        ("09:00:00", 30)
    ]


def test_provisional_scores_are_published_each_hour(service, mosquitto, subscriber):
    service(NAMED)
    for count, hour in enumerate(("10", "11"), 1):
        mosquitto.publish([lines([*MONDAY, *TUESDAY, join(at(f"{hour}:20", 1), "a", "B")])])
        wait_until(lambda: len(subscriber.bodies("nodes_provisional")) == count, "the scores")  # noqa: B023
    rows = subscriber.rows("nodes_provisional")
    assert [row["ts"][11:16] for row in rows] == ["10:00"] * 3 + ["11:00"] * 3
    assert {row["degree"] for row in rows} == {2}
