"""Outlets that refuse things, and brokers that set limits."""

import json
import signal
import socket
import threading
from contextlib import closing, suppress

import pytest

from mobstream.alerts.store import AlertStore
from mobstream.broker import Broker, Publisher, Refused
from mobstream.datadir import DataDir
from mobstream.intake.listeners.receiver import Packets
from mobstream.model.alert import SITE, WARNING, Alert
from mobstream.results.archive import Archive
from tests.support.field import at, fix, lines, stay
from tests.support.processes import MOBSTREAM, Subscriber, cli, request, wait_until
from tests.system.test_alerts import hook  # noqa: F401

CROWD = [stay("09:00", f"d{number}", f"ap{number // 5}", 600) for number in range(600)]
NEXT_DAY = [stay(at("09:00", 1), "a", "A", 600)]


def failing(running):
    return request(f"{running.url}/healthz").json["failing"]


def test_refused_alerts_hold_up_no_other_and_show_until_one_gets_through(
    tmp_path,
    service,
    hook,  # noqa: F811
    cleanup,
):
    def queue(subjects):
        alerts = [Alert(1000, "surge", name, WARNING, name, SITE, end=1000) for name in subjects]
        archive.of(AlertStore).add(alerts, ["webhook", "alertmanager"])

    def taken():
        bodies = [body for _, body in hook.taken]
        return (
            {body["rows"][0]["subject"] for body in bodies if isinstance(body, dict)},
            {a["labels"]["subject"] for body in bodies if isinstance(body, list) for a in body},
        )

    hook.refuses = b"unfit"
    running = service(f"delivery.webhook={hook.url}", f"delivery.alertmanager={hook.url}")
    archive = cleanup.enter_context(closing(Archive(DataDir(tmp_path / "data"))))
    queue(f"unfit{number}" for number in range(520))
    refuses = [
        f"delivery.{name} refuses an alert (HTTP 400)" for name in ("webhook", "alertmanager")
    ]
    wait_until(lambda: all(r in request(f"{running.url}/healthz").text for r in refuses), "both")
    metrics = request(f"{running.url}/metrics").text
    assert 'delivery_failing{outlet="webhook",site="campus"} 1.0' in metrics
    assert 'alerts_waiting{outlet="webhook",site="campus"} 520.0' in metrics
    wait_until(lambda: "refuses" in (tmp_path / "data" / "status.json").read_text(), "the status")
    assert "UNWELL: delivery." in cli("status", "--data", tmp_path / "data", status=1).stdout
    queue(["good", "unfit too", "fine"])
    wait_until(lambda: taken() == ({"good", "fine"},) * 2, "the good ones")
    wait_until(lambda: not failing(running), "good health")
    hook.refuses = None
    wait_until(lambda: list(map(len, taken())) == [523, 523], "those that were refused")
    running.stop()


def test_what_the_acl_refuses_waits_while_the_rest_is_published(
    tmp_path, start_mosquitto, start, cleanup
):
    acl = tmp_path / "acl"
    acl.write_text("topic mobstream/+/in/#\ntopic mobstream/+/out/site/#\ntopic read #\n")
    broker = start_mosquitto(f"allow_anonymous true\nacl_file {acl}")
    subscriber = cleanup.enter_context(closing(Subscriber(broker.port)))
    running = start(*MOBSTREAM, "run", "--broker", broker.url, "--data", tmp_path / "data")
    running.wait_for("listening on")
    third_day = [stay(at("09:00", 2), "a", "A", 600)]
    broker.publish(map(lines, ([*CROWD[:10], fix("09:10", "a", x=0, y=0)], NEXT_DAY, third_day)))
    wait_until(lambda: len(subscriber.rows("windows")) == 2, "both windows")
    wait_until(lambda: failing(running) == ["delivery"], "the check to fail")
    assert subscriber.rows("nodes") == []
    acl.write_text("topic #\n")
    broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(subscriber.rows("nodes")) >= 11, "the scores")
    wait_until(lambda: subscriber.rows("positions"), "the position")
    wait_until(lambda: not failing(running), "good health")
    assert len(subscriber.bodies("windows")) == 2
    running.stop()


@pytest.mark.parametrize(
    ("limit", "protocol"),
    [("max_packet_size", "5"), ("max_packet_size", "3.1.1"), ("message_size_limit", "5")],
)
def test_results_are_cut_to_the_size_that_the_broker_takes(
    tmp_path, start_mosquitto, cleanup, limit, protocol
):
    broker = start_mosquitto(f"allow_anonymous true\n{limit} 20000\nmax_inflight_messages 2")
    subscriber = cleanup.enter_context(closing(Subscriber(broker.port)))
    (tmp_path / "events").write_bytes(lines(CROWD))
    options = ["--publish", "--broker", broker.url, f"--set=mqtt.protocol={protocol}"]
    cli("replay", tmp_path / "events", "--data", tmp_path / "data", *options)
    wait_until(lambda: subscriber.rows("windows"), "the window")
    assert len({row["device"] for row in subscriber.rows("nodes")}) == 600
    parts = subscriber.bodies("nodes")[-1]["parts"]
    last = subscriber.bodies("nodes")[-parts:]
    assert [body["part"] for body in last] == list(range(1, parts + 1))
    assert sum(len(body["rows"]) for body in last) == 600


def test_a_publisher_names_what_is_too_large_and_sends_the_rest(start_mosquitto, cleanup):
    broker = start_mosquitto("allow_anonymous true\nmax_packet_size 500")
    subscriber = cleanup.enter_context(closing(Subscriber(broker.port, "t")))
    with pytest.raises(Refused, match="packets of up to 500 bytes") as refusal:
        broker.publish([b"first", bytes(600), b"last"], "t")
    assert refusal.value.messages == [("t", bytes(600))]
    wait_until(lambda: [m.payload for m in subscriber.received] == [b"first", b"last"], "the rest")


def strict_broker(server, maxima, taken, excesses):
    """States a Receive Maximum and ends a connection that exceeds it, as MQTT 5 (3.3.4) allows.

    Mosquitto answers too promptly ever to do so. This one also cuts each connection but the last
    once its quota is full, with no answer.
    """
    for number, most in enumerate(maxima, 1):
        with suppress(OSError), server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(bytes([0x20, 6, 0, 0, 3, 0x21, 0, most]))
            packets = Packets(v5=True)
            while data := connection.recv(1 << 16):
                packets.feed(data)
                if len(packets.messages) > most:
                    excesses.append(len(packets.messages))
                    connection.sendall(bytes([0xE0, 1, 0x93]))
                    break
                if len(packets.messages) == most and number < len(maxima):
                    break
                if number == len(maxima):
                    taken += [int(message.payload) for message in packets.messages]
                    connection.sendall(b"".join(b"\x40\2" + m.packet_id for m in packets.messages))
                    packets.messages.clear()


def test_the_receive_maximum_of_each_connection_is_kept_also_in_resending(cleanup):
    server, taken, excesses = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))), [], []
    arguments = (server, [10, 3], taken, excesses)
    threading.Thread(target=strict_broker, args=arguments, daemon=True).start()
    with closing(Publisher(Broker(*server.getsockname()), "test")) as publisher:
        publisher.connect(retry=False)
        publisher.send((("t", json.dumps(n).encode()) for n in range(200)), lambda: bool(excesses))
    assert (excesses, taken) == ([], list(range(200)))
