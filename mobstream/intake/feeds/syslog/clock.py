"""The time in a log line's headers, whose dates may lack both their year and their zone."""

import re
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from time import gmtime

from mobstream.intake.feeds.feed import Origin
from mobstream.intake.feeds.syslog.header import Header
from mobstream.intake.times import MONTHS, named_zone

NO_TIME = "log line has no date that can be read"
NO_ZONE = "log line has a local time, and the timezone setting is not set"
OTHER_ZONE = "log line names a time zone that is not that of the timezone setting"

MONTH_AND_DAY = r"([A-Z][a-z][a-z]) ([ \d]?\d) \d\d:\d\d:"
_FIRST_OF_A_LINE = re.compile(MONTH_AND_DAY + ".*", re.ASCII)
# These are set by hand.
LAST_LINES = 9  # The median date of so many lines tells when a file ends.
_OUT_OF_ORDER_S = 120  # In autumn's repeated hour, a longer step back is the clock change.
_PROMPT_S = 15 * 60  # A live line this near its arrival is taken to be from that moment.
_LONGEST_RELAY_S = 86_400  # A sender that is further behind its relay has a wrong clock,
_MOST_AHEAD_S = 300  # and so has one that is further ahead.
_ZONE_STEP_S, _ZONE_SLACK_S = 1800, 60  # Zones differ by half hours, and clocks by a little.
_MOST_HOURS = 1000  # Whose starts are remembered from one message to the next.
_STEADY_S = 4 * 3600  # Further from a clock change, an hour has one meaning.
_MAX_MARGIN = timedelta(days=300)
"""With the 61 days allowed to a live stamp it is under a year, so today's date keeps its year."""


class _Undated(ValueError):
    """A line does not say enough of its time. Live, its arrival stands in."""


def latest_arrival(origin: Origin) -> datetime:
    """The latest that the bytes may really have arrived, for choosing the year of a stamp."""
    margin = min(timedelta(milliseconds=origin.margin_ms), _MAX_MARGIN)
    return datetime.fromtimestamp(origin.arrived_ms / 1000, UTC) + margin


def _turn(month: int, next_month: int) -> int:
    """How the year changes between two lines, which are taken to be under half a year apart."""
    return (month - next_month > 6) - (next_month - month > 6)


