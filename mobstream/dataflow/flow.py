"""The dataflow. Step ids are part of the data format: a renamed step loses its state."""

from collections.abc import Callable
from dataclasses import dataclass

import bytewax.operators as op
from bytewax.dataflow import Dataflow, Stream

from mobstream.dataflow.connectors import ClosedWindows, JournalRecords, PositionStore, WindowCloser
from mobstream.dataflow.steps import Locating, Windowing
from mobstream.results.progress import Located
from mobstream.results.store import StoredWindow
from mobstream.service.site import Site


@dataclass(frozen=True)
class Streams:
    """The flow, and the streams that a step of your own can follow. Both are keyed by site."""

    flow: Dataflow
    positions: Stream[tuple[str, Located]]
    windows: Stream[tuple[str, StoredWindow]]


def build(site: Site, announce: Callable[[StoredWindow], None]) -> Streams:
    flow = Dataflow("mobstream")
    records = op.input("journal", flow, JournalRecords(site))

    positions = op.stateful_batch("locate", records, Locating)
    op.output("store_positions", positions, PositionStore(site))

    closes = op.stateful_batch("window", records, Windowing)
    op.output("close", closes, WindowCloser(site))

    # The worker process closes each window, which comes back in here once it is committed.
    windows = op.input("closed", flow, ClosedWindows(site))
    op.inspect("announce", windows, lambda _step, item: announce(item[1]))
    return Streams(flow, positions, windows)
