"""Events as column batches: one NumPy record array for each kind.

Times are epoch milliseconds. Devices and APs are ids (see `mobstream.model.ids`). An unknown number
is NaN. These layouts are what the journal stores, so they are part of the data format.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
MAX_DURATION_MS = 14 * DAY_MS  # The longest stay or contact that is accepted. Set by hand.
MAX_TIMEOUT_S = 18 * 3600  # The most whole hours that fit in the 16 bits of `timeout_s`.
IDLE_UNSTATED = 2**16 - 1
"""The `idle_s` of a stay that the network ended for idleness, without saying after how long."""
WEAKEST_DBM = -120  # Set by hand, below the noise floor of any Wi-Fi receiver.
EARTH_RADIUS_M = 6_371_008.8  # The mean radius of the WGS 84 ellipsoid.
DEGREE_M = math.radians(EARTH_RADIUS_M)

# What an association event says. Events of one device at one instant apply in this order.
LEAVE, SEEN, JOIN, WHOLE_STAY, CONCURRENT = range(5)
"""`CONCURRENT` is word of a session that a later one has superseded. It changes no stay."""

_WHEN_WHO = [("ts", "<i8"), ("device", "<i8")]
ASSOC = np.dtype(
    [
        *_WHEN_WHO,
        ("action", "i1"),
        ("duration_ms", "<i4"),
        ("ap", "<i8"),
        ("rssi_dbm", "<f4"),
        ("timeout_s", "<u2"),  # 0 for the site's own.
        ("idle_s", "<u2"),  # How long the device had been gone when its stay was reported over.
        ("account", "<i8"),  # A keyed pseudonym of who signed in, or 0.
    ]
)
# One row a reading. The readings that share a time and a device are one scan. A reading
# that came `alone` in its event may be one AP's report of the device.
SCAN = np.dtype(
    [*_WHEN_WHO, ("radio", "<i8"), ("rssi_dbm", "<f4"), ("heading_deg", "<f4"), ("alone", "i1")]
)
GPS = np.dtype([*_WHEN_WHO, *((name, "<f8") for name in ("accuracy_m", "lat", "lon", "x", "y"))])
# `device` is the smaller id of the two, so that both ends report the same event.
CONTACT = np.dtype([*_WHEN_WHO, ("peer", "<i8"), ("duration_ms", "<i4")])

# One row a bin. The bins of a capture lie together, from the one marked `first`.
SPECTRUM = np.dtype(
    [("ts", "<i8"), ("ap", "<i8"), ("first", "?"), ("hz", "<i8"), ("centi_dbm", "<i2")]
)

Associations: TypeAlias = NDArray[np.void]
ScanReadings: TypeAlias = NDArray[np.void]
Fixes: TypeAlias = NDArray[np.void]
Contacts: TypeAlias = NDArray[np.void]
SpectrumBins: TypeAlias = NDArray[np.void]
EventRows: TypeAlias = NDArray[np.void]
"""Rows of any one of the layouts above."""

ABOUT_DEVICES = {"assoc": ASSOC, "scan": SCAN, "gps": GPS, "contact": CONTACT}
KINDS: dict[str, np.dtype[Any]] = {**ABOUT_DEVICES, "spectrum": SPECTRUM}

Events: TypeAlias = dict[str, Array]
"""Rows by kind. A kind with no rows may be left out."""

_BLOCK_ROWS = 1 << 18  # It changes no result.


def is_reading(rssi_dbm: Array) -> Array:
    """True for a strength that a receiver can report: from -120 dBm up to, and excluding, 0.

    >>> is_reading(np.array([-70, 127, 0, 100, -128, np.nan])).tolist()
    [True, False, False, False, False, False]
    """
    return np.asarray((rssi_dbm >= WEAKEST_DBM) & (rssi_dbm < 0))


def ends(rows: EventRows) -> Array:
    """When each event is over: its time, plus its duration if it has one."""
    lasting = "duration_ms" in (rows.dtype.names or ())
    return np.asarray(rows["ts"] + rows["duration_ms"] if lasting else rows["ts"])


def device_columns(rows: Array) -> list[Array]:
    """Every column that names a device."""
    return [rows[name] for name in ("device", "peer") if name in (rows.dtype.names or ())]


def involving(rows: Array, devices: Array | list[int]) -> Array:
    """Mark the rows about any of the devices, at either end of a contact."""
    found = np.zeros(len(rows), bool)
    for column in device_columns(rows):
        found |= np.isin(column, devices)
    return found


def distinct(values: Array) -> Array:
    """The distinct values, ascending. Sorting beats the hash table of `np.unique` on ids."""
    ordered = np.sort(values)
    return np.asarray(ordered[run_starts(ordered)])


def devices_in(batches: Iterable[Array]) -> Array:
    """The distinct devices of some record arrays, ascending."""
    found = [distinct(column) for rows in batches for column in device_columns(rows)]
    return distinct(np.concatenate([np.empty(0, np.int64), *found]))


def run_starts(*columns: Array) -> Array:
    """Mark each row that differs from the one before it in any of the columns."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def count_events(kind: str, rows: EventRows) -> int:
    """The number of events in rows where the readings of a scan lie together."""
    if kind == "spectrum":
        return int(rows["first"].sum())
    return int(run_starts(rows["ts"], rows["device"]).sum()) if kind == "scan" else len(rows)


