"""Cuts a block of a log into columns, with the feed's own patterns. It remembers nothing.

Only the usual lines are cut: those in ASCII, with one header, whose stamp has a clock time.
Others are marked as odd, and left to be read one by one.
"""

import re
import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobstream.intake.feeds.syslog import header
from mobstream.intake.feeds.syslog.clock import LAST_LINES, MONTH_AND_DAY
from mobstream.intake.feeds.syslog.matcher import Programs, compiled, match, room_for, search
from mobstream.intake.feeds.syslog.patterns import GROUPS, MAX_LINE, Pattern
from mobstream.intake.feeds.text import (
    NEWLINE,
    byte_at,
    hashed,
    padded,
    slot_of,
    whole_number,
    within_hour_s,
)
from mobstream.intake.times import MONTHS
from mobstream.kernels import inner
from mobstream.model.events import Array, run_starts

ODD, UNRELATED, EMPTY = -1, -2, -3
WORDS = (*(group for group in GROUPS if group != "time"), "host")
_GROUPS = (*WORDS, "time", "epoch", "hour", "second", "year", "zone", "weekday", "iso", "iso_zone")
_HOST, _TIME, _EPOCH, _HOUR, _SECOND, _YEAR, _ZONE, _, _ISO, _ISO_ZONE = range(
    2 * len(WORDS) - 2, 2 * len(_GROUPS), 2
)
_AP = 2 * WORDS.index("ap")
_HEADER, _MAY_HOLD_HEADER, _INNER, _ISO_TIME, _FIRST_PART = range(5)
_ISO_HOUR = re.compile(r"\d{4}-\d\d-\d\dT\d\d:", re.ASCII)
_ISO_COLON = len("2026-10-05T09")
_MONTH_CODES = [int.from_bytes(name.encode(), "little") for name in MONTHS]


class Block(NamedTuple):
    """Its arrays have a row for each line that a pattern fits, or that is odd."""

    text: bytes
    unrelated: int
    """How many other lines are not empty."""
    starts: Array
    stops: Array
    pattern: Array
    """Its number, or `ODD`."""
    words: list[str]
    found: Array
    """For each of `WORDS`, a place in `words`. The first of those is empty."""
    hour: Array
    """A hash of the stamp without its minutes and seconds."""
    within_s: Array
    within_us: Array
    """The same for a stamp in ISO 8601, which Python rounds in another way. Otherwise it is -1."""

    def line(self, row: int) -> str:
        return self.text[self.starts[row] : self.stops[row]].decode(errors="replace")

    def times(self, rows: slice, hour_start_s: int) -> Array:
        """Epoch seconds of rows that are all in one hour, to the bit as `Clock` gives them."""
        if self.within_us[rows.start] < 0:
            return hour_start_s + self.within_s[rows]
        return np.asarray((hour_start_s * 10**6 + self.within_us[rows]) / 1e6)


class Scanner:
    """Raises `Unsupported` if a pattern is."""

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        parts = [header.HEADER, header.TIME_OR_PRIORITY, header.INNER, _ISO_HOUR]
        # For each pattern, its first part and whether it is in UTC; and then the end.
        table = []
        for pattern in patterns:
            table.append((len(parts), pattern.utc))
            parts += [pattern.first, *pattern.others]
        self._patterns = np.array([*table, (len(parts), False)], np.int64)
        self._has = np.array([[name in part.groupindex for name in _GROUPS] for part in parts])
        self._programs, self._seed = compiled(parts, _GROUPS), secrets.randbits(62)

    def block(self, text: bytes) -> Block:
        text, eights, starts, stops = _lines(text)
        pattern = np.full(len(starts), UNRELATED)
        pattern[stops - starts > MAX_LINE] = ODD
        codes = np.frombuffer(text, np.uint8)
        if not text.isascii():
            pattern[stops.searchsorted(np.flatnonzero(codes > 127))] = ODD
        spans = np.empty((len(starts), 2 * len(WORDS)), np.int32)
        hour, within_us = np.empty((2, len(starts)), np.int64)
        within_s = np.empty(len(starts))
        _scan(
            self._programs, self._patterns, self._has, self._seed, eights, starts, stops,
            *room_for(self._programs), pattern, spans, hour, within_s, within_us,
        )  # fmt: skip
        rows = np.flatnonzero(pattern >= ODD)
        spans[pattern == ODD] = 0
        words, found = self._words(text, eights, spans[rows].reshape(-1, 2))
        return Block(
            text, int(np.count_nonzero(pattern == UNRELATED)), starts[rows], stops[rows],
            pattern[rows], words, found.reshape(-1, len(WORDS)), hour[rows], within_s[rows],
            within_us[rows],
        )  # fmt: skip

    def _words(self, text: bytes, eights: Array, spans: Array) -> tuple[list[str], Array]:
        found, firsts = np.zeros(len(spans), np.intp), np.empty(len(spans) + 1, np.intp)
        slots = np.zeros(
            2 << int(np.count_nonzero(spans[:, 1] > spans[:, 0])).bit_length(), np.int32
        )
        hashes = np.empty(len(spans) + 1, np.int64)
        count = _distinct(eights, spans, self._seed, slots, hashes, firsts, found)
        starts, stops = spans[firsts[1:count]].T.tolist()
        return ["", *[text[a:b].decode() for a, b in zip(starts, stops, strict=True)]], found


