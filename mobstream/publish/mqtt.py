"""Keeping the outbox moving, within the broker's limit on the size of a packet."""

import json
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any

from mobstream.broker import Broker, Message, Publisher, Refused, packet_bytes
from mobstream.datadir import DataDir
from mobstream.errors import DamagedFile, UserError
from mobstream.journal.config import MQTT
from mobstream.journal.records import now_ms
from mobstream.positioning.queue import PositionQueue
from mobstream.processes import Supervisor
from mobstream.settings.declarations import Settings

_RENUMBERING_BYTES = 12  # Room for `part` and `parts` to gain digits.
# These times are set by hand.
_LAST_SEND_S = 10  # How long a stopping service goes on publishing.
_MIN_WAIT_S = 0.1
_SLOW_ANSWER_S = 5  # A broker that has confirmed nothing for longer is reported as failing.


def cut_to_fit(messages: Iterable[Message], max_packet_bytes: float) -> Iterator[Message]:
    """The same rows in the same order, in packets within the limit unless one row is over it.

    A fragment's id is that of its message with the range of its rows, and `part` and `parts`
    count the fragments. The parts of one table must follow each other.
    """
    for topic, group in groupby(messages, key=lambda message: message[0]):
        whole = list(group)
        if max(map(packet_bytes, whole)) <= max_packet_bytes:
            yield from whole
            continue
        room = max_packet_bytes - packet_bytes((topic, b"")) - _RENUMBERING_BYTES
        bodies = (json.loads(payload) for _, payload in whole)
        fragments = [
            fragment for body in bodies for fragment in _fragments(body, 0, len(body["rows"]), room)
        ]
        for part, fragment in enumerate(fragments, 1):
            numbers = {"part": part, "parts": len(fragments)} if "parts" in fragment else {}
            yield topic, _encoded(fragment | numbers)


def _fragments(body: dict[str, Any], first: int, stop: int, room: float) -> list[dict[str, Any]]:
    fragment = body
    if stop - first < len(body["rows"]):
        fragment = body | {
            "id": f"{body['id']}/{first + 1}-{stop}",
            "rows": body["rows"][first:stop],
        }
    if stop - first < 2 or len(_encoded(fragment)) <= room:
        return [fragment]
    middle = (first + stop) // 2
    return _fragments(body, first, middle, room) + _fragments(body, middle, stop, room)


def _encoded(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


class MqttSender:
    """Publishes a site's results. A refusal ends a command; a service tries again later."""

    name = MQTT

    def __init__(
        self,
        data: DataDir,
        settings: Settings,
        broker: Broker,
        supervisor: Supervisor,
        on_damaged: Callable[[], None],
    ) -> None:
        self._data, self._settings, self._broker, self._supervisor = (
            data,
            settings,
            broker,
            supervisor,
        )
        self._finish_by: float | None = None
        self._refusal, self._held_back = "", False
        self.wake = threading.Event()
        self._on_damaged = on_damaged
        # An id of its own, so that a copy of the data directory does not disconnect it.
        self._publisher = Publisher(broker, f"ms{secrets.token_hex(10)}o")
        # Now, so that a wrong address is an error before any work.
        self._publisher.connect(retry=supervisor.endless)

    @property
    def trouble(self) -> str | None:
        """Why results are not getting through, if they are not."""
        since = self._publisher.waiting_since
        if since and time.monotonic() - since > _SLOW_ANSWER_S:
            return f"{self._broker} is not confirming what we publish; results wait"
        return self._refusal if self._held_back else None

    def finish(self) -> None:
        """Everything is stored. A service that is stopping waits only so long for the broker."""
        self._finish_by = time.monotonic() + _LAST_SEND_S
        self.wake.set()

    def run(self) -> None:
        with closing(self._publisher):
            while self._until_erasure():
                pass

    def _given_up(self) -> bool:
        out_of_time = self._finish_by is not None and time.monotonic() > self._finish_by
        return self._supervisor.aborted or (out_of_time and self._supervisor.stopping.is_set())

    def _until_erasure(self) -> bool:
        """True if a device was forgotten while messages were waiting, which must be made anew."""
        # Arrow loads here, off the path to the first event.
        from mobstream.publish.outbox import Outbox
        from mobstream.results.archive import Archive
        from mobstream.results.progress import LAST_ERASURE

        with closing(Archive(self._data, self._supervisor.wait_for_disk)) as archive:
            outbox = Outbox(archive, self._settings)
            erasure = archive.progress.counter(LAST_ERASURE)

            def interrupted() -> bool:
                return self._given_up() or archive.progress.counter(LAST_ERASURE) != erasure

            while not interrupted():
                self.wake.clear()
                last_round, limit = self._finish_by is not None, self._publisher.max_packet_bytes
                try:
                    busy = outbox.send_some(lambda messages: self._send(messages, interrupted))
                except DamagedFile:
                    if last_round:
                        raise
                    self._on_damaged()
                    self.wake.wait(1)
                    continue
                self._held_back = outbox.held_back()
                if not busy and limit == self._publisher.max_packet_bytes:
                    due_ms = archive.of(PositionQueue).next_due_ms()
                    if last_round and (due_ms is None or self._held_back) and not interrupted():
                        return False
                    self._publisher.keep_alive()
                    wait_s = 1.0 if due_ms is None else (due_ms - now_ms()) / 1000
                    self.wake.wait(min(max(wait_s, _MIN_WAIT_S), 1))
        return not self._given_up()

    def _send(self, messages: Iterable[Message], interrupted: Callable[[], bool]) -> bool:
        limit = self._publisher.max_packet_bytes
        try:
            return self._publisher.send(cut_to_fit(messages, limit), interrupted)
        except Refused as refusal:
            if self._publisher.max_packet_bytes < min(
                limit, max(map(packet_bytes, refusal.messages))
            ):
                return False  # They are made again, to the limit that has just been learnt.
            if not self._supervisor.endless:
                raise UserError(str(refusal)) from None
            self._refusal = str(refusal)
            self._supervisor.warn(f"{refusal}; trying again later")
            raise
