"""What each AP heard in a window: its clients' signal by the hour, and its mean spectrum."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from mobstream.closing.observations import Observations
from mobstream.events import Array
from mobstream.inventory import AccessPoint, Inventory
from mobstream.journal import Journal
from mobstream.presence.counts import HOUR_MS
from mobstream.windows import Window

MOST_BINS = 3000 * 1024
"""Of all a window's spectra, as on a large campus. The diagnosis takes 60 bytes for each."""


@dataclass(frozen=True)
class Reception:
    """A row for each of `aps`, and a column for each hour from the window's start."""

    aps: list[AccessPoint]
    readings: Array
    mean_dbm: Array
    """NaN where there are no readings."""


@dataclass(frozen=True)
class Spectrum:
    """The mean of an AP's distinct captures of one band."""

    ap: AccessPoint
    mhz: Array
    mean_dbm: Array
    captures: int


def reception_of(seen: Observations) -> Reception:
    rows, (start, end) = seen.events["assoc"], seen.window
    heard = ~np.isnan(rows["rssi_dbm"]) & (rows["ts"] >= start)
    shape = (len(seen.aps), -(-(end - start) // HOUR_MS))
    cell = seen.ap_of_radio[seen.radios.searchsorted(rows["ap"][heard])] * shape[1]
    cell += (rows["ts"][heard] - start) // HOUR_MS
    readings = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
    total = np.bincount(cell, rows["rssi_dbm"][heard], readings.size).reshape(shape)
    return Reception(seen.aps, readings, total / np.where(readings, readings, np.nan))


def spectra_of(journal: Journal, window: Window, seq: int, inventory: Inventory) -> list[Spectrum]:
    """Summed a batch at a time, in whole numbers, so that their order changes nothing.

    Beyond `MOST_BINS` in all, the widest have their bins averaged in runs.
    """
    grids: dict[bytes, bytes] = {}
    taken: set[bytes] = set()
    sums: dict[tuple[AccessPoint, bytes], tuple[Array, int]] = {}
    aps: dict[int, AccessPoint] = {}
    for _, rows in journal.batches(*window, seq, kinds=("spectrum",)):
        for capture in np.split(rows, np.flatnonzero(rows["first"])[1:]):
            identity = blake2b(capture.view("u1").data, digest_size=16).digest()
            if identity in taken or not window.start <= capture["ts"][0] < window.end:
                continue
            taken.add(identity)
            if (code := int(capture["ap"][0])) not in aps:
                name = journal.names([code])[code]
                aps[code] = inventory.find(name) or AccessPoint(name)
            grid = capture["hz"].tobytes()
            band = (aps[code], grids.setdefault(grid, grid))  # APs share one copy.
            total, count = sums.get(band, (np.zeros(len(capture), np.int64), 0))
            sums[band] = (total + capture["centi_dbm"], count + 1)
    widths = np.array([len(total) for total, _ in sums.values()], np.int64)
    width = int(widths.max(initial=0))
    while width >= 8 and widths.clip(max=width).sum() > MOST_BINS:
        width //= 2
    spectra = []
    for ap, hz in sorted(sums, key=lambda band: (band[0].name, band[1])):
        total, count = sums.pop((ap, hz))
        mhz, dbm = np.frombuffer(hz, "<i8") / 1e6, total / count / 100
        spectra.append(Spectrum(ap, _narrowed(mhz, width), _narrowed(dbm, width), count))
    return spectra


def _narrowed(values: Array, width: int) -> Array:
    """At most `width` means of equal runs. A shorter run at the end is left out."""
    run = -(-len(values) // width)
    return np.asarray(values[: len(values) // run * run].reshape(-1, run).mean(axis=1))
