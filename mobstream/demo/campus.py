"""The simulated campus as a publisher, beside the service's own MQTT intake."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from mobstream.broker import Broker, Publisher
from mobstream.intake.listening import Listening
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import settle
from mobstream.journal import Journal
from mobstream.simulate import Simulation

_EVENTS_A_MESSAGE = 500
_CHECK_S = 0.05


@dataclass
class Campus:
    simulation: Simulation
    broker: Broker
    site: str
    intake: Listening
    linger: bool
    """Whether the service stays up when the simulation has ended."""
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
                    sent = 0
                    for day in self.simulation.days():
                        topic = f"mobstream/{self.site}/in/simulator"
                        messages = [(topic, lines) for lines in day.json_lines(_EVENTS_A_MESSAGE)]
                        sent += len(messages)
                        if not publisher.send(messages, stopped):
                            break
                        while mqtt.messages < sent and not stopped():
                            stop.wait(_CHECK_S)
                if not stopped():
                    settle(journal, until=day.end_s * 1000)
                while self.linger and not stopped():
                    stop.wait(_CHECK_S * 4)
            finally:
                done.set()
            listening.result()
