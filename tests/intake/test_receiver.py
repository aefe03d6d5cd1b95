import inspect
import random
import socket

import paho.mqtt.client as mqtt
import pytest

from mobstream.intake.listeners import receiver
from mobstream.intake.listeners.receiver import Message, Packets, Receiver

PINGRESP, SUBACK = b"\xd0\x00", b"\x90\x03\x00\x01\x01"


def varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def packet(message, v5, properties):
    body = len(message.topic).to_bytes(2) + message.topic + message.packet_id
    body += (varint(len(properties)) + properties) * v5 + message.payload
    return bytes([0x30 | len(message.packet_id) | message.retained]) + varint(len(body)) + body


@pytest.mark.parametrize("v5", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_messages_come_out_whole_wherever_the_stream_is_cut(monkeypatch, v5, seed):
    monkeypatch.setattr(receiver, "MAX_MESSAGE_BYTES", 20_000)
    monkeypatch.setattr(receiver, "_MAX_HEADER_BYTES", 500)
    chance, stream, expected, others = random.Random(seed), b"", [], b""
    for _ in range(60):
        payload = chance.randbytes(chance.choice([0, 1, 127, 128, 17_000, 60_000]))
        message = Message(
            b"in/x", payload, chance.random() < 0.5, chance.choice([b"", chance.randbytes(2)])
        )
        other = chance.choice([b"", PINGRESP, SUBACK])
        stream += packet(message, v5, bytes(chance.choice([0, 200]))) + other
        expected.append(message._replace(payload=None) if len(payload) > 20_000 else message)
        others += other
    packets, at = Packets(v5=v5), 0
    while at < len(stream):
        packets.feed(stream[at : (at := at + chance.choice([1, 2, 50, 9000]))])
        assert len(packets._unread) < 30_000
    assert (packets.messages, packets.others) == (expected, others)


def test_the_private_methods_of_paho_work_as_the_receiver_expects():
    assert list(inspect.signature(mqtt.Client._sock_recv).parameters) == ["self", "bufsize"]
    queueing = list(inspect.signature(mqtt.Client._packet_queue).parameters)
    assert queueing[:5] == ["self", "command", "packet", "mid", "qos"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = Receiver(mqtt.CallbackAPIVersion.VERSION2, "test")
        client.connect(*server.getsockname())
        with server.accept()[0] as broker, client.socket():
            broker.settimeout(30)
            broker.recv(1024)
            connack, publish = b"\x20\x02\x00\x00", b"\x32\x07\x00\x01t\x00\x09hi"
            broker.sendall(connack + publish)
            client.loop(30)
            assert client.is_connected()
            assert client.packets.messages == [(b"t", b"hi", False, b"\x00\x09")]
            client.acknowledge(client.packets.messages)
            client.loop_write()
            assert broker.recv(4) == b"\x40\x02\x00\x09"
