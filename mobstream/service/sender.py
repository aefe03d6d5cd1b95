"""Keeping the outbox moving."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from mobstream.broker import Broker, Message, Publisher, Refused, packet_bytes
from mobstream.config import Settings
from mobstream.datadir import DataDir
from mobstream.errors import DamagedFile, UserError
from mobstream.journal import now_ms
from mobstream.results.alerts import MQTT
from mobstream.results.cutting import cut_to_fit
from mobstream.service.control import Control

_LAST_SEND_S = 10
_MIN_WAIT_S = 0.1
_SLOW_ANSWER_S = 5


class Sender:
    """Publishes a site's results. A refusal ends a command; a service tries again later."""

    name = MQTT

    def __init__(
        self,
        data: DataDir,
        settings: Settings,
        broker: Broker,
        control: Control,
        on_damaged: Callable[[Path], None],
    ) -> None:
        self._data, self._settings, self._broker, self._control = data, settings, broker, control
        self._finish_by: float | None = None
        self._refusal, self._held_back = "", False
        self.wake = threading.Event()
        self._on_damaged = on_damaged
        # An id of its own, so that a copy of the data directory does not disconnect it.
        self._publisher = Publisher(broker, f"ms{secrets.token_hex(10)}o")
        # Now, so that a wrong address is an error before any work.
        self._publisher.connect(retry=control.endless)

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
        return self._control.aborted or (out_of_time and self._control.stopping.is_set())

    def _until_erasure(self) -> bool:
        """True if a device was forgotten while messages were waiting, which must be made anew."""
        # Arrow loads here, off the path to the first event.
        from mobstream.results.archive import Archive
        from mobstream.results.erasure import LAST_ERASURE
        from mobstream.results.outbox import Outbox

        with closing(Archive(self._data, self._control.wait_for_disk)) as archive:
            outbox, erasure = (
                Outbox(archive, self._settings),
                archive.progress.counter(LAST_ERASURE),
            )

            def interrupted() -> bool:
                return self._given_up() or archive.progress.counter(LAST_ERASURE) != erasure

            while not interrupted():
                self.wake.clear()
                last_round, limit = self._finish_by is not None, self._publisher.max_packet_bytes
                try:
                    busy = outbox.send_some(lambda messages: self._send(messages, interrupted))
                except DamagedFile as damaged:
                    if last_round:
                        raise
                    self._on_damaged(damaged.path)
                    self.wake.wait(1)
                    continue
                self._held_back = outbox.held_back()
                if not busy and limit == self._publisher.max_packet_bytes:
                    due_ms = archive.progress.next_due_ms()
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
            if not self._control.endless:
                raise UserError(str(refusal)) from None
            self._refusal = str(refusal)
            self._control.say(f"{refusal}; trying again later")
            raise
