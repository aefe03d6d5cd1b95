"""Events written briefly, and a site that runs in the test's own process and thread."""

import inspect
import io
import json
import re
import threading
from concurrent.futures import Executor, Future
from contextlib import ExitStack, nullcontext, suppress
from copy import copy
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from types import SimpleNamespace
from unittest.mock import patch, sentinel

from mobstream.cli.survey import install
from mobstream.datadir import DataDir
from mobstream.intake.feed_config import NATIVE, feed_named
from mobstream.intake.messages import Delivery
from mobstream.intake.replay import Replay, settle
from mobstream.intake.writer import JournalWriter
from mobstream.journal.records import now_ms
from mobstream.model.calendar import Calendar
from mobstream.model.ids import device_id, device_name, pseudonym
from mobstream.pipeline.flow import build
from mobstream.pipeline.live_output import LiveOutputWriter, checkpoint
from mobstream.pipeline.rebuild import Rebuild
from mobstream.pipeline.scheduler import Scheduler
from mobstream.pipeline.site import LATE, TOO_LATE, Deployment, Site
from mobstream.pipeline.worker import Worker
from mobstream.positioning.survey_files import read_survey
from mobstream.publish.mqtt import MqttSender
from mobstream.results.export import export
from mobstream.results.query import EVERYTHING, RowFilter
from mobstream.settings.loading import given_settings
from tests.support.dataflow import SteppedFlow

KEY = "the pseudonym key of the tests"
IN_CLEAR = "privacy.pseudonymise=false"
JOURNAL, NEWS, CLOSED = "mobstream.journal", "mobstream.news", "mobstream.closed"
"""The dataflow's inputs."""
_ORDER = {
    **dict.fromkeys(("nodes", "nodes_provisional", "embeddings", "positions"), ("device",)),
    "edges": ("a", "b"),
    "routes": ("device", "destination"),
}
"""The columns of names by which tables are sorted, after their first, which is a time."""
_BEATS, _BEAT_MS = 2, 1000
"""The pause after each group of messages, which takes event time a second past the newest."""
MONDAY = 1736121600  # 2025-01-06T00:00:00Z
WINDOW_TABLES = ("windows", "stays", "edges", "nodes", "embeddings")


def at(clock, day=0):
    """Epoch seconds of `HH:MM[:SS]`, that many days after Monday. A number is left as it is."""
    if not isinstance(clock, str):
        return clock
    parts = zip((3600, 60, 1), map(float, clock.split(":")), strict=False)
    return MONDAY + day * 86400 + sum(unit * count for unit, count in parts)


def _assoc(action):
    def event(when, device, ap, **more):
        return {
            "type": "assoc",
            "ts": at(when),
            "device": device,
            "ap": ap,
            "event": action,
            **more,
        }

    return event


join, leave, seen = map(_assoc, ("join", "leave", "seen"))


def stay(when, device, ap, duration_s):
    return {"type": "assoc", "ts": at(when), "device": device, "ap": ap, "duration_s": duration_s}


def fix(when, device, **where):
    return {"type": "gps", "ts": at(when), "device": device, **where}


def scan(when, device, rssi):
    return {"type": "scan", "ts": at(when), "device": device, "rssi": rssi}


def contact(when, device, peer, duration_s):
    return {"type": "contact", "ts": at(when), "device": device, "peer": peer} | {
        "duration_s": duration_s
    }


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def seconds(iso):
    return datetime.fromisoformat(iso).timestamp()


class _AtOnce(Executor):
    """Stands in for a pool of threads."""

    def __init__(self, _threads):
        pass

    def submit(self, work, *arguments):
        future = Future()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


class _NoSender:
    """Leaves the results in the outbox."""

    def __init__(self, *_):
        self.wake = threading.Event()

    def finish(self):
        pass


class _LocalWorker(Worker):
    """Does its jobs in this process, on the site's own archive and so by its clock."""

    def __init__(self, archive):
        super().__init__(archive.data.path)
        self.archive.close()
        self.archive = archive

    def run(self, job, *arguments):
        failure = super().run(job, *arguments)
        assert failure is None, failure

    def interrupt(self):
        pass

    def close(self):
        pass


class _LocalSite(Site):
    def new_worker(self, _data, *, live):
        for database in (self.archive.journal.db, self.archive.progress.db):
            database.query("PRAGMA synchronous=OFF")
        return _LocalWorker(self.archive)


