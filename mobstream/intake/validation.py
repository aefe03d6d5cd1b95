"""Every feed's records, checked and turned into arrays of events. What is wrong is counted."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, Protocol

import msgspec
import numpy as np

from mobstream.intake.columns import (
    SHAPES,
    BareAssoc,
    BatchColumns,
    Codes,
    ColumnBatch,
    Columns,
    Shape,
    ShapedColumns,
    numbers,
)
from mobstream.intake.dates import ROLLED_OVER, Dates
from mobstream.intake.records import Record
from mobstream.intake.spans import start_and_duration
from mobstream.model import events as ev
from mobstream.model.events import SPECTRUM, Array, Events, concatenate, is_reading

# The limits of what is accepted. They are set by hand, wide enough for any real measurement.
MAX_BINS = 65_536
MAX_MHZ = 1e6
MAX_LEVEL_DB = 300  # Either side of 0, so that hundredths of a decibel fit in 16 bits.
EARLIEST_MS = 946_684_800_000  # 2000-01-01
MAX_AHEAD_MS = 5 * ev.MINUTE_MS  # How far a sender's clock may be ahead of ours.
MAX_READINGS = 1024  # In one scan.
MAX_METRES = 1e8
NO_READING = "reading set aside: rssi is not a signal strength in dBm"
STALE = "retained message is stale or has no time"
NUMERIC = {"ts", "rssi", "duration_s", "timeout_s", "heading", "start_mhz", "step_mhz"}
NUMERIC |= {"lat", "lon", "x", "y", "accuracy_m", "idle_s", "end"}
LENIENT = {"account", "ssid", "timed_out", "idle_s"}
"""A fault in one of these costs only the field: a sender may mean something else by the name."""
FIELDS = NUMERIC | LENIENT | {"type", "device", "ap", "event", "peer", "dbm"}
CLIENT_SSID = "client_ssid"
"""In a feed's scan, the network that the device is on. `ssid` might be that of an AP it heard."""
AT_EXCLUDED_SSID = "ssid is excluded"
_TRUE = {"true", "t", "yes", "y", "1", "1.0"}


def spectrum_rows(columns: Columns, ts: Array, ap: Array) -> ev.SpectrumBins:
    """A row for each frequency bin of the valid spectrum records. The others are rejected."""
    start_mhz, step_mhz = columns.numbers("start_mhz"), columns.numbers("step_mhz")
    columns.reject(
        ~((start_mhz >= 0) & (start_mhz < MAX_MHZ)), "start_mhz is missing or out of range"
    )
    columns.reject(
        ~((step_mhz > 2e-6) & (step_mhz < MAX_MHZ)), "step_mhz is missing or out of range"
    )
    captures = []
    for index, value in enumerate(columns.values("dbm")):
        if not columns.ok[index]:
            continue
        dbm = _levels(value)
        if not 1 < len(dbm) <= MAX_BINS or not (np.abs(dbm) <= MAX_LEVEL_DB).all():
            columns.rejects[f"dbm is not a list of 2 to {MAX_BINS:,} levels"] += 1
            continue
        rows = np.empty(len(dbm), SPECTRUM)
        rows["ts"], rows["ap"], rows["centi_dbm"] = ts[index], ap[index], np.rint(dbm * 100)
        rows["hz"] = np.rint((start_mhz[index] + step_mhz[index] * np.arange(len(dbm))) * 1e6)
        rows["first"] = np.arange(len(dbm)) == 0
        captures.append(rows)
    return concatenate(captures, SPECTRUM)


def _levels(value: object) -> Array:
    """From a list, or from the same as JSON text in a cell."""
    if isinstance(value, str):
        try:
            value = msgspec.json.decode(value)
        except (ValueError, RecursionError):
            value = None
    return numbers(value[: MAX_BINS + 1])[0] if isinstance(value, list) else np.empty(0)


class Names(Protocol):
    """Gives the ids of names. `pseudonyms.Ids` is the implementation."""

    devices: Codes
    aps: Codes
    radios: Codes
    excluded_ssids: Codes | None
    """1 for a network that is left out, and otherwise 0. None if none is."""

    def accounts(self, columns: Columns, device: Array) -> Array:
        """The id of each record's account, or 0."""

    def ration(self, now_ms: int) -> None:
        """Limit the new devices and AP names that are taken from now until the next call."""

    def screen(self, events: Events, rejects: Counter[str]) -> Events:
        """Leave out what must not be stored."""


