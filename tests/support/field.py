"""Events written briefly, and a site that runs in the test's own process and thread."""

import io
import json
import threading
from datetime import datetime

from mobstream.cli.survey import install
from mobstream.datadir import DataDir
from mobstream.intake.feed_config import NATIVE, feed_named
from mobstream.intake.messages import Delivery, decode_messages
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import Replay, settle
from mobstream.journal.config import settings_record
from mobstream.journal.records import Commit, now_ms
from mobstream.model.calendar import Calendar, Window
from mobstream.model.inventory import read_inventory
from mobstream.pipeline.close_window import close_window, score_provisionally
from mobstream.pipeline.live import LiveAnalytics
from mobstream.pipeline.live_output import LiveOutputWriter, checkpoint, resumption
from mobstream.pipeline.rebuild import Rebuild
from mobstream.pipeline.watermark import Close, Watermark
from mobstream.positioning.live import LivePositioning
from mobstream.positioning.queue import PositionQueue
from mobstream.positioning.survey_files import read_survey
from mobstream.results.archive import Archive
from mobstream.results.export import export
from mobstream.results.query import EVERYTHING, RowFilter
from mobstream.settings.declarations import given_settings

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


class Field:
    """The product's parts in the dataflow's order. Devices keep their names unless told not to."""

    def __init__(
        self,
        folder,
        *settings,
        inventory=None,
        survey=None,
        live_only=False,
        live=False,
        now=now_ms,
    ):
        self.live_only = live_only
        self.data = DataDir.create(folder)
        given = given_settings(None, ["privacy.pseudonymise=false", *settings], {}).common
        self.settings = self.data.settings(given)
        self.archive = Archive(self.data, now=now)
        self.journal, self.store = self.archive.journal, self.archive.store
        self.progress = self.archive.progress
        self.watermark, self.locator = Watermark(), LivePositioning()
        self.watch, self.keeper = (
            LiveAnalytics(),
            LiveOutputWriter(self.archive),
        )
        self.seq = self.late = 0
        self.key = self.data.remember(self.settings)
        self.journal.note("settings", settings_record(self.settings, self.key, publish=live))
        if inventory:
            (folder / "aps.csv").write_text(inventory)
            inventory = read_inventory(folder / "aps.csv")
            self.journal.commit(Commit(names=inventory.place_names()))
            self.journal.note("inventory", inventory.to_bytes())
        self.ids = Ids(self.key, self.settings, inventory)
        if survey:
            (folder / "survey.jsonl").write_bytes(lines(survey))
            install(self.data, read_survey([folder / "survey.jsonl"])[0])

    def publish(self, *events, **more):
        """One group of MQTT messages, an event each."""
        self.commit(*events, **more)
        return self.catch_up()

    def commit(self, *events, retained=(), now=None):
        channel = feed_named(NATIVE, self.settings)
        decoder = channel.decoder(self.ids, int(now * 1000) if now else now_ms())
        deliveries = [Delivery(lines([event])) for event in events]
        deliveries += [Delivery(lines([event]), retained=True) for event in retained]
        commit = decode_messages(deliveries, channel.feed, decoder, self.settings.hold_ms)
        starts = [int(rows["ts"].max()) for rows in commit.events.values()]
        commit.clock = min(max(starts), decoder.now_ms) if starts else None
        self.journal.commit(self.ids.named(commit))

    def replay(self, content, leave_open=False, feed=NATIVE):
        file = self.data.path / "input"
        file.write_bytes(content if isinstance(content, bytes) else lines(content))
        replay = Replay(
            [file], feed_named(feed, self.settings), self.settings, self.data.path, leave_open
        )
        replay.run(self.journal, self.ids, threading.Event())
        file.unlink()
        return self.catch_up()

    def rebuild(self, *settings):
        given = given_settings(None, settings, {}).common
        self.settings = self.data.settings(given, rebuilding=True)
        self.journal.note("settings", settings_record(self.settings, self.key, publish=False))
        Rebuild(self.settings, self.data).run(self.journal, self.ids, threading.Event())
        return self.catch_up()

    def flush(self):
        settle(self.journal, self.watermark._calendar.window_at(self.journal.last_end()).end)
        return self.catch_up()

    def catch_up(self):
        while records := self.journal.after(self.seq):
            self.keep(records)
            self.seq = records[-1].seq
            for record in () if self.live_only else records:
                if found := self.locator.apply(record):
                    self.archive.of(PositionQueue).add_new([found])
                for item in self.watermark.apply(record):
                    if isinstance(item, Close) and item.provisional:
                        score_provisionally(self.archive, Window(*item[:2]), item.seq)
                    elif isinstance(item, Close):
                        close_window(self.archive, Window(*item[:2]), item.seq)
                    else:
                        self.late += item.events
        return self

    def keep(self, records):
        for watched in self.watch.apply(records):
            self.keeper.store(watched)

    def checkpoint(self):
        self.keep([checkpoint(self.seq)])
        self.keeper.close()
        self.keeper = LiveOutputWriter(self.archive)
        return self

    def restart(self):
        """The watch loses what it has not stored."""
        self.watch, first = LiveAnalytics(), resumption(self.data, self.journal)
        self.keep(records := first)
        while records := self.journal.after(records[-1].seq):
            self.keep(records)
        return self

    def text(self, table, form="csv", span=EVERYTHING):
        out = io.BytesIO()
        calendar = Calendar(self.settings.zone, self.settings.window_ms)
        export(self.archive, RowFilter(table, span), form, calendar, out)
        return out.getvalue()

    def rows(self, table):
        return [json.loads(line) for line in self.text(table, "jsonl").splitlines()]

    def tables(self):
        return {table: self.text(table) for table in WINDOW_TABLES}

    def stays(self):
        """Rows of (device, ap, HH:MM, HH:MM, ended_by)."""
        return [
            (row["device"], row["ap"], row["start"][11:16], row["end"][11:16], row["ended_by"])
            for row in self.rows("stays")
        ]

    def edges(self, day=0):
        start = at("00:00", day)
        rows = [row for row in self.rows("edges") if seconds(row["window"]) == start]
        return {(row["a"], row["b"]): row["seconds"] for row in rows}

    def rejects(self):
        return {reason: count for _, reason, count in self.journal.rejects()}

    def close(self):
        self.archive.close()
