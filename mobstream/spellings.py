"""The ordinary names of the columns of events, inventories and surveys."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence

from mobstream.files import column_name

log = logging.getLogger(__name__)

UNITS_S = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_LENGTHS = ("duration", "sessionduration", "sessiontime", "acctsessiontime", "sessionlength")
_DURATIONS_S = {
    name + joint + unit: seconds
    for name in (*_LENGTHS, "dur")
    for joint in ("", "in")
    for unit, seconds in (UNITS_S | {"hhmmss": 1.0, "hms": 1.0}).items()
}

# As `squeeze` spells them, the likeliest first.
_WORDS = {
    "type": "type kind eventtype",
    "ts": "ts timestamp starttime start startedat sessionstart acctstarttime connectedat"
    " connecttime associationtime datetime eventtime trackedat timestamputc time epoch",
    "end": "end endtime endts endedat stoptime sessionend acctstoptime finishedat disconnectedat"
    " disconnecttime disassociationtime",
    "device": "device deviceid devicemac clientmac clientmacaddress clientid station"
    " stationmac stamac callingstationid phoneid",
    "peer": "peer peerid peerdevice peermac",
    "ap": "ap apname accesspoint accesspointname apid",
    "aliases": "aliases alias bssids bssid apmac apmacaddress mac macaddress macs",
    "event": "event action",
    "rssi": "rssi rssidbm rss signal signaldbm signalstrength signalstrengthdbm",
    "ssid": "ssid essid",
    "heading": "heading headingdeg orientation",
    "lat": "lat latitude latdeg latitudedeg gpslat gpslatitude",
    "lon": "lon longitude lng long londeg longitudedeg gpslon gpslongitude",
    "x": "x xm posx xcoord xcoordinate ecoord easting",
    "y": "y ym posy ycoord ycoordinate ncoord northing",
    "accuracy_m": "accuracym accuracy acc horizontalaccuracy horizontalaccuracym gpsaccuracy",
    "building": "building buildingname buildingid bldg",
    "floor": "floor floorname floorid floornumber floorno level storey story",
    "room": "room roomname roomid roomnumber roomno",
    "capacity": "capacity seats roomcapacity seatingcapacity",
    "scan": "scan scanid",
}
AP_ADDRESSES = "bssid apmac apmacaddress calledstationid"
"""Further names of `ap`, to be taken if no column holds its name."""
_SPELLINGS = {field: tuple(words.split()) for field, words in _WORDS.items()}
_SPELLINGS["duration_s"] = ("durations", *_DURATIONS_S)
_WORDLIKE = re.compile(r"(?!.*[\da-f:.-]{10})[^\W\d][\w ()/#.:-]{0,39}", re.IGNORECASE)
_MOST_NAMED = 200  # In a process's life, so that keys which are data cannot fill the log.
_named: set[tuple[str, str]] = set()


def squeeze(name: str) -> str:
    """A column's name in lower case, without separators."""
    return column_name(name).replace("_", "")


def spellings(fields: Iterable[str], **more: str) -> dict[str, tuple[str, ...]]:
    """The names of these fields, and then `more`, whose meaning depends on the kind of file."""
    return {f: (*_SPELLINGS.get(f, (squeeze(f),)), *more.get(f, "").split()) for f in fields}


def find_columns(header: Sequence[str], known: Mapping[str, tuple[str, ...]]) -> dict[str, int]:
    """Which column holds each of the `known` fields that is there. None holds two.

    >>> find_columns(["BSSID", "AP name", "Level"], spellings(["ap", "aliases", "floor", "lat"]))
    {'ap': 1, 'aliases': 0, 'floor': 2}
    """
    free = {squeeze(name): index for index, name in reversed(list(enumerate(header)))}
    found = {}
    for field, names in known.items():
        if name := next(filter(free.__contains__, names), None):
            found[field] = free.pop(name)
    return found


def duration_unit_s(name: str) -> float:
    """The seconds in one unit of a column of durations.

    >>> [duration_unit_s(name) for name in ("Time online (min)", "durationMs", "duration", "d")]
    [60.0, 0.001, 1.0, 1.0]
    """
    first, _, last = column_name(name).rpartition("_")
    return _DURATIONS_S.get(squeeze(name)) or UNITS_S.get(last if first else "", 1.0)


def warn_of_unread(what: str, columns: Iterable[str]) -> None:
    """Log the columns that were not read, once each. A name that may be data is not quoted."""
    names = (name if _WORDLIKE.fullmatch(name) else "?" for name in columns if name.strip())
    new = [name for name in dict.fromkeys(names) if (what, name) not in _named]
    if new := new[: _MOST_NAMED - len(_named)]:
        _named.update((what, name) for name in new)
        shown = ("(a name that may be data)" if name == "?" else repr(name) for name in new)
        log.warning("%s: not read: %s", what, ", ".join(shown))
