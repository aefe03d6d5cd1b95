"""The headers before a log message: its sender's, and those that relays and collectors add."""

import re
from functools import lru_cache
from typing import TypeAlias

Header: TypeAlias = tuple[str, ...]
"""The groups of `HEADER`, in order. Those that the line lacks are None."""

# An optional part is written (?:part|), which Python matches in half the time of (?:part)?.
_PRIORITY = r"<\d{1,3}>"
_NAME = r"[\w.-]{1,64}+: "
# Before the date: a priority, RFC 5424's version, Cisco's counters and name.
_LEAD = rf"\ufeff?(?:{_PRIORITY} ?|)(?:1 |{_NAME}(?:{_NAME}){{0,2}}|)[*.]?"
_WORD = "[A-Z][a-z][a-z]"
_HOUR = rf"{_WORD} [ \d]?\d (?:\d{{4}} |)\d\d"
_ISO = r"\d\d\d\d[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9}|)(?:Z| ?[+-]\d\d(?::?\d\d|)|)"
_HOST = r"[\w.:-]{1,253}+(?<=\w)"
HEADER = re.compile(
    # Seconds, or thousandths of them and so on. Further into a line, such a number is no time.
    r"(?:\A\[?(?P<epoch>[12]\d{9}(?:\.\d{1,9}|(?:\d\d\d){1,3}|))[\]:,]?[ \t]"
    rf"|{_LEAD}(?:(?:{_WORD} (?=[A-Z])|)(?P<hour>{_HOUR}):(?P<minute>\d\d)"
    r":(?P<second>\d\d(?:\.\d{1,9}|))(?: (?P<year>2\d{3})(?=[ :])|)"
    r"(?: (?P<zone>[A-Z]{3,5}(?=: %)|(?:UTC|GMT)(?= ))|):? |)"
    # After a weekday, as journalctl writes it, comes the name of a zone, and otherwise a host.
    rf"(?:(?:(?P<weekday>{_WORD}) |\[|)(?P<iso>{_ISO})\]?"
    r"(?: (?P<iso_zone>(?(weekday)[A-Z]{3,5}|(?:UTC|GMT)))|)[ \t]"
    # rsyslog takes a year after the time for the host, and writes it after its own stamp.
    rf"(?:2\d{{3}} (?={_HOST} )|)|- |))"
    rf"(?:\[[\d.]{{10,20}}\] |)(?:(?P<host>{_HOST}) |)",
    re.ASCII,
)
# A date in a message is not followed by a host and a tag, as that of a header is.
INNER = re.compile(
    rf"{_PRIORITY}(?=[\w*])"
    rf"|(?:{_HOUR}:\d\d:\d\d(?:\.\d{{1,9}})?|(?:{_WORD} )?{_ISO})"
    r"(?=:|(?: [\w.:-]{1,253}){0,3} (?:[\w./,\[\]-]{1,64}: |CEF:|- ))",
    re.ASCII,
)
TAG_REACH = 64
_header = HEADER.match
TIME_OR_PRIORITY = re.compile(rf":\d\d:\d\d|{_PRIORITY}[\w*]", re.ASCII)


@lru_cache(maxsize=8192)
def _may_hold_header(text: str) -> bool:
    """Most lines have only a host and a tag here, and the same ones again and again."""
    return TIME_OR_PRIORITY.search(text) is not None


def headers(line: str, end: int) -> list[Header]:
    """The headers of `line[:end]`, of which the last is the sender's own. There is at least one.

    >>> line = "Jan  6 09:00:07 relay1 <30>Jan  6 09:00:00 heron hostapd: "
    >>> [header[-1] for header in headers(line, len(line))]
    ['relay1', 'heron']
    """
    # Every part of a header is optional, so it always matches.
    header: re.Match[str] = _header(line, 0, end)  # type: ignore[assignment]
    found = [header.groups()]
    # What was taken for the host may be the start of the next header.
    while _may_hold_header(
        line[(rest := header.start("host") if found[-1][-1] else header.end()) : end]
    ):
        inner = INNER.search(line, max(rest, header.pos + 1), end + TAG_REACH)
        if not inner or inner.start() >= end:
            break
        header = _header(line, inner.start(), end)  # type: ignore[assignment]
        found.append(header.groups())
    return found
