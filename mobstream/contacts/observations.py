"""A window's distinct events in their one order, with its devices and APs numbered and named."""

import hashlib
from dataclasses import dataclass

import numpy as np

from mobstream.contacts.deduplicate import DeviceIndex
from mobstream.contacts.stays import Carries
from mobstream.kernels.id_table import places_in
from mobstream.model.calendar import Window
from mobstream.model.events import (
    SECOND_MS,
    Array,
    Events,
    blocks,
    count_events,
    ends,
    select,
)
from mobstream.model.inventory import AccessPoint

_SILENCES_A_WINDOW = 12  # Set by hand: two hours of a day.
"""A silence counts against the coverage if it is longer than the window over this."""


@dataclass(frozen=True)
class Observations:
    """The events of one window, and the devices and APs that they name."""

    window: Window
    device_index: DeviceIndex
    """Devices in the order of their labels, so that tables come out sorted."""
    labels: list[str]
    events: Events
    """With the fixes and scans from before the window that may still hold in it."""
    devices: Events
    """The number of each event's device."""
    carry: Carries
    """One row for each device in the index."""
    radios: Array
    """The ids of the AP names in use, ascending. One AP may have several."""
    ap_of_radio: Array
    aps: list[AccessPoint]
    refused: int
    """New devices beyond the limit, which are left out."""

    def ap_of_events(self) -> Array:
        """The number among `aps` of each association's AP."""
        events, ap_of_radio = self.events["assoc"], self.ap_of_radio.astype(np.int32)
        found = np.empty(len(events), np.int32)
        for block in blocks(len(events)):
            found[block] = ap_of_radio[places_in(self.radios, events["ap"][block])]
        return found

    def count(self) -> int:
        """The events that start in the window."""
        starting = {kind: rows["ts"] >= self.window.start for kind, rows in self.events.items()}
        scans = count_events("scan", select(self.events["scan"], starting.pop("scan")))
        return scans + sum(int(mask.sum()) for mask in starting.values())

    def coverage(self) -> float:
        """The share of the window outside silences of more than a twelfth of it."""
        start, end = self.window
        seconds = (end - start) // SECOND_MS
        reported = np.zeros(seconds + 1, bool)
        for rows in self.events.values():
            for block in blocks(len(rows)):
                reported[((rows["ts"][block] - start) // SECOND_MS).clip(0, seconds)] = True
            if "duration_ms" in (rows.dtype.names or ()):
                lasting = rows.take(np.flatnonzero(rows["duration_ms"]))
                begun, over = (
                    np.bincount(((ts - start) // SECOND_MS).clip(0, seconds), minlength=seconds + 1)
                    for ts in (lasting["ts"], ends(lasting))
                )
                reported |= np.cumsum(begun - over) > 0
        reported[[0, -1]] = True
        silences = np.diff(np.flatnonzero(reported))
        too_long = silences > max(seconds / _SILENCES_A_WINDOW, 1)
        return round(1 - int(silences[too_long].sum()) / seconds, 4)

    def digest(self, *context: bytes) -> str:
        """Equal for equal events in an equal context."""
        digest = hashlib.sha256()
        parts: list[bytes | memoryview] = [rows.view("u1").data for rows in self.events.values()]
        for part in [*parts, *context]:
            digest.update(len(part).to_bytes(8))
            digest.update(part)
        return digest.hexdigest()


@dataclass(frozen=True)
class MeanSpectrum:
    """The mean of an AP's distinct captures of one band."""

    ap: AccessPoint
    mhz: Array
    mean_dbm: Array
    captures: int