def _keywords(codes: dict[str, int], default: int | None = None) -> Codes:
    def convert(value: object) -> int:
        word = "" if value is None else str(value).strip().lower()
        code = codes.get(word) if word else default
        if code is None:
            *others, last = codes
            raise ValueError(f"is not {', '.join(others)} or {last}" if word else "is missing")
        return code

    return Codes(convert)


_TYPES = _keywords({kind: code for code, kind in enumerate(ev.KINDS)})
_ACTIONS = _keywords(
    {"join": ev.JOIN, "leave": ev.LEAVE, "seen": ev.SEEN, "concurrent": ev.CONCURRENT},
    default=ev.SEEN,
)


def _by_kind(records: Sequence[Any], rejects: Counter[str]) -> Iterator[tuple[str, Columns]]:
    if isinstance(records, ColumnBatch):
        yield records.kind, BatchColumns(records, rejects)
        return
    types = set(map(type, records))
    groups = dict.fromkeys(types, records) if len(types) == 1 else _by_type(records, types)
    for kind, shape in (("assoc", BareAssoc), *SHAPES.items()):
        if shape in groups:
            yield kind, ShapedColumns(groups.pop(shape), rejects)
    for records in groups.values():
        batch = Columns(records, set().union(*records), rejects)
        codes = batch.codes("type", _TYPES)
        for code, kind in enumerate(ev.KINDS):
            if (mask := codes == code).any():
                yield kind, batch.subset(mask)


def _by_type(records: Sequence[Any], types: set[type]) -> dict[type, Sequence[Any]]:
    groups: dict[type, Any] = {each: [] for each in types}
    for record in records:
        groups[type(record)].append(record)
    return groups


