"""The service with a step of your own, which prints each window's most mobile device.

python -m bytewax.run "flows.most_mobile:flow('--broker=mqtt://localhost')" \
    -r mobstream-data/recovery -s 5 -b 0
"""

import bytewax.operators as op
from bytewax.connectors.stdio import StdOutSink
from bytewax.dataflow import Dataflow

from mobstream.cli.run import service_streams
from mobstream.results.store import StoredWindow


def most_mobile(item: tuple[str, StoredWindow]) -> str | None:
    scored = [row for row in item[1].rows("nodes") if row["mobility"] is not None]
    if not scored:
        return None
    row = max(scored, key=lambda row: row["mobility"])
    return f"{row['window']:%Y-%m-%d} most mobile: {row['device']} ({row['mobility']:.2f})"


def flow(*options: str) -> Dataflow:
    streams = service_streams(*options)
    op.output("print", op.filter_map("most_mobile", streams.windows, most_mobile), StdOutSink())
    return streams.flow
