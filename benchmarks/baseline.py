"""The peer: plain bytewax, `json.loads` for each event, and a count for each AP and day.

python benchmarks/baseline.py EVENTS.jsonl
"""

import json
import sys
from datetime import UTC, datetime, timedelta

import bytewax.operators as op
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window
from bytewax.testing import TestingSink, run_main


def count_by_ap_and_day(flow, lines, counts):
    events = op.map("parse", lines, json.loads)
    by_ap = op.key_on("by_ap", events, lambda event: event.get("ap", ""))
    clock = EventClock(
        lambda event: datetime.fromtimestamp(event["ts"], UTC), timedelta(minutes=15)
    )
    days = TumblingWindower(timedelta(days=1), datetime(2025, 1, 1, tzinfo=UTC))
    folded = fold_window("count", by_ap, clock, days, int, lambda n, _: n + 1, int.__add__)
    op.output("out", folded.down, TestingSink(counts))
    return flow


if __name__ == "__main__":
    flow, counts = Dataflow("baseline"), []
    run_main(count_by_ap_and_day(flow, op.input("in", flow, FileSource(sys.argv[1])), counts))
    print(sum(count for _, (_, count) in counts), "events counted")
