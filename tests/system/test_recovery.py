import json
import resource
import shutil
import signal
import time

import psutil
import pytest

from tests.support.field import join, lines
from tests.support.mishaps import endure
from tests.support.processes import MOBSTREAM, Subscriber, cli, exported, wait_until


def test_kills_during_start_ingest_close_and_publishing(trial):
    hits = trial.kill_repeatedly(8)
    assert min(hits.values()) >= 1, hits
    trial.start()
    trial.check()
    assert trial.repeated_positions == 0


def test_broker_restart_cut_connection_killed_worker_and_a_backlog_of_days(trial):
    service = trial.start().wait_for("listening on")
    trial.publish(0.1)
    trial.broker.stop()
    trial.broker.start()
    for times in range(2, 4):
        trial.publish(0.05)
        service.wait_for("listening on", times)
        trial.wire.cut()
    trial.publish(0.15)
    wait_until(lambda: trial.subscriber.rows("windows"), "a window")
    for worker in trial.workers():
        worker.kill()
    trial.publish(0.1)
    service.wait_for("closed 2025-01-07T00").stop()
    trial.publish()
    trial.start()
    trial.check()
    assert exported(trial.data, "rejects").count("late") == 0


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_when_nothing_can_be_written_it_says_why_and_then_resumes(trial):
    service = trial.start().wait_for("listening on")
    trial.publish(0.3)
    service.wait_for("closed")
    processes = [psutil.Process(service.process.pid), *trial.workers()]
    # A limit on file size fails every write as a full disk does, and needs no privilege.
    for process in processes:
        process.rlimit(resource.RLIMIT_FSIZE, (8000, resource.RLIM_INFINITY))
    trial.publish(0.3)
    service.wait_for("cannot write to the data directory")
    time.sleep(5)  # Long enough for a snapshot to fail too.
    for process in (*processes, *trial.workers()):
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    trial.check()


def test_a_backup_of_a_running_service_restores_with_its_key(trial, tmp_path):
    trial.start().wait_for("listening on")
    trial.publish(0.5)
    trial.service.wait_for("closed")
    cli("backup", tmp_path / "backup", "--data", trial.data)
    trial.service.stop()
    trial.data.rename(tmp_path / "lost")
    shutil.copytree(tmp_path / "backup", trial.data)
    trial.start()
    trial.check()


def test_snapshots_from_after_a_backup_are_ignored(tmp_path):
    def replay(hour, data, **more):
        (tmp_path / "events").write_bytes(lines([join(f"{hour}:00", "a", "A")]))
        return cli("replay", tmp_path / "events", "--data", tmp_path / data, **more)

    replay(9, "data")
    cli("backup", tmp_path / "backup", "--data", tmp_path / "data")
    assert "pseudonym key" in replay(10, "backup", status=1).stderr
    shutil.copy(tmp_path / "data" / "pseudonym.key", tmp_path / "backup")
    replay(10, "data")
    replay(12, "data")
    shutil.copytree(tmp_path / "data" / "recovery", tmp_path / "backup" / "recovery")
    assert "ahead of its journal" in replay(11, "backup").stderr
    assert json.loads(exported(tmp_path / "backup", "windows"))["events"] == 2


def test_messages_that_the_broker_dropped_are_reported(tmp_path, start_mosquitto, start, cleanup):
    broker = start_mosquitto("allow_anonymous true\nmax_queued_messages 30\nsys_interval 1")
    command = [*MOBSTREAM, "run", "--broker", broker.url, "--data", tmp_path / "data"]
    first = start(*command).wait_for("listening on")
    time.sleep(2.5)  # For the broker to say what its counter stands at.
    first.stop()
    broker.publish(lines([join("09:00", number, "A")]) for number in range(100))
    subscriber = Subscriber(broker.port, "mobstream/campus/out/site/#")
    cleanup.callback(subscriber.close)
    start(*command).wait_for("the broker dropped")
    [alert] = wait_until(lambda: subscriber.rows("alerts"), "the alert")
    assert (alert["kind"], "dropped 70 messages" in alert["reason"]) == ("broker_drops", True)
    assert json.loads(exported(tmp_path / "data", "alerts")) == alert


def test_a_burst_slows_the_intake_and_loses_nothing(service, mosquitto, subscriber):
    running = service()
    running.process.send_signal(signal.SIGSTOP)
    mosquitto.publish(
        lines([join(1736154000 + n % 900, n % 4000, f"ap{n}")]) for n in range(20_000)
    )
    mosquitto.publish([lines([join("60:00", "last", "A")])])
    running.process.send_signal(signal.SIGCONT)
    assert wait_until(lambda: subscriber.rows("windows"), "the window")[0]["events"] == 20_000


def test_an_oversized_message_is_refused_without_being_held(service, mosquitto, subscriber):
    running = service()
    mosquitto.publish([lines([join("09:00", "a", "A"), join("33:00", "a", "B")]), b"?"])
    running.wait_for("rejected: message is neither")
    wait_until(lambda: subscriber.rows("windows") and subscriber.rows("occupancy"), "all to load")
    process, peak = psutil.Process(running.process.pid), 0
    before = process.memory_info().rss
    subscriber.close()
    mosquitto.publish([bytes(200 << 20), lines([join("60:00", "a", "A")])])
    while "rejected: message is larger" not in running.log:
        peak = max(peak, process.memory_info().rss)
    running.wait_for("closed 2025-01-07")
    assert peak - before < 150 << 20


def test_lag_late_sessions_clock_jumps_and_damage_beside_the_kills(
    tmp_path, mosquitto, subscriber, cleanup, wrong_clock
):
    (folder := tmp_path / "trial").mkdir()
    assert endure(folder, mosquitto, subscriber, cleanup, seed=1, kills=4)
