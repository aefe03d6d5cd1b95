"""Keeping the outbox moving."""

import threading
import time
from contextlib import closing

from mobstream.broker import Broker, Publisher
from mobstream.config import Settings
from mobstream.datadir import DataDir
from mobstream.journal import now_ms
from mobstream.service.control import Control

_LAST_SEND_S = 10
_MIN_WAIT_S = 0.1


class Sender:
    def __init__(self, data: DataDir, settings: Settings, broker: Broker, control: Control) -> None:
        self._data, self._settings, self._broker, self._control = data, settings, broker, control
        self._finish_by: float | None = None
        self.wake = threading.Event()
        self._first = self._connect()  # Now, so that a wrong address is an error before any work.

    def finish(self) -> None:
        """Everything is stored. A service that is stopping waits only so long for the broker."""
        self._finish_by = time.monotonic() + _LAST_SEND_S
        self.wake.set()

    def run(self) -> None:
        publisher = self._first
        while True:
            with closing(publisher):
                if not self._until_erasure(publisher):
                    return
            publisher = self._connect()

    def _connect(self) -> Publisher:
        publisher = Publisher(self._broker, f"{self._data.client_id}o")
        publisher.connect(retry=self._control.endless)
        return publisher

    def _given_up(self) -> bool:
        out_of_time = self._finish_by is not None and time.monotonic() > self._finish_by
        return self._control.aborted or (out_of_time and self._control.stopping.is_set())

    def _until_erasure(self, publisher: Publisher) -> bool:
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
                last_round = self._finish_by is not None
                if not outbox.send_some(lambda messages: publisher.send(messages, interrupted)):
                    due_ms = archive.progress.next_due_ms()
                    if last_round and due_ms is None and not interrupted():
                        return False
                    wait_s = 1.0 if due_ms is None else (due_ms - now_ms()) / 1000
                    self.wake.wait(min(max(wait_s, _MIN_WAIT_S), 1))
        return not self._given_up()
