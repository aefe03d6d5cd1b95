"""The whole path of an event: a site's threads, its dataflow and its worker.

MQTT, syslog, webhooks, followed files; or a replay's files
  |
  v  thread `intake`: decode, validate, pseudonymise, commit, and only then acknowledge
journal.db
  |
  |  the main thread: the bytewax flow
  +--> `journal` --> `by_device` --> `locate` --> `by_site` --> `store_positions` ----+
  |       |                                                                           |
  |       +--> `window`: which windows are over, or stale --> `close` --+             |
  |                                                                     |             |
  +--> `news` --> `watch`: live occupancy and alerts --> `store_watched` -------------+
                                                                        |             |
     thread `scheduler`: closes, revisions, retention  <----------------+             |
       |                                                                              |
       v  the worker process, for each window in turn                                 |
     stays --> timelines --> contact graph --> `strangers`, `occupancy`, `embedding`, |
       |                                       `groups`, `signals`, `routing`, `alerts`
       v                                                                              v
     windows/<start>_r<revision>/ ----------------------------------------------> progress.db
       |                                                                              |
       +--> `closed` --> `announce`, in the flow again                                v
       +--> export, reports, the dashboard's readers      threads `mqtt`, `webhook`, `alertmanager`

Step ids are part of the data format: a renamed step loses its state.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import bytewax.operators as op
from bytewax.dataflow import Dataflow, Stream

from mobstream.pipeline.cluster import by_device, by_site, shard_keys
from mobstream.pipeline.interruptions import reported
from mobstream.pipeline.live_output import LiveOutput
from mobstream.pipeline.site import Deployment, Site
from mobstream.pipeline.steps import (
    ClosedWindows,
    CloseSink,
    JournalRecords,
    LiveOutputSink,
    LiveRecords,
    LiveStep,
    PositionSink,
    PositionStep,
    WatermarkStep,
)
from mobstream.positioning.queue import PositionBatch
from mobstream.results.store import StoredWindow

Announce: TypeAlias = Callable[[str, StoredWindow], None]


@dataclass(frozen=True)
class Streams:
    """The flow, and the streams that a step of your own can follow. All are keyed by site."""

    flow: Dataflow
    positions: Stream[tuple[str, PositionBatch]]
    watched: Stream[tuple[str, LiveOutput]]
    """Live alerts and occupancy."""
    windows: Stream[tuple[str, StoredWindow]]


def start_threads(site: Site) -> None:
    """Start what runs beside the dataflow, on a site that has been entered."""
    supervisor = site.supervisor
    take_in = partial(site.intake.run, site.journal, site.ids, supervisor.stopping)
    supervisor.start("intake", take_in, site.intake_ended)
    supervisor.start("scheduler", partial(site.scheduler.run, site.wake_outlets), site.all_closed)
    for outlet in site.outlets:
        supervisor.start(outlet.name, outlet.run)


def build(deployment: Deployment, announce: Announce) -> Streams:
    """The dataflow. `announce` is called with the site's name and each window that has closed."""
    flow = Dataflow("mobstream")
    records = op.input("journal", flow, JournalRecords(deployment))

    keys = shard_keys(deployment.names, len(deployment.addresses))
    shards = op.flat_map("by_device", records, partial(by_device, keys))
    positions = op.map("by_site", op.stateful_batch("locate", shards, PositionStep), by_site)
    op.output("store_positions", positions, PositionSink(deployment))

    live = op.stateful_batch("watch", op.input("news", flow, LiveRecords(deployment)), LiveStep)
    op.output("store_watched", live, LiveOutputSink(deployment))

    closes = op.stateful_batch("window", records, WatermarkStep)
    op.output("close", closes, CloseSink(deployment))

    # The worker process closes each window, which comes back in here once it is committed.
    windows = op.input("closed", flow, ClosedWindows(deployment))
    op.inspect("announce", windows, reported(lambda _step, item: announce(*item)))
    return Streams(flow, positions, live, windows)
