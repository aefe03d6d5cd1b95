"""What live positioning remembers of each device.

It is stored with the positions that it led to, in one transaction, and not in the dataflow's
snapshots: there it can be erased, and it does not depend on how devices are spread over processes.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import DAY_MS, Array
from mobstream.model.ids import tombstone

OFFSET = np.dtype([("offset_db", "<f4"), ("scans", "<f4")])
"""How much louder a device hears than the survey did, as a mean of so many scans; 0 if unknown."""
Offsets: TypeAlias = NDArray[np.void]


TRACK = np.dtype(
    [("ts", "<i8"), ("level", "<i8"), ("streak", "<i8")]
    + [(name, "<f8") for name in ("x", "y", "vx", "vy", "var_place", "covar", "var_speed")]
)
"""The filter of `mobstream.positioning.tracking`. All zeros is a device with no track."""
Tracks: TypeAlias = NDArray[np.void]

MEMORY = np.dtype(
    [
        *((name, "<i8") for name in ("device", "last_fix", "last_assoc", "ap", "last_scan", "map")),
        ("track", TRACK),
        ("offset", OFFSET),
    ]
)
"""A device's latest times and AP, and its track and offset on the radio map numbered `map`."""
MemoryRows: TypeAlias = NDArray[np.void]

# Set by hand, to bound memory: past so many devices, those silent this long are forgotten.
_KEPT_MS = 2 * DAY_MS
_MIN_TO_SWEEP = 100_000
_BLANK = bytes(MEMORY.itemsize)


class Memories:
    """A `MEMORY` row for each device, followed by the reports of a scan that may yet grow."""

    def __init__(self) -> None:
        self._stored: dict[int, bytes] = {}
        self._sweep_at = _MIN_TO_SWEEP
        self.site: dict[int, bytes] = {}
        """What is known of no device in particular. Its keys are negative, as no device's id is."""

    def load(self, stored: dict[int, bytes]) -> None:
        """Replace all that is remembered by bytes that `keep` gave, and those of `site`."""
        self._stored = {device: kept for device, kept in stored.items() if device >= 0}
        self.site = {key: kept for key, kept in stored.items() if key < 0}

    def forget(self, gone: int) -> None:
        """Drop the device whose tombstone is `gone`."""
        self._stored = {d: kept for d, kept in self._stored.items() if tombstone(d) != gone}

    def recall(self, devices: Array) -> tuple[MemoryRows, list[bytes]]:
        """A row for each device, and its reports."""
        blobs = [self._stored.get(device, _BLANK) for device in devices.tolist()]
        rows = np.frombuffer(bytearray().join([blob[: len(_BLANK)] for blob in blobs]), MEMORY)
        rows["device"] = devices
        return rows, [blob[len(_BLANK) :] for blob in blobs]

    def keep(self, rows: MemoryRows, reports: list[bytes]) -> dict[int, bytes]:
        """Remember a row and the reports of each device, and return the bytes to store for it."""
        blobs = map(bytes.__add__, rows.view(f"V{MEMORY.itemsize}").tolist(), reports)
        changed = dict(zip(rows["device"].tolist(), blobs, strict=True))
        self._stored |= changed
        if len(self._stored) > self._sweep_at:
            self._sweep()
        return changed

    def _sweep(self) -> None:
        rows, _ = self.recall(np.fromiter(self._stored, np.int64))
        latest = np.max([rows[name] for name in ("last_fix", "last_assoc", "last_scan")], axis=0)
        for device in rows["device"][latest < latest.max() - _KEPT_MS].tolist():
            del self._stored[device]
        self._sweep_at = max(2 * len(self._stored), _MIN_TO_SWEEP)
