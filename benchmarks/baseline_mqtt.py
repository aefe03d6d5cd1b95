"""The peer over MQTT: paho with automatic acks and no journal, into the plain bytewax count.

python -m benchmarks.baseline_mqtt PORT EVENTS
"""

import queue
import sys
import time

import bytewax.operators as op
import paho.mqtt.client as mqtt
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.testing import run_main

from benchmarks.baseline import count_by_ap_and_day


class Lines(StatelessSourcePartition):
    def __init__(self, port, wanted):
        self.wanted, self.messages = wanted, queue.SimpleQueue()
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "baseline", clean_session=False)
        self.client.on_message = lambda _c, _d, message: self.messages.put(message.payload)
        self.client.on_subscribe = lambda *_: print("listening on", flush=True)
        self.client.connect("127.0.0.1", port)
        self.client.subscribe("mobstream/campus/in/#", 1)
        self.client.loop_start()

    def next_batch(self):
        if self.wanted <= 0:
            raise StopIteration
        if self.messages.empty():
            time.sleep(0.05)  # bytewax is several times slower on batches of one.
        lines = []
        while len(lines) < 1000 and not self.messages.empty():
            lines += self.messages.get().splitlines()
        self.wanted -= len(lines)
        return lines


class Source(DynamicSource):
    def build(self, *_):
        return Lines(*map(int, sys.argv[1:]))


if __name__ == "__main__":
    flow, counts = Dataflow("baseline"), []
    run_main(count_by_ap_and_day(flow, op.input("in", flow, Source()), counts))
    print(sum(count for _, (_, count) in counts), "events counted")
