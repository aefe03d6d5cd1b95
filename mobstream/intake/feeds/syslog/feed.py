"""Joins and leaves from the log lines of access points and their controllers.

The patterns come from patterns.toml or from a feed's settings.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import cache, lru_cache
from importlib import resources
from io import BufferedReader
from pathlib import Path
from typing import Any, ClassVar

from mobstream.files import GZIP_ERRORS
from mobstream.intake.feeds.feed import Feed, Origin, Recent, seconds_option
from mobstream.intake.feeds.syslog import journal
from mobstream.intake.feeds.syslog.clock import Clock, first_month, latest_arrival
from mobstream.intake.feeds.syslog.header import headers
from mobstream.intake.feeds.syslog.joins import Joins
from mobstream.intake.records import CHUNK_BYTES, Record
from mobstream.model.ids import MAX_NAME_LENGTH
from mobstream.model.reasons import SKIPPED

EVENTS = ("join", "leave", "seen")
GROUPS = ("device", "ap", "radio", "bssid", "rssi", "time", "account", "ssid", "timed_out")

_HEX = "[0-9A-Fa-f]"
_MAC = "(?:{})".format(
    "|".join(
        [
            "[:-]".join([_HEX + "{1,2}+"] * 6),
            "[.-]".join([_HEX * 4] * 3),
            "[:-]?".join([_HEX * 6] * 2),
        ]
    )
)
MAX_BSSIDS = 400_000  # Remembered at once. Set by hand, to bound memory.
UNRELATED = SKIPPED + "log line is not a join or a leave"
LONG_LINE = "log line is longer than 8 KiB"
INCOMPLETE = "log line of a join or a leave lacks its client or its AP"
NO_SENDER = "log line does not say which AP sent it; see the feed's ap setting"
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
    details: tuple[str, ...]
    """Its groups that go into the record as they are."""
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
    details = tuple(name for name in ("rssi", "account", "ssid") if name in groups)
    return Pattern(event, parts[0], tuple(parts[1:]), "ap" in groups, details, utc)


@lru_cache(maxsize=16_384)
def _is_host(word: str) -> bool:
    return not _NOT_A_HOST.fullmatch(word)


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
        self._networks: Recent[str, tuple[str, str | None]] = Recent(MAX_BSSIDS)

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
        lines = text.split("\n")
        for line in map(journal.plain_line, lines) if journal.MARK in text else lines:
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
                        if reason := self._joins.add(record, radio, records):
                            rejects[reason] += 1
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
        device, ap = found.get("device"), found.get("ap")
        if not device or (pattern.names_ap and not ap):
            raise ValueError(INCOMPLETE)
        time = found.get("time")
        before = [] if time and ap else headers(line, match.start())
        if not (ap := ap or self._ap):
            host = before[-1][-1]
            if not (ap := host if host and _is_host(host) else sender):
                raise ValueError(NO_SENDER)
        ts = clock.read(before, pattern.utc, time)
        record = {"type": "assoc", "ts": ts, "device": device, "ap": ap, "event": pattern.event}
        for name in pattern.details:
            if (value := found.get(name)) and len(value) <= MAX_NAME_LENGTH:
                record[name] = value
        if pattern.event == "leave" and found.get("timed_out"):
            record |= {"timed_out": True, "idle_s": self._idle_s}
        if bssid := found.get("bssid"):
            self._complete_from_bssid(record, bssid, line)
        return record, bssid or found.get("radio")

    def _complete_from_bssid(self, record: Record, bssid: str, line: str) -> None:
        """A BSSID is one network at one AP, so a line that names them serves for later lines."""
        ap, ssid = self._networks[bssid] or ("", None)
        if record["ap"] != ap:
            if record["event"] != "leave":
                self._networks.put(bssid, (record["ap"], record.get("ssid")))
                return
            # Nothing but a space may part the AP's name from the reason for a leave.
            if not ap or f"{bssid}-{ap} " not in line + " ":
                return
            record["ap"] = ap
        if "ssid" in record:
            self._networks.put(bssid, (ap, record["ssid"]))
        elif ssid:
            record["ssid"] = ssid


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