def _lines(text: bytes) -> tuple[bytes, Array, Array, Array]:
    text, eights = padded(text.replace(b"\r", b""))
    stops = np.flatnonzero(np.frombuffer(text, np.uint8) == NEWLINE)
    return text, eights, np.append(0, stops[:-1] + 1), stops


_DATED = compiled([re.compile(MONTH_AND_DAY, re.ASCII)], ())


def telling_dates(text: bytes) -> str:
    """The few lines that `first_month` needs: the first of each month, and the last ones."""
    text, eights, starts, stops = _lines(text)
    _find_each(_DATED, eights, starts, stops, *room_for(_DATED))
    months = eights[starts] & 0xFFFFFF
    rows = np.flatnonzero((starts >= 0) & np.isin(months, _MONTH_CODES))
    telling = run_starts(months[rows])
    telling[-LAST_LINES:] = True
    lines = (text[starts[row] : stops[row]] for row in rows[telling].tolist())
    return b"\n".join(lines).decode(errors="replace")


@inner
def _find_each(
    programs: Programs, eights: Array, starts: Array, stops: Array, registers: Array, stack: Array
) -> None:
    """Move each line's start to its first match, or to -1."""
    for line in range(len(starts)):
        start, step = starts[line], programs.entries[0]
        starts[line] = search(programs, step, eights, start, start, stops[line], registers, stack)


@inner
def _distinct(
    eights: Array, spans: Array, seed: int, slots: Array, hashes: Array, firsts: Array, found: Array
) -> int:
    """Number the distinct texts from 1, note where each is first, and return the next number."""
    count = 1
    for span in range(len(spans)):
        if spans[span, 1] > spans[span, 0]:
            value = hashed(seed, eights, spans[span, 0], spans[span, 1])
            slot = slot_of(value, slots, hashes)
            if not slots[slot]:
                slots[slot], hashes[count], firsts[count] = count, value, span
                count += 1
            found[span] = slots[slot]
    return count


class _Work(NamedTuple):
    programs: Programs
    eights: Array
    registers: Array
    stack: Array


@inner
def _search(work: _Work, part: int, start: int, place: int, stop: int) -> int:
    step = work.programs.entries[part]
    return search(work.programs, step, work.eights, start, place, stop, work.registers, work.stack)


@inner
def _match(work: _Work, part: int, start: int, stop: int) -> int:
    step = work.programs.entries[part]
    return match(work.programs, step, work.eights, start, start, stop, work.registers, work.stack)