@dataclass(frozen=True)
class Validator:
    """Checks records against the time at which they arrive."""

    names: Names
    zone: tzinfo | None
    now_ms: int
    fresh_from_ms: int | None = None
    """For retained messages: anything older is a broker's memory, not an observation."""
    timeout_s: float | None = None
    """Of all the feed's stays."""
    usual_timeout_s: float | None = None
    """Otherwise, of those whose record has none."""
    margin_ms: int = 0
    """How much later than `now_ms` it may really be, while the host's clock is in doubt."""
    day_first: bool | None = None
    """The order of day and month, if the feed's settings give it."""

    def decode(
        self, records: Sequence[Record | Shape], rejects: Counter[str], dates: Dates | None = None
    ) -> Events:
        """The valid records as rows, by kind. Each other one is counted under its first fault.

        `dates` is for a file that is decoded in several calls.
        """
        dates = dates or Dates(self.day_first)
        events: Events = {}
        for kind, columns in _by_kind(records, rejects):
            ts, duration_ms = self._times(kind, columns, dates)
            if kind == "spectrum":
                rows = spectrum_rows(columns, ts, columns.codes("ap", self.names.aps))
            else:
                device = columns.codes("device", self.names.devices)
                if kind in ("scan", "gps"):
                    rows = (self._scan if kind == "scan" else self._gps)(columns, ts, device)
                else:
                    read = self._assoc if kind == "assoc" else self._contact
                    rows = read(columns, ts, device, duration_ms)
            if len(rows):
                events[kind] = np.append(events[kind], rows) if kind in events else rows
        return self.names.screen(events, rejects)

    def _times(self, kind: str, columns: Columns, dates: Dates) -> tuple[Array, Array]:
        """Each record's start, and its duration or NaN. An end in the future is clipped."""
        now_ms = self.now_ms + self.margin_ms
        ts, duration_ms, faults = start_and_duration(
            columns, self.zone, dates, lasting=kind in ("assoc", "contact")
        )
        if kind == "gps":
            valid, stated = (ts >= EARLIEST_MS) & (ts <= now_ms + MAX_AHEAD_MS), ts
            ts = dates.unrolled(stated, valid, now_ms)
            if corrected := int(np.count_nonzero(ts > stated)):
                columns.rejects[ROLLED_OVER] += corrected
        if self.fresh_from_ms is not None:
            columns.reject(~(ts >= self.fresh_from_ms), STALE)
        for key, its_faults in faults.items():
            columns.reject_faults(key, its_faults)
        columns.reject(ts < EARLIEST_MS, "ts is before the year 2000")
        columns.reject(ts > now_ms + MAX_AHEAD_MS, "ts is in the future")
        columns.reject(duration_ms < 0, "duration_s is negative")
        duration_ms = np.minimum(duration_ms, np.maximum(now_ms - ts, 0))
        columns.reject(duration_ms > ev.MAX_DURATION_MS, "duration_s is longer than 14 days")
        return ts, duration_ms

    def _exclude_ssids(self, columns: Columns, key: str) -> None:
        if (excluded := self.names.excluded_ssids) and key in columns.keys:
            columns.reject(columns.coded(key, excluded) > 0, AT_EXCLUDED_SSID)

    def _assoc(
        self, columns: Columns, ts: Array, device: Array, duration_ms: Array
    ) -> ev.Associations:
        self._exclude_ssids(columns, "ssid")
        ap = columns.codes("ap", self.names.aps)
        action = columns.codes("event", _ACTIONS)
        whole = ~np.isnan(duration_ms)
        if "end" in columns.keys:  # A session that is still open.
            sessions = columns.has("end") & ~np.fromiter(map(bool, columns.values("event")), bool)
            action = np.where(sessions, ev.JOIN, action)
        stated_s = columns.numbers("timeout_s")
        timeout_s = np.where(np.isnan(stated_s), self.usual_timeout_s or 0, stated_s)
        if self.timeout_s:
            timeout_s[:] = self.timeout_s
        rssi_dbm, faults = numbers(columns.numeric("rssi"))
        unusable = ~np.isnan(rssi_dbm) & ~is_reading(rssi_dbm)
        unusable[list(faults)] = True
        columns.rejects[NO_READING] += int(np.count_nonzero(unusable & columns.ok))
        return columns.rows(
            ev.ASSOC,
            ts=ts,
            device=device,
            action=np.where(whole, ev.WHOLE_STAY, action),
            duration_ms=np.where(whole, duration_ms, 0),
            ap=ap,
            idle_s=_idle_s(columns) * (whole | (action == ev.LEAVE)),
            account=self.names.accounts(columns, device),
            timeout_s=np.ceil(timeout_s.clip(0, ev.MAX_TIMEOUT_S)),
            rssi_dbm=np.where(is_reading(rssi_dbm), rssi_dbm, np.nan),
        )

    def _scan(self, columns: Columns, ts: Array, device: Array) -> ev.ScanReadings:
        self._exclude_ssids(columns, CLIENT_SSID)
        heading_deg = columns.numbers("heading") % 360
        scans = columns.values("rssi")
        one_reading = np.zeros(len(scans), bool)
        if set(map(type, scans)) != {dict}:
            aps = columns.values("ap")
            one_reading = np.array([ap not in (None, "") for ap in aps])
            scans = list(map(_readings, scans, aps))
        sizes = np.fromiter(map(len, scans), np.int64, len(scans))
        columns.reject(sizes == 0, "scan has no readings: rssi must map each AP to its dBm")
        columns.reject(sizes > MAX_READINGS, f"scan has more than {MAX_READINGS} readings")
        scans = list(itertools.compress(scans, columns.ok.data))
        owner = np.repeat(np.flatnonzero(columns.ok), sizes[columns.ok])
        radio = self.names.radios.of(list(itertools.chain.from_iterable(scans)))
        values = list(itertools.chain.from_iterable(map(dict.values, scans)))
        readings = Columns([{}] * len(values), set(), columns.rejects)
        readings.reject(radio < 0, "reading set aside: its AP has no usable name")
        if list in set(map(type, values)):
            rssi_dbm, unusable = _mean_samples(values)
            columns.rejects[NO_READING] += int(unusable[readings.ok].sum())
            readings.ok &= ~np.isnan(rssi_dbm)
        else:
            rssi_dbm, _ = numbers(values)
            readings.reject(~is_reading(rssi_dbm), NO_READING)
        has_reading = np.bincount(owner[readings.ok], minlength=len(ts)) > 0
        columns.reject(~has_reading & ~one_reading, "scan has no usable reading")
        return readings.rows(
            ev.SCAN,
            ts=ts[owner],
            device=device[owner],
            radio=radio,
            rssi_dbm=rssi_dbm,
            heading_deg=_known(heading_deg)[owner],
            alone=sizes[owner] == 1,
        )

    def _gps(self, columns: Columns, ts: Array, device: Array) -> ev.Fixes:
        lat, lon, x, y, accuracy_m = map(columns.numbers, ("lat", "lon", "x", "y", "accuracy_m"))
        on_globe, on_plan = ~np.isnan(lat) & ~np.isnan(lon), ~np.isnan(x) & ~np.isnan(y)
        columns.reject(~on_globe & ~on_plan, "gps needs lat and lon, or x and y")
        columns.reject((abs(lat) > 90) | (abs(lon) > 180), "lat or lon is out of range")
        columns.reject((lat == 0) & (lon == 0), "no fix: lat and lon are both 0")
        columns.reject((abs(x) > MAX_METRES) | (abs(y) > MAX_METRES), "x or y is out of range")
        # Phones report an invalid fix with a negative accuracy, and an unknown accuracy as 0.
        columns.reject(accuracy_m < 0, "no fix: accuracy_m is negative")
        return columns.rows(
            ev.GPS,
            ts=ts,
            device=device,
            accuracy_m=np.where(accuracy_m > 0, accuracy_m, np.nan),
            lat=_known(lat, on_globe),
            lon=_known(lon, on_globe),
            x=_known(x, on_plan),
            y=_known(y, on_plan),
        )

    def _contact(
        self, columns: Columns, ts: Array, device: Array, duration_ms: Array
    ) -> ev.Contacts:
        peer = columns.codes("peer", self.names.devices)
        columns.reject(peer == device, "peer is the device itself")
        columns.reject(np.isnan(duration_ms), "duration_s is missing")
        return columns.rows(
            ev.CONTACT,
            ts=ts,
            device=np.minimum(device, peer),
            peer=np.maximum(device, peer),
            duration_ms=duration_ms,
        )


