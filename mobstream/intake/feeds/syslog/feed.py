"""Joins and leaves from the log lines of access points and their controllers."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo
from functools import cached_property, lru_cache
from io import BufferedReader
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mobstream.files import GZIP_ERRORS, GZIP_MAGIC
from mobstream.intake.feeds import rows
from mobstream.intake.feeds.feed import Feed, Origin, Recent, seconds_option
from mobstream.intake.feeds.syslog import journal, scanner
from mobstream.intake.feeds.syslog.blocks import side_by_side, whole_lines
from mobstream.intake.feeds.syslog.clock import Clock, first_month, latest_arrival
from mobstream.intake.feeds.syslog.header import headers
from mobstream.intake.feeds.syslog.joins import LINE, Joins
from mobstream.intake.feeds.syslog.matcher import Unsupported
from mobstream.intake.feeds.syslog.patterns import (
    EVENTS,
    MAX_LINE,
    Pattern,
    built_in,
    compile_patterns,
)
from mobstream.model.events import Array, run_starts
from mobstream.model.ids import MAX_NAME_LENGTH
from mobstream.model.reasons import SKIPPED

UNRELATED = SKIPPED + "log line is not a join or a leave"
LONG_LINE = "log line is longer than 8 KiB"
INCOMPLETE = "log line of a join or a leave lacks its client or its AP"
NO_SENDER = "log line does not say which AP sent it; see the feed's ap setting"
LEAST_SCANNED_BYTES = 1 << 17  # Less text is read line by line. Set by hand.
TIMEOUT_S = 8 * 3600.0  # A working day or a night, since nothing is heard of a device at rest.
# What stands where the host would: logread's facility and level, or a tag with no colon.
_NOT_A_HOST = re.compile(r"(?:daemon|user|local\d)\.[a-z]{3,7}|hostapd")


_DETAILS = ("account", "ssid", "rssi")
_EVENT = {event: rows.EVENTS.index(event) for event in EVENTS}
_MARK = journal.MARK.encode()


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
        self._ap = str(settings["ap"])
        self._joins = Joins(TIMEOUT_S, seconds_option(settings, "idle_timeout"))
        self._live_clock = Clock(zone, live=True)
        self._file_clocks: Recent[Path, Clock] = Recent(1024)

    def read(
        self, stream: BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[Sequence[Any]]:
        clock = self._live_clock if origin.live else self._file_clock(stream, origin)
        clock.arrive(origin)
        sender = origin.topic.rstrip("/").rpartition("/")[2]
        joins, texts = self._joins, whole_lines(stream)
        joins.waiting = 0  # What is left of a reading that failed is not this one's.
        try:
            for part in texts if origin.live else side_by_side(self._scanned, texts):
                if isinstance(part, bytes):
                    self._add_text(part, clock, sender, rejects)
                else:
                    self._add_block(part, clock, sender, rejects)
                if joins.is_due():
                    yield joins.take()
        except GZIP_ERRORS:
            yield joins.take()
            raise
        if records := joins.take():
            yield records

    def is_lines(self, message: bytes) -> bool:
        return _MARK not in message and not message.startswith(GZIP_MAGIC)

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
            if begins := first_month(_dates_before_any_damage(stream), changed):
                clock.resume_near(*begins)
            stream.seek(start)
        return clock

    @cached_property
    def _scanner(self) -> scanner.Scanner | None:
        with suppress(Unsupported):
            return scanner.Scanner([pattern for _, pattern in self._searches])
        return None

    def _scanned(self, text: bytes) -> scanner.Block | bytes:
        if len(text) < LEAST_SCANNED_BYTES or _MARK in text or not self._scanner:
            return text
        return self._scanner.block(text)

    def _add_text(self, text: bytes, clock: Clock, sender: str, rejects: Counter[str]) -> None:
        lines = text.decode(errors="replace").replace("\r", "").split("\n")
        said, texts = [], []
        for line in map(journal.plain_line, lines) if _MARK in text else lines:
            if line and (row := self._said(line, clock, sender, rejects)):
                said.append(row)
                texts.append(line)
        if said:
            self._joins.add(np.array(said, LINE), texts.__getitem__, rejects)

    def _add_block(
        self, block: scanner.Block, clock: Clock, sender: str, rejects: Counter[str]
    ) -> None:
        """The clock reads the first line of each run of one hour. The others teach it nothing."""
        if block.unrelated:
            rejects[UNRELATED] += block.unrelated
        said, odd = self._columns(block, sender)
        kept = np.ones(len(said), bool)
        firsts = np.flatnonzero(run_starts(block.hour, odd) | odd).tolist()
        for first, stop in pairwise([*firsts, len(said)]):
            for at in range(first, stop):
                if not (row := self._said(block.line(at), clock, sender, rejects)):
                    kept[at] = False
                    continue
                said[at] = row
                if at + 1 < stop and clock.is_steady(row[0]):
                    times = block.times(slice(at, stop), round(row[0] - block.within_s[at]))
                    if times[0] == row[0]:
                        said["ts"][at:stop] = times
                        break
        places = np.flatnonzero(kept)
        self._joins.add(said.take(places), lambda row: block.line(places[row]), rejects)

    def _columns(self, block: scanner.Block, sender: str) -> tuple[Array, Array]:
        """What `_said` gives for each line but for its time, and which lines it is left to."""
        names, found = self._joins.names, dict(zip(scanner.WORDS, block.found.T, strict=True))
        number = np.fromiter(map(names.__getitem__, block.words), np.int32)
        short = np.fromiter(map(len, block.words), np.intp) <= MAX_NAME_LENGTH
        said, patterns = np.zeros(len(block.pattern), LINE), [one for _, one in self._searches]
        for name in ("device", "ap", "bssid", *_DETAILS):
            said[name] = (number * short if name in _DETAILS else number)[found[name]]
        said["radio"] = np.where(said["bssid"], said["bssid"], number[found["radio"]])
        said["event"] = np.array([_EVENT[one.event] for one in patterns])[block.pattern]
        said["timed_out"] = (said["event"] == rows.LEAVE) & (found["timed_out"] > 0)
        unnamed = said["ap"] == 0
        hosts, which = np.unique(found["host"][unnamed], return_inverse=True)
        senders = [names[self._sending_ap(block.words[host], sender)] for host in hosts.tolist()]
        said["ap"][unnamed] = np.array(senders, np.int32)[which]
        incomplete = unnamed & np.array([one.names_ap for one in patterns])[block.pattern]
        return said, incomplete | (said["device"] == 0) | (said["ap"] == 0)

    def _sending_ap(self, host: str | None, sender: str) -> str:
        return self._ap or (host if host and _is_host(host) else sender)

    def _said(
        self, line: str, clock: Clock, sender: str, rejects: Counter[str]
    ) -> tuple[Any, ...] | None:
        """The line as a `LINE`. If it is none, the reason is counted."""
        if len(line) > MAX_LINE:
            rejects[LONG_LINE] += 1
            return None
        for search, pattern in self._searches:
            if match := search(line):
                try:
                    return self._row(pattern, match, clock, sender)
                except ValueError as error:
                    rejects[str(error)] += 1
                    return None
        if line.strip():
            rejects[UNRELATED] += 1
        return None

    def _row(
        self, pattern: Pattern, match: re.Match[str], clock: Clock, sender: str
    ) -> tuple[Any, ...]:
        """A `ValueError` gives the reason for none."""
        line, found = match.string, match.groupdict()
        for other in pattern.others:
            if more := other.search(line):
                found.update(more.groupdict())
        get, names = found.get, self._joins.names
        device, ap, time = get("device"), get("ap"), get("time")
        if not device or (pattern.names_ap and not ap):
            raise ValueError(INCOMPLETE)
        before = [] if time and ap else headers(line, match.start())
        if not (ap := ap or self._sending_ap(before[-1][-1], sender)):
            raise ValueError(NO_SENDER)
        ts, bssid = clock.read(before, pattern.utc, time), names[get("bssid") or ""]
        details = [
            names[value] if value and len(value) <= MAX_NAME_LENGTH else 0
            for value in map(get, _DETAILS)
        ]
        radio, event = bssid or names[get("radio") or ""], _EVENT[pattern.event]
        timed_out = event == rows.LEAVE and bool(get("timed_out"))
        return ts, names[device], names[ap], *details, radio, bssid, event, timed_out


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


def _dates_before_any_damage(stream: BufferedReader) -> Iterator[str]:
    """The second reading meets the damage again, and reports it."""

    def dates(text: bytes) -> str:
        if len(text) < LEAST_SCANNED_BYTES:
            return text.decode(errors="replace").replace("\r", "")
        return scanner.telling_dates(text)

    with suppress(*GZIP_ERRORS):
        yield from side_by_side(dates, whole_lines(stream))