@inner
def _message(work: _Work, patterns: Array, has: Array, start: int, stop: int) -> tuple[int, int]:
    """The first pattern that fits and where it begins, with its groups in the registers."""
    registers = work.registers
    for register in range(work.programs.group_registers):
        registers[register] = -1
    for number in range(len(patterns) - 1):
        begins = -1
        for part in range(patterns[number, 0], patterns[number + 1, 0]):
            for group in range(len(GROUPS) + 1):
                if begins >= 0 and has[part, group] and registers[2 * group] >= 0:
                    return ODD, begins  # Two parts have the same group.
            place = _search(work, part, start, start, stop)
            begins = place if begins < 0 else begins
            if begins < 0:
                break
        if begins >= 0:
            return number, begins
    for place in range(start, stop):
        if byte_at(work.eights, place) > ord(" "):
            return UNRELATED, -1
    return EMPTY if start == stop else ODD, -1


@inner
def _has_one_header(work: _Work, start: int, begins: int, stop: int) -> bool:
    """As `header.headers` finds out. The header's groups are then in the registers."""
    end = _match(work, _HEADER, start, begins)
    rest = work.registers[_HOST] if work.registers[_HOST] >= 0 else end
    if _search(work, _MAY_HOLD_HEADER, rest, rest, begins) < 0:
        return True
    reach = min(begins + header.TAG_REACH, stop)
    return not 0 <= _search(work, _INNER, start, max(rest, start + 1), reach) < begins


@inner
def _stamp(work: _Work) -> tuple[int, int, int, int]:
    """The group of the stamp that counts, or -1; its start, its first colon, and its end."""
    found = work.registers
    if found[_TIME + 1] > found[_TIME]:
        usual = _match(work, _ISO_TIME, found[_TIME], found[_TIME + 1]) >= 0
        return _TIME if usual else -1, found[_TIME], found[_TIME] + _ISO_COLON, found[_TIME + 1]
    if found[_ISO] >= 0:
        end = max(found[_ISO + 1], found[_ISO_ZONE + 1])
        return _ISO, found[_ISO], found[_ISO] + _ISO_COLON, end
    end = max(found[_SECOND + 1], found[_YEAR + 1], found[_ZONE + 1])
    return _HOUR if found[_HOUR] >= 0 else -1, found[_HOUR], found[_HOUR + 1], end


@inner
def _fraction(eights: Array, place: int, stop: int) -> tuple[int, int, int]:
    """The digits after a decimal mark as a number, what that is divided by, and their end."""
    if place >= stop or (byte_at(eights, place) != ord(".") and byte_at(eights, place) != ord(",")):
        return 0, 1, place
    end = place + 1
    while end < min(stop, place + 10) and whole_number(eights, end, end + 1) >= 0:
        end += 1
    return whole_number(eights, place + 1, end), 10 ** (end - place - 1), end


@inner
def _scan(
    programs: Programs,
    patterns: Array,
    has: Array,
    seed: int,
    eights: Array,
    starts: Array,
    stops: Array,
    registers: Array,
    stack: Array,
    pattern: Array,
    spans: Array,
    hour: Array,
    within_s: Array,
    within_us: Array,
) -> None:
    """Fill the last five for the lines that are not yet odd."""
    work = _Work(programs, eights, registers, stack)
    for line in range(len(starts)):
        if pattern[line] == ODD:
            continue
        number, begins = _message(work, patterns, has, starts[line], stops[line])
        pattern[line] = ODD if number >= 0 else number
        if number < 0:
            continue
        complete = registers[_TIME + 1] > registers[_TIME] and registers[_AP + 1] > registers[_AP]
        if not (complete or _has_one_header(work, starts[line], begins, stops[line])):
            continue
        group, start, colon, end = _stamp(work)
        whole_s = within_hour_s(eights, colon, end) if group >= 0 else -1
        if whole_s < 0:
            continue
        digits, unit, rest = _fraction(eights, colon + 6, end)
        # The stamp's end must be written out in full, since only then is it the same for all.
        if rest == colon + 7 or (rest < end and whole_number(eights, rest, rest + 1) >= 0):
            continue
        kind = seed + (2 * group + patterns[number, 1] << 40)
        hour[line] = hashed(hashed(kind, eights, start, colon), eights, rest, end)
        within_s[line] = whole_s // 60 * 60 + (whole_s % 60 * unit + digits) / unit
        within_us[line] = -1 if group == _HOUR else whole_s * 10**6 + digits * 10**6 // unit
        pattern[line] = number
        for register in range(spans.shape[1]):
            spans[line, register] = registers[register]