def first_month(texts: Iterable[str], changed: datetime) -> tuple[int, int] | None:
    """The year and month in which a file begins, given that it ends by the time it was changed.

    >>> first_month(["Dec 31 23:59:00 a\\nJan  1 00:01:00 a\\n"], datetime(2027, 1, 9))
    (2026, 12)
    """
    first = previous = turns = 0
    last: deque[tuple[int, int, int]] = deque(maxlen=LAST_LINES)
    for text in texts:
        for name, day in _FIRST_OF_A_LINE.findall(text):
            if month := MONTHS.get(name):
                if month != previous:
                    turns += _turn(previous or month, month)
                    first, previous = first or month, month
                last.append((turns, month, int(day)))
    if not last:
        return None
    # The median, so that one AP with a wrong clock does not move the file by a year.
    turns, month, day = sorted(last)[(len(last) - 1) // 2]
    limit = changed + timedelta(days=1)
    return limit.year - ((month, day) > (limit.month, limit.day)) - turns, first


def _is_exact(header: Header) -> bool:
    """Whether its stamp is one instant, whatever the settings."""
    epoch, *_, iso, iso_name, _ = header
    return bool(epoch or iso_name or (iso and iso[19:].strip(".,0123456789")))


def _is_delay(behind_s: float) -> bool:
    """Whether a stamp so far behind its relay's was held up, and not in another zone or wrong."""
    steps = round(behind_s / _ZONE_STEP_S)
    other_zone = steps and abs(behind_s - steps * _ZONE_STEP_S) <= _ZONE_SLACK_S
    return not other_zone and -_MOST_AHEAD_S <= behind_s <= _LONGEST_RELAY_S


def _with_year(header: Header, year: int, month: int) -> Header:
    """If it has no year, it is given the one that puts it nearest to this month."""
    epoch, hour, minute, second, stated, *rest = header
    if not hour or stated or len(hour) > len("Oct  5 11"):
        return header
    year += _turn(month, MONTHS.get(hour[:3], month))
    return (epoch, hour, minute, second, str(year), *rest)


def _with_year_of(relays: list[Header], header: Header) -> Header:
    for _, hour, _, _, year, _, _, iso, _, _ in relays:
        if iso:
            return _with_year(header, int(iso[:4]), int(iso[5:7]))
        if year and hour[:3] in MONTHS:
            return _with_year(header, int(year), MONTHS[hour[:3]])
    return header


class Clock:
    """Reads the stamps of one file, or of one live feed, in the order of their lines."""

    def __init__(self, zone: tzinfo | None, live: bool, year: int = 0) -> None:
        """A file's first date is in `year`, if that is known."""
        self._zone, self._live = zone, live
        self._year, self._month = year, 0
        self._arrived_s = self._last_repeated_s = 0.0
        self._latest_arrival = datetime.fromtimestamp(0, UTC)
        self._arrival = -1, -1
        self._hours: dict[tuple[str | bool | None, ...], float] = {}

    def resume_near(self, year: int, month: int) -> None:
        """Take the next date that has no year to be within half a year of this month."""
        self._year, self._month = year, month

    def arrive(self, origin: Origin) -> None:
        """Call it before reading the lines that came from `origin`."""
        arrival = origin.arrived_ms, origin.margin_ms
        # The messages of one commit arrive together, and a live stamp's year goes by that alone.
        if not (self._live and arrival == self._arrival and len(self._hours) < _MOST_HOURS):
            self._arrived_s, self._latest_arrival = origin.arrived_ms / 1000, latest_arrival(origin)
            self._arrival = arrival
            self._hours.clear()

    def is_steady(self, ts: float) -> bool:
        """Whether the lines that follow one of this time, in its hour, need not be read in turn."""
        if not 0 < ts < 2**32:
            return False
        moments = (
            datetime.fromtimestamp(ts + s, self._zone or UTC) for s in (-_STEADY_S, _STEADY_S)
        )
        return len({moment.utcoffset() for moment in moments}) == 1

    def read(self, headers: list[Header], utc: bool, time: str | None) -> float:
        """Epoch seconds of a line, from the ISO 8601 `time` in its message or from its headers.

        A `ValueError` gives the reason for none.
        """
        try:
            if time:
                return self._iso(time, None)
            if len(headers) == 1:
                return self._stamp(headers[0], utc)
            return self._relayed(headers, utc)
        except _Undated:
            if not self._live:
                raise
            return self._arrived_s

    def _relayed(self, headers: list[Header], utc: bool) -> float:
        """The sender's own time. If that is not exact, a relay's that is must bear it out."""
        dated = [header for header in headers if any(header[:-1])]
        *relays, own = dated or headers
        exact = [header for header in relays if _is_exact(header)]
        if not exact:
            return self._stamp(_with_year_of(relays, own), utc)
        try:
            relayed_s = self._stamp(exact[-1], False)
        except ValueError:
            return self._stamp(own, utc)
        try:
            own_s = self._stamp(_with_year(own, *gmtime(relayed_s)[:2]), utc)
        except ValueError:
            return relayed_s
        return own_s if _is_exact(own) or _is_delay(relayed_s - own_s) else relayed_s

    def _stamp(self, header: Header, utc: bool) -> float:
        epoch, hour, minute, second, year, name, _, iso, iso_name, _ = header
        if iso:
            return self._iso(iso, iso_name)
        if epoch:
            return float(f"{epoch[:10]}.{epoch[10:].lstrip('.')}")
        if not hour:
            raise _Undated(NO_TIME)
        within_s = int(minute) * 60 + float(second)
        if within_s > 3600:
            raise ValueError(NO_TIME)
        if (start_s := self._hours.get(key := (hour, year, name, utc))) is not None:
            return start_s + within_s
        start = self._hour(hour, year)
        unnamed = UTC if utc else self._zone
        zone = named_zone(name, start, self._zone) if name else unnamed
        if zone is None:
            raise _Undated(OTHER_ZONE if self._zone else NO_ZONE)
        start = start.replace(tzinfo=zone)
        if start.utcoffset() != start.replace(minute=59, fold=1).utcoffset():
            return self._local(start + timedelta(seconds=within_s))
        self._hours[key] = start.timestamp()
        return self._hours[key] + within_s

    def _iso(self, text: str, zone_name: str | None) -> float:
        try:
            moment = datetime.fromisoformat(text.replace("/", "-"))
        except ValueError:
            raise ValueError(NO_TIME) from None
        if moment.tzinfo:
            return moment.timestamp()
        zone = named_zone(zone_name, moment, self._zone) if zone_name else self._zone
        if zone is None:
            raise _Undated(OTHER_ZONE if self._zone else NO_ZONE)
        return self._local(moment.replace(tzinfo=zone))

    def _hour(self, text: str, year_after: str | None) -> datetime:
        name, day, *year_before, hour = text.split()
        if not (month := MONTHS.get(name)):
            raise ValueError(NO_TIME)
        stated = year_after or "".join(year_before)
        year = int(stated) if stated else self._year_of(month, int(day))
        try:
            return datetime(year, month, int(day), int(hour), tzinfo=UTC)
        except ValueError:
            raise ValueError(NO_TIME) from None

    def _year_of(self, month: int, day: int) -> int:
        limit = self._latest_arrival + timedelta(days=1)
        if self._live:
            # A clock that is days ahead should be refused as such, not filed under last year.
            limit += timedelta(days=60)
        if self._live or not self._year:
            self._year = limit.year - ((month, day) > (limit.month, limit.day))
        elif month != self._month:
            self._year += _turn(self._month or month, month)
            self._hours.clear()
        self._month = month
        return self._year

    def _local(self, moment: datetime) -> float:
        """In the hour that autumn repeats, the arrival or else the order of lines says which."""
        early_s, late_s = moment.timestamp(), moment.replace(fold=1).timestamp()
        if late_s <= early_s:
            return early_s
        if self._live and abs(early_s - self._arrived_s) < _PROMPT_S:
            second_time = False
        elif self._live and abs(late_s - self._arrived_s) < _PROMPT_S:
            second_time = True
        else:
            second_time = early_s + _OUT_OF_ORDER_S < self._last_repeated_s < late_s + 3600
        self._last_repeated_s = late_s if second_time else early_s
        return self._last_repeated_s
