"""Joins and leaves from the log lines of access points and their controllers.

The patterns come from patterns.toml or from a feed's settings. `Joins` keeps the meaning of joins
and leaves where a log's lines alone would lose it.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import cache
from importlib import resources
from io import BufferedReader
from pathlib import Path
from typing import Any, ClassVar

from mobstream.files import GZIP_ERRORS
from mobstream.intake.feeds.feed import Feed, Origin, Recent, seconds_option
from mobstream.intake.feeds.syslog.header import HEADER, Clock, first_month, latest_arrival
from mobstream.intake.records import CHUNK_BYTES, Record
from mobstream.intake.times import INSTANT_S
from mobstream.model.events import MAX_DURATION_MS, SECOND_MS
from mobstream.model.ids import MAX_NAME_LENGTH
from mobstream.model.reasons import SKIPPED

EVENTS = ("join", "leave", "seen")
GROUPS = ("device", "ap", "radio", "rssi", "time", "account", "ssid", "timed_out")

_HEX = "[0-9A-Fa-f]"
_MAC = "(?:{})".format(
    "|".join(["[:-]".join([_HEX * 2] * 6), r"\.".join([_HEX * 4] * 3), _HEX * 12])
)
MAX_JOINS = 400_000  # Remembered at once. Set by hand, to bound memory.
# An AP gives up on a silent client after 5 minutes by default.
_STALE_LEAVE_S = 15 * 60
_SAME_LEAVE_S = 2  # hostapd logs a leave, and then its cause in another line.
_LONGEST_STAY_S = MAX_DURATION_MS / SECOND_MS
UNRELATED = SKIPPED + "log line is not a join or a leave"
LONG_LINE = "log line is longer than 8 KiB"
INCOMPLETE = "log line of a join or a leave lacks its client or its AP"
NO_SENDER = "log line does not say which AP sent it; see the feed's ap setting"
OLD_RADIO = SKIPPED + "leave is from a radio that the device has left for another of the same AP"
MAX_LINE = 8192
TIMEOUT_S = 8 * 3600.0  # A working day or a night, since nothing is heard of a device at rest.
# What stands where the host would: logread's facility and level, or a tag with no colon.
_NOT_A_HOST = re.compile(r"(?:daemon|user|local\d)\.[a-z]{3,7}|hostapd")


@dataclass(frozen=True, slots=True)
class Pattern:
    """The regular expressions that read one kind of log line as a join, leave or `seen`."""

    event: str
    first: re.Pattern[str]
    """Decides whether a line is this event."""
    others: tuple[re.Pattern[str], ...]
    """Each adds its groups if it is found, wherever in the line that is."""
    names_ap: bool
    """If not, the AP is whoever sent the line."""
    utc: bool


@cache
def built_in() -> dict[str, list[Pattern]]:
    """The patterns of each system, in the order in which to try them."""
    text = resources.files(__package__).joinpath("patterns.toml").read_text("utf-8")
    return {system: compile_patterns(table) for system, table in tomllib.loads(text).items()}


def compile_patterns(table: Mapping[str, Any]) -> list[Pattern]:
    """The patterns under the keys `join`, `leave` and `seen`. A bad one is a `ValueError`."""
    return [
        _compile(event, _listed(entry), bool(table.get("utc")))
        for event in EVENTS
        for entry in _listed(table.get(event) or [])
    ]


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _compile(event: str, texts: list[Any], utc: bool) -> Pattern:
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{event} must be a list of regular expressions")
    try:
        parts = [re.compile(text.replace("{mac}", _MAC), re.ASCII) for text in texts]
    except (re.error, OverflowError) as error:
        raise ValueError(f"{event} has a bad regular expression: {error}") from None
    groups = {group for part in parts for group in part.groupindex}
    if "device" not in groups:
        raise ValueError(f"{event} has a pattern with no group (?P<device>...)")
    if unknown := sorted(groups.difference(GROUPS)):
        raise ValueError(f"{event} has a group {unknown[0]}; the groups are {', '.join(GROUPS)}")
    return Pattern(event, parts[0], tuple(parts[1:]), "ap" in groups, utc)


@dataclass(slots=True)
class _Join:
    ts: float
    radio: str | None
    account: str | None
    ssid: str | None
    left: float | None = None

    def completed(self, record: Record) -> Record:
        """A later line of this stay, with the account and the SSID that it may lack."""
        known = {"account": self.account, "ssid": self.ssid}
        return {name: value for name, value in known.items() if value} | record


class Joins:
    """Remembers, in memory only, when and how each device last joined each AP."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._last: Recent[tuple[str, str], _Join] = Recent(MAX_JOINS)

    def add(self, record: Record, radio: str | None, records: list[Record]) -> bool:
        """Append what a join or a leave means. False for the leave of a radio already left."""
        key, ts = (record["device"], record["ap"]), record["ts"]
        if record["event"] == "join":
            self._last.put(key, _Join(ts, radio, record.get("account"), record.get("ssid")))
        elif (join := self._last[key]) and join.ts <= ts:
            if join.left is None:
                return self._continue(join, record, radio, records)
            if "timed_out" in record and ts - join.left <= _SAME_LEAVE_S:
                # Only the first leave counts, so the one that gives the cause must come first.
                record = join.completed(record) | {"ts": join.left - INSTANT_S}
        elif not join and record["event"] == "leave":
            self._last.put(key, _Join(ts, radio, None, None, left=ts))
        records.append(record)
        return True

    def _continue(
        self, join: _Join, record: Record, radio: str | None, records: list[Record]
    ) -> bool:
        if join.account or join.ssid:
            record = join.completed(record)
        if record["event"] == "leave":
            lasted_s = record["ts"] - join.ts
            if radio and join.radio and radio != join.radio and lasted_s <= _STALE_LEAVE_S:
                return False
            if not lasted_s and radio and radio == join.radio:
                # Events of one instant apply leave first, which would keep this stay open.
                record["ts"] += INSTANT_S
            elif self._timeout_s < lasted_s <= _LONGEST_STAY_S:
                # The leave alone would restore the stay only within its own window.
                whole = {name: record[name] for name in record.keys() - {"event", "rssi"}}
                records.append(whole | {"ts": join.ts, "duration_s": lasted_s})
            join.left = record["ts"]
        records.append(record)
        return True


