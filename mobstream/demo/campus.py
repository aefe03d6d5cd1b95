"""The simulated campus as a publisher, beside the service's own MQTT intake."""

import json
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from mobstream.broker import Broker, Publisher
from mobstream.intake.listening import Listening
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import settle
from mobstream.journal import Journal
from mobstream.simulate import Simulation
from mobstream.simulate.day import Day

PACE = 20
_LIVE_FROM_S = 10 * 3600 + 1800
_LIVE_BEAT_S = 1
_EVENTS_A_MESSAGE = 500
_CHECK_S = 0.05


@dataclass
class Campus:
    simulation: Simulation
    broker: Broker
    site: str
    intake: Listening
    linger: bool
    """Whether the last day is played out to be watched, and the service then stays up."""
    endless = True

    def run(self, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        done, mqtt = threading.Event(), self.intake.mqtt
        assert mqtt
        mqtt.client_id = "demo-service"
        with ThreadPoolExecutor(1) as pool:
            listening = pool.submit(self.intake.run, journal, ids, done)

            def stopped() -> bool:
                return stop.is_set() or listening.done()

            try:
                while not (mqtt.subscribed.wait(_CHECK_S) or stopped()):
                    pass
                with closing(Publisher(self.broker, "demo-campus")) as publisher:
                    publisher.connect(retry=False)
                    sent, topic = 0, f"mobstream/{self.site}/in/simulator"
                    for number, day in enumerate(self.simulation.days(), 1):
                        live = self.linger and number == self.simulation.scenario.days
                        whole = [day.json_lines(_EVENTS_A_MESSAGE)]
                        for payloads in _paced(day, stop) if live else whole:
                            messages = [(topic, lines) for lines in payloads]
                            sent += len(messages)
                            if not publisher.send(messages, stopped):
                                break
                            while mqtt.messages < sent and not stopped():
                                stop.wait(_CHECK_S)
                        if stopped():
                            break
                if not stopped():
                    settle(journal, until=day.end_s * 1000)
                while self.linger and not stopped():
                    stop.wait(_CHECK_S * 4)
            finally:
                done.set()
            listening.result()


def _paced(day: Day, stop: threading.Event) -> Iterator[Iterable[bytes]]:
    """The messages of each beat: at once until mid-morning, and from then on at `PACE`."""
    due, began = list[bytes](), 0.0

    def messages() -> Iterator[bytes]:
        for first in range(0, len(due), _EVENTS_A_MESSAGE):
            yield b"".join(due[first : first + _EVENTS_A_MESSAGE])

    for line in day.json_lines(1):
        after_s = (json.loads(line)["ts"] - day.start_s - _LIVE_FROM_S) / PACE
        while after_s > (time.monotonic() - began if began else 0):
            yield messages()
            due, began = [], began or time.monotonic()
            if stop.wait(_LIVE_BEAT_S):
                return
        due.append(line)
    yield messages()
