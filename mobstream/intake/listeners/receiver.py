"""A paho client that takes messages in bulk.

paho makes several system calls and objects for each message, and holds even an oversized one whole.
Here PUBLISH packets are cut straight out of large reads. paho still gets every other packet, and
keeps the connection, TLS and the keep-alive.

`Receiver` is the only user of paho's private methods: `_sock_recv` and `_packet_queue`. So
pyproject.toml gives paho an upper bound, and a test fails if either of them changes.
"""

from typing import Any, NamedTuple

import paho.mqtt.client as mqtt
from paho.mqtt.enums import MessageType, MQTTErrorCode

from mobstream.intake.messages import MAX_MESSAGE_BYTES

_READ_BYTES = 1 << 18  # Set by hand, so that one system call brings many messages.
_MAX_HEADER_BYTES = 1 << 17  # A topic has at most 64 KiB, which leaves as much for properties.
_PUBACK = bytes([MessageType.PUBACK, 2])


class Message(NamedTuple):
    """An MQTT PUBLISH packet, with its topic still undecoded."""

    topic: bytes
    payload: bytes | None
    """None if it was too large to keep."""
    retained: bool
    packet_id: bytes
    """Empty at QoS 0."""


class Packets:
    """Cuts a byte stream into messages and other packets."""

    def __init__(self, *, v5: bool) -> None:
        self._v5, self._unread, self._to_skip = v5, bytearray(), 0
        self._skipped: Message | None = None
        self.messages: list[Message] = []
        self.others = bytearray()

    def feed(self, data: bytes) -> None:
        """Take the stream's next bytes. Complete packets go to `messages` or to `others`."""
        if self._skipped:
            data, self._to_skip = data[self._to_skip :], self._to_skip - len(data)
            if self._to_skip > 0:
                return
            self.messages.append(self._skipped)
            self._skipped = None
        buffer, at = self._unread, 0
        buffer += data
        while at + 2 <= len(buffer):
            length, body = _varint(buffer, at + 1)
            first, stop = buffer[at], body + length
            is_message = first & 0xF0 == MessageType.PUBLISH
            if body > len(buffer) or stop > len(buffer):
                too_large = is_message and length > MAX_MESSAGE_BYTES + _MAX_HEADER_BYTES
                if too_large and len(buffer) - body > _MAX_HEADER_BYTES:
                    self._skipped = self._message(first, body, body)._replace(payload=None)
                    self._to_skip, at = stop - len(buffer), len(buffer)
                break
            if is_message:
                self.messages.append(self._message(first, body, stop))
            else:
                self.others += buffer[at:stop]
            at = stop
        del buffer[:at]

    def _message(self, first: int, body: int, stop: int) -> Message:
        buffer = self._unread
        after_topic = body + 2 + (buffer[body] << 8 | buffer[body + 1])
        after_id = payload = after_topic + (2 if first & 6 else 0)
        if self._v5:
            payload = sum(_varint(buffer, after_id))
        topic, packet_id = (
            bytes(buffer[body + 2 : after_topic]),
            bytes(buffer[after_topic:after_id]),
        )
        return Message(topic, bytes(buffer[payload:stop]), bool(first & 1), packet_id)


def _varint(buffer: bytearray, at: int) -> tuple[int, int]:
    """A length, and where it ends: past the end of the buffer if it is incomplete."""
    value = shift = 0
    while at < len(buffer):
        value |= (buffer[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if buffer[at - 1] < 0x80:
            return value, at
    return 0, len(buffer) + 1


class Receiver(mqtt.Client):
    """Good for one connection. Messages collect in `packets.messages` as `loop` is called."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.packets = Packets(v5=self.protocol == mqtt.MQTTv5)

    def acknowledge(self, messages: list[Message]) -> None:
        if ids := [message.packet_id for message in messages if message.packet_id]:
            self._packet_queue(MessageType.PUBACK, _PUBACK + _PUBACK.join(ids), 0, 0)

    def loop_read(self, max_packets: int = 1) -> MQTTErrorCode:
        status = super().loop_read(max_packets)
        while self.packets.others and status == MQTTErrorCode.MQTT_ERR_SUCCESS and self.socket():
            status = super().loop_read(max_packets)
        return status

    def _sock_recv(self, bufsize: int) -> bytes:
        others = self.packets.others
        if not others:
            if not (data := super()._sock_recv(_READ_BYTES)):
                return b""
            self.packets.feed(data)
            if not others:
                raise BlockingIOError
        wanted = bytes(others[:bufsize])
        del others[:bufsize]
        return wanted