class InProcessSite:
    """A real site and its real dataflow, which the test's thread drives in place of their own.

    Pseudonyms are on, and `rows` turns them back into the names that were sent. With `key=None`
    the site makes its own key. With `live`, results queue for a broker, to which nothing connects.
    With `live_only`, only live occupancy and alerts run. `now` is the host's clock.
    """

    def __init__(
        self,
        folder,
        *settings,
        inventory=None,
        survey=None,
        live_only=False,
        live=False,
        key=KEY,
        now=now_ms,
    ):
        self.data = DataDir.create(folder)
        self._live_only, self._now, self._names = live_only, now, {}
        if key:
            (folder / "pseudonym.key").write_text(key)
        if inventory:
            (folder / "aps.csv").write_text(inventory)
            settings = (f"inventory={folder / 'aps.csv'}", *settings)
        given = given_settings(None, settings, {}).common
        self._open(self.data.settings(given), sentinel.broker if live else None)
        if survey:
            (folder / "survey.jsonl").write_bytes(lines(survey))
            install(self.data, read_survey([folder / "survey.jsonl"])[0])

    def _open(self, settings, broker=None, snapshots=None):
        data, intake = copy(self.data), SimpleNamespace(endless=False, leave_open=True)
        data.owned = nullcontext  # It is idle between calls, so commands may run there too.
        self._entered, site = ExitStack(), _LocalSite(data, settings, intake, broker, self._now)
        with (
            patch.object(inspect.getmodule(LiveOutputWriter), "ThreadPoolExecutor", _AtOnce),
            patch.object(inspect.getmodule(Site), MqttSender.__name__, _NoSender),
        ):
            self.site = self._entered.enter_context(site)
        self.settings, self.key = settings, self.data.key(settings)
        self.archive, self.ids = site.archive, site.ids
        self.journal, self.progress, self.store = site.journal, site.progress, site.store
        self._writer = JournalWriter(self.journal, self.ids, settings, quiet=True)
        self._start_flow(snapshots)

    def _start_flow(self, snapshots):
        self._flow = SteppedFlow(build(Deployment.of(self.site), lambda *_: None).flow, snapshots)

    def _stop_flow(self):
        snapshots = self._flow.snapshots()
        self.site.scheduler.note_safe(self.site.read_upto)
        return snapshots

    def _take_in(self, intake):
        intake.run(self.journal, self.ids, self.site.supervisor.stopping)

    def _learn_names(self, events=()):
        """A large file is decoded by other processes, so the site's own ids may lack its names."""
        sent = {event.get(column) for event in events for column in ("device", "peer")}
        for value in sent.union(self.ids.devices._known) if self.key else ():
            with suppress(ValueError):
                name = device_name(value)
                self._names[self.label(name)] = name

    def publish(self, *events, **more):
        """One group of MQTT messages, an event each."""
        self.commit(*events, **more)
        return self.catch_up()

    def commit(self, *events, retained=()):
        """As `publish`, but the dataflow does not read them yet."""
        deliveries = [Delivery(lines([event])) for event in events]
        deliveries += [Delivery(lines([event]), retained=True) for event in retained]
        self._writer.submit(feed_named(NATIVE, self.settings), deliveries)
        for _ in range(_BEATS):
            self._writer.tick(_BEAT_MS)
        self._learn_names()

    def replay(self, content, leave_open=False, feed=NATIVE):
        file, events = self.data.path / "input", [] if isinstance(content, bytes) else list(content)
        file.write_bytes(content if isinstance(content, bytes) else lines(events))
        feed = feed_named(feed, self.settings)
        self._take_in(Replay([file], feed, self.settings, self.data.path, leave_open))
        file.unlink()
        self._learn_names(events)
        self._writer = JournalWriter(self.journal, self.ids, self.settings, quiet=True)
        return self.catch_up()

    def rebuild(self, *settings):
        given, snapshots = given_settings(None, settings, {}).common, self._stop_flow()
        settings = self.data.settings(given, rebuilding=True)
        self.close()
        self._open(settings, snapshots=snapshots)
        self._take_in(Rebuild(settings, self.data))
        return self.catch_up()

    def flush(self):
        """Close every window that has events."""
        settle(self.journal, self.site.calendar.window_at(self.journal.last_end()).end)
        return self.catch_up()

    def catch_up(self):
        """Run the dataflow and the worker until they have nothing left to do."""
        site, flow = self.site, self._flow
        while not self._live_only and flow.poll(JOURNAL):
            pass
        # Until the intake ends, this input waits between reads. It ends at the first empty one.
        site.intake_ended.set()
        while self.journal.after(flow.partition(NEWS).snapshot()):
            flow.poll(NEWS)
        site.intake_ended.clear()
        self._work(site.scheduler)
        if self.progress.closes.stale():
            # A scheduler revises without a rest only in its last round.
            last = Scheduler(site.scheduler.worker, self.archive, self.settings, site.supervisor)
            last.all_queued = True
            self._work(last)
        flow.poll(CLOSED)
        return self

    def _work(self, scheduler):
        while scheduler.step(self.site.wake_outlets):
            pass

    def read_news(self):
        """What the live analytics would get next. It stays on its way until `deliver_news`."""
        self.site.intake_ended.set()
        items = self._flow.partition(NEWS).next_batch()
        self.site.intake_ended.clear()
        return items

    def deliver_news(self, items):
        self._flow.emit(NEWS, items)

    def checkpoint(self):
        """Have the live analytics store their state, as they do every half hour."""
        self.deliver_news([(self.site.name, checkpoint(self._flow.partition(NEWS).snapshot()))])
        return self

    def restart(self):
        """The dataflow resumes from a snapshot, and loses what it has not stored."""
        snapshots = self._stop_flow()
        self.site.seq_at_start = self.journal.last_seq()
        self._start_flow(snapshots)
        return self.catch_up()

    @property
    def seq(self):
        """How far the dataflow has read the journal."""
        return self.site.read_upto

    @property
    def late(self):
        return sum(self.rejects().get(reason, 0) for reason in (LATE, TOO_LATE))

    def id(self, name):
        return device_id(name, self.key)

    def label(self, name):
        """How the site's own tables and messages show a device."""
        hidden = self.key and self.id(name) not in self.ids.in_clear
        return pseudonym(self.id(name)) if hidden else name

    def named(self, value):
        """The value as JSON holds it, with the names that were sent in place of pseudonyms."""
        return json.loads(self._with_names(json.dumps(value, default=str)))

    def _with_names(self, text):
        def name(found):
            return json.dumps(self._names.get(found[0], found[0]))[1:-1]

        return re.sub(r"p[0-7][0-9a-f]{15}", name, text)

    def text(self, table, form="csv", span=EVERYTHING):
        out = io.BytesIO()
        calendar = Calendar(self.settings.zone, self.settings.window_ms)
        export(self.archive, RowFilter(table, span), form, calendar, out)
        return out.getvalue()

    def rows(self, table, named=True):
        """With `named`, devices have their names, and come in that order within each time."""
        text = self.text(table, "jsonl")
        if not (named and self.key):
            return list(map(json.loads, text.splitlines()))
        rows = list(map(json.loads, self._with_names(text.decode()).encode().splitlines()))
        if table == "edges":
            for row in rows:
                row["a"], row["b"] = sorted((row["a"], row["b"]))
        if columns := _ORDER.get(table):
            times = groupby(rows, lambda row: next(iter(row.values())))
            rows = [row for _, same in times for row in sorted(same, key=itemgetter(*columns))]
        return rows

    def tables(self):
        return {table: self.text(table) for table in WINDOW_TABLES}

    def stays(self):
        """Rows of (device, ap, HH:MM, HH:MM, ended_by), by window and then by name."""

        def order(row):
            return self.site.calendar.window_at(int(seconds(row["start"]) * 1000)), row["device"]

        rows = sorted(self.rows("stays"), key=order)
        return [
            (row["device"], row["ap"], row["start"][11:16], row["end"][11:16], row["ended_by"])
            for row in rows
        ]

    def edges(self, day=0):
        start = at("00:00", day)
        rows = [row for row in self.rows("edges") if seconds(row["window"]) == start]
        return {(row["a"], row["b"]): row["seconds"] for row in rows}

    def rejects(self):
        return {reason: count for _, reason, count in self.journal.rejects()}

    def remarks(self):
        return {reason: count for _, reason, count in self.journal.remarks()}

    def close(self):
        self._entered.close()


def publish_with_restarts(site, events, chance, sizes, restart_share):
    """In batches of random sizes. After a restart the last batch is delivered again."""
    while events:
        size = chance.choice(sizes)
        batch, events = events[:size], events[size:]
        site.publish(*batch)
        if chance.random() < restart_share:
            site.restart()
            site.publish(*batch)
