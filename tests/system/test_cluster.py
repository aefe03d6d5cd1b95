import signal
import sys

import pytest

from tests.conftest import ROOT
from tests.support.field import at, lines, stay
from tests.support.processes import MOBSTREAM, cli, free_port, wait_until


def addresses(count):
    return "--set=cluster.addresses=" + ",".join(f"127.0.0.1:{free_port()}" for _ in range(count))


def stop_all(group):
    for member in group:
        member.process.send_signal(signal.SIGTERM)
    assert [member.process.wait(60) for member in group] == [0] * len(group), [m.log for m in group]


def test_a_public_address_is_refused_before_anything_starts(tmp_path, start):
    """The first process connects to nobody, so even a faulty check would stay on loopback."""
    data, listed = tmp_path / "data", [f"127.0.0.1:{free_port()}", "203.0.113.7:2101"]
    broker = f"--broker=mqtt://127.0.0.1:{free_port()}"
    ours = [
        *MOBSTREAM,
        "run",
        broker,
        "--data",
        data,
        f"--set=cluster.addresses={','.join(listed)}",
    ]
    flow = f"flows.service:flow('{broker}', '--data={data}')"
    for command in (
        ours,
        [sys.executable, "-m", "bytewax.run", flow, "-i0", "-a", ";".join(listed)],
    ):
        refused = start(*command, cwd=ROOT)
        assert refused.process.wait(60) == 1
        assert "203.0.113.7 in cluster.addresses is not a private address" in refused.log
    assert not data.exists()


def test_a_cluster_gives_the_tables_of_one_process_through_a_kill_and_rescaling(trial):
    def cluster(count):
        where = addresses(count)
        # Only the owner has the site's files; the others are given empty folders.
        others = [
            trial.start(
                where, f"--set=cluster.process={number}", "--data", trial.folder / f"p{number}"
            )
            for number in range(1, count)
        ]
        return [trial.start(where).wait_for("listening on"), *others]

    owner, other = cluster(2)
    trial.publish(0.3)
    owner.wait_for("closed")
    trial.publish(0.1)
    other.kill()
    assert owner.process.wait(60) == 1
    assert "the cluster has lost a process" in owner.log
    group = cluster(3)
    trial.publish(0.2)
    group[0].wait_for("closed 2025-01-07T06")
    stop_all(group)
    trial.publish(0.1)
    trial.start().wait_for("closed 2025-01-07T18").stop()
    group = cluster(2)
    trial.check(stop=lambda: stop_all(group))
    assert not list((trial.folder / "p1").rglob("*.*db*"))


@pytest.mark.parametrize("processes", [1, 2])
def test_each_site_has_its_own_settings_files_and_topics(
    tmp_path, mosquitto, subscriber, start, processes
):
    config = tmp_path / "sites.toml"
    config.write_text(
        f'mqtt.broker = "{mosquitto.url}"\n[sites.south]\n'
        f'[sites.north]\ntimezone = "Europe/Oslo"\ncluster.owner = {processes - 1}\n'
    )
    run = [*MOBSTREAM, "run", "--config", config, addresses(processes)]
    group = [
        start(*run, f"--set=cluster.process={n}", "--data", tmp_path / f"p{n}")
        for n in range(processes)
    ]
    wait_until(lambda: subscriber.statuses() == ["online"] * 2, "both sites")
    for site, devices in (("north", 5), ("south", 7)):
        events = [stay(at("09:00", day), n, "A", 600) for day in range(2) for n in range(devices)]
        mosquitto.publish([lines(events)], f"mobstream/{site}/in/x")
    wait_until(lambda: len(subscriber.rows("windows")) == 2, "both windows")
    stop_all(group)
    found = {
        b["site"]: (b["rows"][0]["window"][-6:], b["rows"][0]["nodes"])
        for b in subscriber.bodies("windows")
    }
    assert found == {"north": ("+01:00", 5), "south": ("+00:00", 7)}
    export = ["export", "nodes", "--config", config, "--data", tmp_path / f"p{processes - 1}"]
    assert "choose one of north, south" in cli(*export, status=1).stderr
    assert len(cli(*export, "--set=site=north").stdout.splitlines()) == 1 + 5


def test_a_steps_own_error_is_not_taken_for_a_lost_process(tmp_path, mosquitto, start):
    faulty = (
        "from mobstream.pipeline.watermark import Watermark\n"
        "from mobstream.cli.main import main\n"
        "Watermark.apply = lambda *_: {}['the real cause']\n"
        "main()"
    )
    run = [sys.executable, "-c", faulty, "run", "--broker", mosquitto.url, addresses(2)]
    group = [
        start(*run, f"--set=cluster.process={n}", "--data", tmp_path / f"p{n}") for n in range(2)
    ]
    assert [member.process.wait(60) for member in group] == [1, 1]
    ends = sorted(member.log.splitlines()[-1] for member in group)
    assert ends[0] == "KeyError: 'the real cause'"
    assert "the cluster has lost a process" in ends[1]
