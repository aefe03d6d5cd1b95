"""What the columns and keys of a survey file mean, by their names."""

import itertools
import re
from functools import lru_cache

from mobstream.intake.feeds.records import Record
from mobstream.tabular import column_name

# Each field's column names, best first, without underscores. UJIIndoorLoc's LONGITUDE and
# LATITUDE are plane coordinates, in spite of their names.
_SPELLINGS = {
    "x": ("x", "xm", "posx", "xcoord", "ecoord", "easting", "longitude", "lon"),
    "y": ("y", "ym", "posy", "ycoord", "ncoord", "northing", "latitude", "lat"),
    "floor": ("floor", "floorid", "level", "storey"),
    "building": ("building", "buildingid"),
    "heading": ("heading", "headingdeg", "orientation"),
    "ap": ("ap", "bssid", "accesspoint", "apname", "apid", "mac"),
    "rssi": ("rssi", "rssidbm", "rss", "dbm", "signal", "signaldbm", "signalstrength"),
    "scan": ("scan", "scanid"),
    "ts": ("ts", "timestamp", "time"),
    "device": ("device", "deviceid", "phoneid"),
    "type": ("type",),
}
_KNOWN = frozenset(itertools.chain.from_iterable(_SPELLINGS.values()))
_NOT_AN_AP = re.compile(
    r"|id|index|unnamed\d+|date|notes?|comments?|(user|space|scene|point|sample)(id)?|sampletimes"
    r"|relativeposition|zm?|posz|alt|altitude|height|noise(dbm)?|yaw|pitch|roll|azimuth"
    r"|(mag|acc|accel|gyro)[xyz]"
)


def squeeze(name: str) -> str:
    return column_name(name).replace("_", "")


@lru_cache(maxsize=64)
def find_fields(*names: str) -> dict[str, int]:
    """Which of `names` holds each field that is there."""
    squeezed = [squeeze(name) for name in names]
    return {
        field: squeezed.index(found[0])
        for field, spellings in _SPELLINGS.items()
        if (found := [name for name in spellings if name in squeezed])
    }


def by_field(record: Record) -> Record:
    names, values = list(record), list(record.values())
    fields = find_fields(*names)
    renamed = {field: values[index] for field, index in fields.items()}
    renamed["geographic"] = "x" in fields and names[fields["x"]].strip().lower().startswith("lon")
    return renamed


def may_name_an_ap(name: str) -> bool:
    """False for a field, and for the extras that loggers commonly add."""
    return squeeze(name) not in _KNOWN and not _NOT_AN_AP.fullmatch(squeeze(name))
