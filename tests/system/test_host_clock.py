import json
import os
import time

from tests.support.field import join, lines, stay
from tests.support.processes import cli, exported, wait_until


def count(data, table):
    return len(exported(data, table).splitlines())


def status(data):
    return cli("status", "--data", data, status=None).stdout


def test_events_that_are_queued_for_a_host_whose_clock_is_behind_are_kept(
    tmp_path, service, mosquitto, wrong_clock
):
    data = tmp_path / "data"
    service().stop()
    mosquitto.publish(lines([stay(time.time() - 60, n, "A", 60)]) for n in range(500))
    wrong_clock.set(days=-1)
    running = service(env=wrong_clock.environment)
    wait_until(lambda: count(data, "events") == 500, "the events")
    assert "the host's clock is 24 h behind" in running.log
    assert {json.loads(row)["duration_s"] for row in exported(data, "events").splitlines()} == {60}
    wait_until(lambda: "UNWELL: the host's clock is 24 h behind" in status(data), "the status")
    wrong_clock.set(days=0)
    running.wait_for("agrees with the journal again")
    wait_until(lambda: "is well" in status(data), "it to be well")
    running.stop()


def test_a_clock_that_jumps_ahead_deletes_nothing_until_events_confirm_it(
    tmp_path, service, mosquitto, subscriber, wrong_clock
):
    data, now = tmp_path / "data", time.time()
    days = [[stay(now - back * 86400, name, "A", 1) for name in "ab"] for back in (9, 8, 7)]
    (tmp_path / "old").write_bytes(lines(days[0] + days[1]))
    cli("replay", tmp_path / "old", "--leave-open", "--data", data)
    (data / "provisional").mkdir(exist_ok=True)
    (long_past := data / "provisional" / "1.parquet").write_bytes(b"PAR1 of 1970 PAR1")
    os.utime(long_past, (0, 0))
    wrong_clock.set(days=365)
    running = service(env=wrong_clock.environment).wait_for("365 days ahead")
    wait_until(lambda: not long_past.exists(), "retention")
    assert (count(data, "events"), count(data, "nodes")) == (4, 2)

    # The dataflow's own timers must survive the way back.
    wrong_clock.set(days=0)
    running.wait_for("agrees with the journal again")
    mosquitto.publish([lines(days[2])])
    wait_until(lambda: subscriber.rows("windows"), "a window")
    running.stop()

    wrong_clock.set(days=365)
    running = service("retention.events=10s", env=wrong_clock.environment)
    while "is confirmed" not in running.log:
        mosquitto.publish([lines([join(time.time() + 365 * 86400 - 5, "c", "A")])])
        time.sleep(0.2)
    oldest = json.loads(exported(data, "windows").splitlines()[0])["window"]
    wait_until(lambda: oldest not in exported(data, "nodes"), "the results to expire")
    running.stop()