class Syslog(Feed):
    """Tries the feed's own patterns, and then those of every system."""

    options: ClassVar[Mapping[str, Any]] = {"ap": "", "year": 0, "idle_timeout": ""} | {
        event: [] for event in EVENTS
    }
    timeout_s = TIMEOUT_S
    system: ClassVar[str | None] = None

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        super().__init__(settings, zone)
        if not re.fullmatch(r"0|2\d{3}", str(settings["year"]), re.ASCII):
            raise ValueError("year must be that of the file's first line, such as 2026")
        patterns = compile_patterns(settings)
        for system, known in built_in().items():
            if self.system in (None, system):
                patterns += known
        self._searches = [(pattern.first.search, pattern) for pattern in patterns]
        self._idle_s = seconds_option(settings, "idle_timeout") or None
        self._ap = str(settings["ap"])
        self._joins, self._live_clock = Joins(TIMEOUT_S), Clock(zone, live=True)
        self._file_clocks: Recent[Path, Clock] = Recent(1024)

    def read(
        self, stream: BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[list[Record]]:
        clock = self._live_clock if origin.live else self._file_clock(stream, origin)
        clock.arrive(origin)
        sender = origin.topic.rstrip("/").rpartition("/")[2]
        for text in _whole_lines(stream):
            if records := self._records(text, clock, sender, rejects):
                yield records

    def _file_clock(self, stream: BufferedReader, origin: Origin) -> Clock:
        """Only a file's end is known to be near its time of change, so it is read twice."""
        year = int(self.settings["year"])
        if not origin.file:
            return Clock(self.zone, False, year)
        # A followed file's backlog comes in pieces, and the order of lines runs through them.
        clock = self._file_clocks[origin.file] or Clock(self.zone, False, year)
        self._file_clocks.put(origin.file, clock)
        if not year and origin.file.is_file() and stream.seekable():
            start, changed = stream.tell(), latest_arrival(origin)
            if begins := first_month(_before_any_damage(stream), changed):
                clock.resume_near(*begins)
            stream.seek(start)
        return clock

    def _records(self, text: str, clock: Clock, sender: str, rejects: Counter[str]) -> list[Record]:
        records: list[Record] = []
        for line in text.split("\n"):
            if len(line) > MAX_LINE:
                rejects[LONG_LINE] += 1
                continue
            for search, pattern in self._searches:
                if match := search(line):
                    try:
                        record, radio = self._record(pattern, match, clock, sender)
                    except ValueError as error:
                        rejects[str(error)] += 1
                    else:
                        if not self._joins.add(record, radio, records):
                            rejects[OLD_RADIO] += 1
                    break
            else:
                if line.strip():
                    rejects[UNRELATED] += 1
        return records

    def _record(
        self, pattern: Pattern, match: re.Match[str], clock: Clock, sender: str
    ) -> tuple[Record, str | None]:
        """The event and its radio. A `ValueError` gives the reason for none."""
        line, found = match.string, match.groupdict()
        for other in pattern.others:
            if more := other.search(line):
                found.update(more.groupdict())
        # Every part of a header is optional, so it always matches.
        header = HEADER.match(line, 0, match.start()).groups()  # type: ignore[union-attr]
        device, ap, time = found.get("device"), found.get("ap"), found.get("time")
        if not device or (pattern.names_ap and not ap):
            raise ValueError(INCOMPLETE)
        if not (ap := ap or self._ap):
            ap = header[-1] if header[-1] and not _NOT_A_HOST.fullmatch(header[-1]) else sender
            if not ap:
                raise ValueError(NO_SENDER)
        ts = clock.read_iso(time) if time else clock.read(header, pattern.utc)
        record = {"type": "assoc", "ts": ts, "device": device, "ap": ap, "event": pattern.event}
        if rssi := found.get("rssi"):
            record["rssi"] = rssi
        for name in ("account", "ssid"):
            if (value := found.get(name)) and len(value) <= MAX_NAME_LENGTH:
                record[name] = value
        if found.get("timed_out") and pattern.event == "leave":
            record |= {"timed_out": True, "idle_s": self._idle_s}
        return record, found.get("radio")


class Hostapd(Syslog):
    """The log of hostapd."""

    system = "hostapd"


class Aruba(Syslog):
    """The log of an Aruba controller."""

    system = "aruba"


class Cisco(Syslog):
    """The log of a Cisco controller."""

    system = "cisco"


class Unifi(Syslog):
    """The log of UniFi APs."""

    system = "unifi"


def _whole_lines(stream: BufferedReader) -> Iterator[str]:
    """Runs of whole lines. Of a line that is too long, only enough is kept to tell that it is."""
    rest = b""
    while chunk := stream.read(CHUNK_BYTES):
        lines, _, rest = (rest + chunk).rpartition(b"\n")
        rest = rest[: 4 * MAX_LINE + 4]
        yield lines.decode(errors="replace").replace("\r", "")
    yield rest.decode(errors="replace").replace("\r", "")


def _before_any_damage(stream: BufferedReader) -> Iterator[str]:
    """The second reading meets the damage again, and reports it."""
    with suppress(*GZIP_ERRORS):
        yield from _whole_lines(stream)
