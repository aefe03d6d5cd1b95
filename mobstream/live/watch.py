"""Live occupancy and alerts, from the journal's records alone.

Its state is large and is about devices, so it stays out of the dataflow's snapshots. It is written
to a file now and then, with the journal position that it has reached. After a restart the records
from there on give the same alerts again, which storing them makes harmless.
"""

import io

import msgspec
import numpy as np

from mobstream.alerts.alert import Alert
from mobstream.closing import conditions
from mobstream.events import DAY_MS, KINDS, Array, by_time, concatenate, devices_in
from mobstream.journal import Record
from mobstream.live.movers import Movers
from mobstream.live.pulse import Pulse
from mobstream.live.radios import RADIO, Radios
from mobstream.live.stowing import nested, part_of
from mobstream.live.watched import CHECKPOINT, RESUME, Watched
from mobstream.names import tombstone
from mobstream.results.occupancy import Minutes
from mobstream.results.state import State

_MOST_WAITING = 4_000_000
"""With more events than this ahead of a clock that is held back, the minutes go on without it."""


class Watch:
    def __init__(self) -> None:
        self._conditions = conditions.Conditions()
        self._names: dict[int, str] = {}
        self._batch: list[Record] = []
        self._alerts: list[Alert] = []
        self._minutes: list[Minutes] = []
        self._resume({})

    def apply(self, records: list[Record]) -> list[Watched]:
        """However records are grouped into calls, the alerts are the same."""
        found = []
        for record in records:
            if record.kind in KINDS:
                self._batch.append(record)
            if record.kind not in KINDS or record.clock is not None:
                self._take_events()
            if record.kind in (CHECKPOINT, "settings"):
                found.append(self._hand_over(record.seq, record))
            self._learn(record)
            if record.clock is not None:
                self._advance(record.clock)
        self._take_events()
        if records and (self._alerts or (self._minutes and self._conditions.live)):
            found.append(self._hand_over(max(record.seq for record in records)))
        return found

    def _hand_over(self, seq: int, cause: Record | None = None) -> Watched:
        """With nobody following, minutes are held back, since their window is about to close."""
        state = self._stored(cause) if cause and cause.kind == CHECKPOINT else None
        alerts, self._alerts, minutes = self._alerts, [], []
        if cause or self._conditions.live:
            minutes, self._minutes = self._minutes, []
        return Watched(seq, self._pulse.now, alerts, self._conditions.outlets, minutes, state)

    def _learn(self, record: Record) -> None:
        if record.kind == RESUME:
            self._resume(dict(np.load(io.BytesIO(record.body))) if record.body else {})
        elif record.kind == "names":
            self._names |= msgspec.json.decode(record.body, type=dict[int, str])
        elif record.kind in ("settings", "inventory"):
            self._conditions.apply(record)
            self._configure(self._radios.heard.rows)
        elif record.kind == "settle":
            until = msgspec.json.decode(record.body)["until"]
            self._drop_minutes(before=until and self._conditions.calendar.window_at(until).start)
        elif record.kind == "forget":
            held = devices_in(
                [*self._pulse.census.stored().values(), *self._movers.stored().values()]
            )
            gone = np.array(
                [d for d in held.tolist() if tombstone(d) == int(record.body)], np.int64
            )
            self._pulse.census.drop(gone)
            self._movers.drop(gone)

    def _resume(self, state: State) -> None:
        self._pulse, self._movers = Pulse(part_of(state, "pulse")), Movers(part_of(state, "movers"))
        self._configure(state.get("radios", np.empty(0, RADIO)))

    def _configure(self, radios: Array) -> None:
        settings = self._conditions.settings
        self._radios = Radios(radios, self._names, self._conditions.inventory, settings.site)
        self._pulse.configure(settings)
        self._movers.configure(settings.zone, settings.budget)

    def _stored(self, checkpoint: Record) -> State:
        self._pulse.census.expire(checkpoint.arrived)
        self._movers.expire(checkpoint.arrived)
        state = nested(pulse=self._pulse.stored(), movers=self._movers.stored())
        state |= {"radios": self._radios.heard.rows, "seq": np.array(checkpoint.seq)}
        return {name: array.copy() for name, array in state.items()}

    def _take_events(self) -> None:
        """Small records are taken together, each in order of time and one after the other."""
        runs: list[list[Record]] = []
        latest: dict[str, list[Record]] = {}
        for record in self._batch:
            if record.kind not in latest or latest[record.kind][0].feed != record.feed:
                latest[record.kind] = []
                runs.append(latest[record.kind])
            latest[record.kind].append(record)
        self._batch = []
        for run in runs:
            parts = [by_time(record.rows) for record in run]
            self._take(run[-1], concatenate(parts, parts[0].dtype) if parts[1:] else parts[0])

    def _take(self, last: Record, rows: Array) -> None:
        alerting, radios = "alerts" in self._conditions.settings.analyses, self._radios
        source = self._pulse.heard(last.feed or "", last.kind, rows)
        if last.kind == "assoc":
            rows, ap = radios.note(rows, source)
            self._pulse.census.add(by_time(rows), last.arrived)
            if alerting:
                self._alerts += self._movers.of_associations(rows, ap, last.arrived, radios)
            if self._pulse.census.waiting() > _MOST_WAITING:
                self._advance(min(int(rows["ts"].max()), last.arrived))
        elif last.kind == "gps" and alerting:
            self._alerts += self._movers.of_fixes(rows, last.arrived, radios)

    def _advance(self, clock: int) -> None:
        settings, day = self._conditions.settings, self._pulse.now // DAY_MS
        calendar = self._conditions.calendar
        closed = max(calendar.window_at(clock - settings.grace_ms).start, clock - 2 * DAY_MS)
        for found in self._pulse.advance(clock, self._radios):
            if isinstance(found, Alert):
                self._alerts.append(found)
            else:
                self._drop_minutes(before=closed)
                self._minutes.append(found)
        self._alerts += self._movers.ended(clock)
        in_use = self._radios.in_use(self._pulse.now) if self._pulse.now // DAY_MS != day else None
        if in_use is not None and len(in_use) < len(self._radios.heard):
            self._configure(in_use)

    def _drop_minutes(self, before: int) -> None:
        self._minutes = [minutes for minutes in self._minutes if minutes.last >= before]
