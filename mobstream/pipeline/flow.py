"""The dataflow. Step ids are part of the data format: a renamed step loses its state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import bytewax.operators as op
from bytewax.dataflow import Dataflow, Stream

from mobstream.pipeline.cluster import Deployment
from mobstream.pipeline.connectors import (
    ClosedWindows,
    CloseSink,
    JournalRecords,
    LiveOutputSink,
    LiveRecords,
    PositionSink,
)
from mobstream.pipeline.interruptions import reported
from mobstream.pipeline.live_output import LiveOutput
from mobstream.pipeline.shards import by_device, by_site, shard_keys
from mobstream.pipeline.steps import LiveStep, PositionStep, WatermarkStep
from mobstream.results.progress import PositionBatch
from mobstream.results.store import StoredWindow

Announce: TypeAlias = Callable[[str, StoredWindow], None]


@dataclass(frozen=True)
class Streams:
    """The flow, and the streams that a step of your own can follow. All are keyed by site."""

    flow: Dataflow
    positions: Stream[tuple[str, PositionBatch]]
    watched: Stream[tuple[str, LiveOutput]]
    windows: Stream[tuple[str, StoredWindow]]


def build(deployment: Deployment, announce: Announce) -> Streams:
    flow = Dataflow("mobstream")
    records = op.input("journal", flow, JournalRecords(deployment))

    keys = shard_keys(deployment.names, len(deployment.addresses))
    shards = op.flat_map("by_device", records, partial(by_device, keys))
    positions = op.map("by_site", op.stateful_batch("locate", shards, PositionStep), by_site)
    op.output("store_positions", positions, PositionSink(deployment))

    watched = op.stateful_batch("watch", op.input("news", flow, LiveRecords(deployment)), LiveStep)
    op.output("store_watched", watched, LiveOutputSink(deployment))

    closes = op.stateful_batch("window", records, WatermarkStep)
    op.output("close", closes, CloseSink(deployment))

    # The worker process closes each window, which comes back in here once it is committed.
    windows = op.input("closed", flow, ClosedWindows(deployment))
    op.inspect("announce", windows, reported(lambda _step, item: announce(*item)))
    return Streams(flow, positions, watched, windows)
