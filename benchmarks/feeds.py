"""Each decoder, validation included, beside the plain bytewax baseline. Processor time, one thread.

python -m benchmarks.feeds
"""

import json
import time
from zoneinfo import ZoneInfo

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSource, run_main

from benchmarks.baseline import count_by_ap_and_day
from mobstream.intake.messages import Delivery, decode_messages
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.validation import Validator
from mobstream.journal.records import now_ms
from mobstream.model.events import count_events
from mobstream.simulate import Scenario, Simulation
from tests.support import dialects, vendors
from tests.support.field import lines

LOGS = {"events": lines, "radius": dialects.radius_detail, "radius (JSON)": dialects.radius_json}
LOGS |= {name: getattr(dialects, name) for name in ("hostapd", "aruba", "cisco", "unifi")}
MESSAGES = {"mist": 2000, "meraki": 200}


def baseline(events):
    flow, source = Dataflow("baseline"), TestingSource(lines(events).splitlines(), 1000)
    began = time.process_time()
    run_main(count_by_ap_and_day(flow, op.input("in", flow, source), []))
    return len(events) / (time.process_time() - began)


def rate(name, deliveries):
    best = 0
    for _ in range(3):
        feed = vendors.feed_named(name, ZoneInfo("UTC"), **vendors.OPTIONS.get(name, {}))
        began = time.process_time()
        commit = decode_messages(deliveries, feed, Validator(Ids(b"key"), feed.zone, now_ms()), 1)
        seconds = time.process_time() - began
        best = max(best, sum(count_events(*item) for item in commit.events.items()) / seconds)
    return best


if __name__ == "__main__":
    day = next(Simulation(Scenario(400, 1, 11, gps_share=0, scan_share=0, messy=False)).days())
    events = [json.loads(line) for chunk in day.json_lines(9999) for line in chunk.splitlines()]
    plain = baseline(events)
    print(f"The baseline does {plain:,.0f} events a second.\n")
    print("| Decoder | Input | Events a second | Ratio |\n|---|---|---|---|")
    for name, write in LOGS.items():
        pieces = [
            Delivery(write(events[n : n + 2000]), changed_ms=day.end_s * 1000)
            for n in range(0, len(events), 2000)
        ]
        found = rate(name.split()[0], pieces)
        print(f"| {name} | a log | {found:,.0f} | {found / plain:.1f}× |", flush=True)
    for name in vendors.NAMES:
        samples = vendors.samples(name, MESSAGES.get(name, 20_000))
        found = rate(name, [Delivery(payload, topic) for topic, payload in samples])
        print(f"| {name} | messages | {found:,.0f} | {found / plain:.1f}× |", flush=True)