def select(rows: Array, mask: Array) -> Array:
    """`rows[mask]`, which NumPy copies field by field, as a copy of whole rows or none at all."""
    return rows if mask.all() else rows.compress(mask)


def reaching(rows: Array, start: int) -> Array:
    """Mark the events that begin at `start` or later, or that last beyond it."""
    return np.asarray((rows["ts"] >= start) | (ends(rows) > start))


def blocks(count: int) -> Iterator[slice]:
    """Runs of rows, so that what is computed from a day's events takes little memory at a time."""
    return (slice(first, first + _BLOCK_ROWS) for first in range(0, count, _BLOCK_ROWS))


def by_time(rows: Array) -> Array:
    """Rows with equal times keep their order. Those in order already are not copied."""
    ts = rows["ts"]
    return rows if (ts[1:] >= ts[:-1]).all() else rows.take(ts.argsort(kind="stable"))


def concatenate(parts: list[Array], dtype: np.dtype[Any]) -> Array:
    """Join record arrays by their bytes, which is several times faster than field by field."""
    return np.concatenate([np.empty(0, np.uint8), *(p.view(np.uint8) for p in parts)]).view(dtype)


@dataclass(frozen=True)
class Scans:
    """Scans in compressed rows: scan `i` is the readings `offsets[i]:offsets[i + 1]`.

    Within a scan, radios ascend and none repeats.
    """

    offsets: Array
    radio: Array
    rssi_dbm: Array
    heading_deg: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1


def gather_scans(readings: ScanReadings) -> tuple[Array, Scans]:
    """Group `SCAN` rows by device and time; return one row of each scan, and the scans.

    A repeated reading counts once. Different readings of one radio in one scan are averaged.
    """
    rows = readings.take(_scan_order(readings))
    rows = select(rows, run_starts(rows["device"], rows["ts"], rows["radio"], rows["rssi_dbm"]))
    new_radio = run_starts(rows["device"], rows["ts"], rows["radio"])
    group = np.cumsum(new_radio) - 1
    mean_dbm = np.bincount(group, rows["rssi_dbm"]) / np.bincount(group)
    rows = select(rows, new_radio)
    firsts = np.flatnonzero(run_starts(rows["device"], rows["ts"]))
    heads = rows.take(firsts)
    offsets = np.append(firsts, len(rows))
    scans = Scans(
        offsets, rows["radio"].copy(), mean_dbm.astype(np.float32), heads["heading_deg"].copy()
    )
    return heads, scans


def _scan_order(readings: ScanReadings) -> Array:
    """By device, time, radio, strength and heading.

    Readings of one scan mostly lie together, so only the first of each run is sorted by device and
    time. One number then orders all but the repeated readings of a radio.
    """
    starts = run_starts(readings["device"], readings["ts"])
    device, ts = readings["device"][starts], readings["ts"][starts]
    in_turn, scan = np.lexsort((ts, device)), np.empty(len(ts), np.int64)
    scan[in_turn] = run_starts(device[in_turn], ts[in_turn]).cumsum()
    radios = distinct(readings["radio"])
    key = scan[starts.cumsum() - 1] * len(radios) + radios.searchsorted(readings["radio"])
    order = np.argsort(key, kind="stable")
    alone = run_starts(key[order])
    tied = ~(alone & np.roll(alone, -1))
    rows = order[tied]
    order[tied] = rows[
        np.lexsort((readings["heading_deg"][rows], readings["rssi_dbm"][rows], key[rows]))
    ]
    return order


def in_space(lat: Array, lon: Array) -> Array:
    """Degrees as rows of x, y and z, in metres from the Earth's centre."""
    lat, lon = np.radians(lat), np.radians(lon)
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    return np.stack([x * EARTH_RADIUS_M, y * EARTH_RADIUS_M, z * EARTH_RADIUS_M])