def _idle_s(columns: Columns) -> Array:
    """The stated seconds, or `IDLE_UNSTATED` for a record that only says it timed out, or 0."""
    idle_s = np.zeros(len(columns.ok), np.uint16)
    if "timed_out" in columns.keys:
        flags = columns.values("timed_out")
        for row in itertools.compress(range(len(flags)), flags):
            if (
                isinstance(flag := flags[row], str | int | float)
                and str(flag).strip().lower() in _TRUE
            ):
                idle_s[row] = ev.IDLE_UNSTATED
    if "idle_s" in columns.keys:
        stated_s, _ = numbers(columns.numeric("idle_s"))
        if (stated := stated_s > 0).any():
            idle_s[stated] = np.ceil(stated_s[stated]).clip(max=ev.IDLE_UNSTATED - 1)
    return idle_s


def _known(column: Array, mask: Array | bool = True) -> Array:
    """One bit pattern for NaN and one for zero, since events are compared as bytes."""
    return np.where(mask & ~np.isnan(column), column + 0.0, np.nan)


def _mean_samples(values: list[Any]) -> tuple[Array, Array]:
    """The mean of each list's distinct strengths, or NaN; and how many samples are no strength.

    That is all that positioning takes from a list, so one row stands for any number of samples.

    >>> _mean_samples([[-50, -50, -60, 0], -70, []])
    (array([-55., -70.,  nan]), array([1, 0, 0]))
    """
    samples = [value[:MAX_READINGS] if type(value) is list else [value] for value in values]
    owner = np.repeat(np.arange(len(samples)), list(map(len, samples)))
    dbm, _ = numbers(list(itertools.chain.from_iterable(samples)))
    usable = is_reading(dbm)
    # The list's number above the strength's bits, so that one sort finds the repeats.
    keys = ev.distinct(owner[usable] << 32 | dbm[usable].astype(np.float32).view(np.uint32))
    total = np.bincount(keys >> 32, keys.astype(np.uint32).view(np.float32), len(samples))
    count = np.bincount(keys >> 32, minlength=len(samples))
    mean_dbm = total / np.where(count, count, np.nan)
    return mean_dbm, np.bincount(owner[~usable], minlength=len(samples))


def _readings(rssi: object, ap: object) -> dict[Any, Any]:
    """The readings of a scan: an object, the same as JSON text in a cell, or one AP's."""
    if isinstance(rssi, str) and rssi.lstrip().startswith("{"):
        try:
            return msgspec.json.decode(rssi, type=dict)
        except (ValueError, RecursionError):
            return {}
    if isinstance(rssi, dict):
        return rssi
    return {ap: rssi} if ap != "" and isinstance(ap, str | int | float) else {}
