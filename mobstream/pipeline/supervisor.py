"""How a site's threads start, fail and stop together."""

import logging
import threading
from collections.abc import Callable

from mobstream.errors import RepeatedWarnings

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, *, endless: bool) -> None:
        self.endless = endless
        """A service keeps trying after a failure; a command that has an end reports it."""
        self.stopping = threading.Event()
        self.aborted = False
        self.failure: BaseException | None = None
        self.on_abort: list[Callable[[], None]] = []
        self.say = RepeatedWarnings(log)

    def stop(self) -> None:
        """A service takes no more events, and finishes with those taken unless asked twice."""
        if self.stopping.is_set() or not self.endless:
            self.abort()
        self.stopping.set()

    def abort(self) -> None:
        """End now. What is in the journal is taken up again at the next start."""
        self.aborted = True
        self.stopping.set()
        for callback in self.on_abort:
            callback()

    def wait_for_disk(self, error: Exception) -> bool:
        """Whether to try a failed write again."""
        if not self.endless:
            return False
        self.say(f"cannot write to the data directory ({error}); events wait at the broker")
        return not self.stopping.wait(1)

    def start(self, work: Callable[[], None]) -> threading.Event:
        """Run `work` on a thread whose failure ends the site. The event is set when it ends."""
        ended = threading.Event()

        def supervised() -> None:
            try:
                work()
            except BaseException as error:
                self.failure = self.failure or error
                self.abort()
            finally:
                ended.set()

        threading.Thread(target=supervised, daemon=True).start()
        return ended
