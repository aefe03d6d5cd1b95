"""The headers before a log message: its sender's, and those that relays and collectors add."""

import re
from typing import TypeAlias

Header: TypeAlias = tuple[str, ...]
"""The groups of `HEADER`, in order. Those that the line lacks are None."""

_PRIORITY = r"<\d{1,3}>"
# Before the date: a priority, RFC 5424's version, Cisco's counters and name.
_LEAD = rf"\ufeff?(?:{_PRIORITY} ?)?(?:1 |(?:[\w.-]{{1,64}}: ){{1,3}})?[*.]?"
_WORD = "[A-Z][a-z][a-z]"
_HOUR = rf"{_WORD} [ \d]?\d (?:\d{{4}} )?\d\d"
_SECOND = r"\d\d(?:[.,]\d{1,9})?"
_LOCAL = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:{_SECOND}"
_ISO = rf"{_LOCAL}(?:Z| ?[+-]\d\d(?::?\d\d)?)?"
HEADER = re.compile(
    # Seconds, or thousandths of them and so on. Further into a line, such a number is no time.
    r"(?:\A\[?(?P<epoch>[12]\d{9}(?:\.\d{1,9}|(?:\d\d\d){1,3}|))[\]:,]?[ \t]"
    rf"|{_LEAD}(?:(?:{_WORD} (?=[A-Z]))?(?P<hour>{_HOUR}):(?P<minute>\d\d)"
    r":(?P<second>\d\d(?:\.\d{1,9})?)(?P<year> 2\d{3}(?=[ :]))?"
    r"(?: (?P<zone>[A-Z]{3,5}(?=: %)|(?:UTC|GMT)(?= )))?:? )?"
    # After a weekday, as journalctl writes it, comes the name of a zone, and otherwise a host.
    rf"(?:(?P<weekday>{_WORD} )?\[?(?P<iso>{_ISO})\]?"
    r"(?: (?P<iso_zone>(?(weekday)[A-Z]{3,5}|(?:UTC|GMT))))?[ \t]"
    # rsyslog takes a year after the time for the host, and writes it after its own stamp.
    r"(?:2\d{3} (?=[\w.:-]{0,252}\w ))?|- )?)"
    r"(?:\[[\d.]{10,20}\] )?(?:(?P<host>[\w.:-]{0,252}\w) )?",
    re.ASCII,
)
# A date in a message is not followed by a host and a tag, as that of a header is.
INNER = re.compile(
    rf"{_PRIORITY}(?=[\w*])"
    rf"|(?:{_HOUR}:\d\d:{_SECOND}|(?:{_WORD} )?{_ISO})"
    r"(?=:|(?: [\w.:-]{1,253}){0,3} (?:[\w./,\[\]-]{1,64}:|- ))",
    re.ASCII,
)
_TAG_REACH = 64
_any_time = re.compile(r":\d\d:\d\d", re.ASCII).search
_any_priority = re.compile(rf"{_PRIORITY}[\w*]", re.ASCII).search


def headers(line: str, end: int) -> list[Header]:
    """The headers of `line[:end]`, of which the last is the sender's own. There is at least one.

    >>> line = "Jan  6 09:00:07 relay1 <30>Jan  6 09:00:00 heron hostapd: "
    >>> [header[-1] for header in headers(line, len(line))]
    ['relay1', 'heron']
    """
    found, start = [], 0
    # Every part of a header is optional, so it always matches.
    while header := HEADER.match(line, start, end):
        found.append(header.groups())
        # What was taken for the host may be the month of the next header.
        rest = max(header.start("host") if found[-1][-1] else header.end(), start + (start > 0))
        if not (_any_time(line, rest, end) or _any_priority(line, rest, end)):
            break
        inner = INNER.search(line, rest, end + _TAG_REACH)
        if not inner or not start < inner.start() < end:
            break
        start = inner.start()
    return found
