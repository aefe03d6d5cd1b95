"""A window's distinct events in their one order, with its devices and APs numbered and named."""

import hashlib
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from mobstream.contacts.deduplicate import DeviceIndex, in_order
from mobstream.contacts.stays import CARRY, NOWHERE, Carries, no_carry
from mobstream.contacts.strangers import SIGHTING
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import Journal
from mobstream.model.calendar import Window
from mobstream.model.events import (
    HOUR_MS,
    SECOND_MS,
    Array,
    Events,
    count_events,
    device_columns,
    devices_in,
    distinct,
    ends,
    involving,
    select,
)
from mobstream.model.ids import pseudonym
from mobstream.model.inventory import AccessPoint, Inventory
from mobstream.results.store import StoredWindow

_SILENCES_A_WINDOW = 12
"""A silence counts against the coverage if it is longer than the window over this."""

MOST_BINS = 3000 * 1024
"""Of all a window's spectra, as on a large campus. The diagnosis takes 60 bytes for each."""


@dataclass(frozen=True)
class Observations:
    """The events of one window, and the devices and APs that they name."""

    window: Window
    roll: DeviceIndex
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
            reported[((rows["ts"] - start) // SECOND_MS).clip(0, seconds)] = True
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


def carry_of(window: StoredWindow | None) -> Carries:
    """What a window hands on about stays, except those of the strangers that it dropped."""
    carry = (window.state("stays") if window else {}).get("carry", np.empty(0, CARRY))
    sightings = (window.state("strangers") if window else {}).get(
        "sightings", np.empty(0, SIGHTING)
    )
    return select(carry, ~np.isin(carry["device"], sightings["device"][sightings["dropped"]]))


def known_of(window: StoredWindow | None) -> Array:
    """The ids of a stored window's nodes. There are none if there is no window."""
    return (window.state("nodes") if window else {}).get("devices", np.empty(0, np.int64))


def observe(
    journal: Journal,
    window: Window,
    seq: int,
    config: ConfigSnapshot,
    carried: Carries,
    known: Array,
) -> Observations:
    """Read a window's events as the journal held them at position `seq`.

    `carried` and `known` are the previous window's carry and nodes. New devices beyond the
    `max_new_devices` setting are left out, those with the fewest events first.
    """
    settings, inventory = config.settings, config.inventory
    events = journal.between(window.start - settings.hold_ms, window.end, seq)
    for kind in ("assoc", "contact"):
        rows = events[kind]
        events[kind] = select(rows, (rows["ts"] >= window.start) | (ends(rows) > window.start))
    del rows
    ids = devices_in([*events.values(), carried])
    new = ids[~np.isin(ids, np.append(known, carried["device"]))]
    if len(refused := _least_active(events, new, len(new) - settings.max_new_devices)):
        events = {kind: select(rows, ~involving(rows, refused)) for kind, rows in events.items()}
        ids = devices_in([*events.values(), carried])
    names = journal.names(ids.tolist())
    labels = [names.get(device) or pseudonym(device) for device in ids.tolist()]
    order = sorted(range(len(ids)), key=labels.__getitem__)
    index = DeviceIndex(ids[order])
    devices = {}
    for kind in events:
        events[kind], devices[kind] = in_order(events[kind], index)
    carry = no_carry(index.ids)
    carry[index.numbers(carried["device"])] = carried
    radios = distinct(np.append(distinct(events["assoc"]["ap"]), carried["radio"]))
    radios = radios[radios != NOWHERE]
    ap_of_radio, aps = _access_points(radios, journal.names(radios.tolist()), inventory)
    labels.sort()
    return Observations(
        window, index, labels, events, devices, carry, radios, ap_of_radio, aps, len(refused)
    )


def _least_active(events: Events, devices: Array, count: int) -> Array:
    """Of some devices, ascending, those with events at the fewest distinct instants."""
    if count <= 0:
        return devices[:0]
    reported = np.zeros(len(devices), np.int64)
    for rows in events.values():
        for column in device_columns(rows):
            theirs = np.isin(column, devices)
            number, ts = devices.searchsorted(column[theirs]), rows["ts"][theirs]
            instants = distinct(number << 32 | ts & 0xFFFFFFFF)
            reported += np.bincount(instants >> 32, minlength=len(devices))
    return devices[reported.argsort(kind="stable")[:count]]


def _access_points(
    radios: Array, names: dict[int, str], inventory: Inventory
) -> tuple[Array, list[AccessPoint]]:
    """The AP of each name. A name that the inventory lacks is an AP of its own."""
    found = [inventory.find(names[radio]) or AccessPoint(names[radio]) for radio in radios.tolist()]
    aps = sorted(set(found), key=lambda ap: ap.name)
    numbers = {ap: number for number, ap in enumerate(aps)}
    return np.array([numbers[ap] for ap in found], np.int64), aps


@dataclass(frozen=True)
class Reception:
    """A row for each of `aps`, and a column for each hour from the window's start."""

    aps: list[AccessPoint]
    readings: Array
    mean_dbm: Array
    """NaN where there are no readings."""


@dataclass(frozen=True)
class MeanSpectrum:
    """The mean of an AP's distinct captures of one band."""

    ap: AccessPoint
    mhz: Array
    mean_dbm: Array
    captures: int


def reception_of(observations: Observations) -> Reception:
    """The signal strength of each AP's clients, hour by hour."""
    rows, (start, end) = observations.events["assoc"], observations.window
    reported = ~np.isnan(rows["rssi_dbm"]) & (rows["ts"] >= start)
    shape = (len(observations.aps), -(-(end - start) // HOUR_MS))
    cell = (
        observations.ap_of_radio[observations.radios.searchsorted(rows["ap"][reported])] * shape[1]
    )
    cell += (rows["ts"][reported] - start) // HOUR_MS
    readings = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
    total = np.bincount(cell, rows["rssi_dbm"][reported], readings.size).reshape(shape)
    return Reception(observations.aps, readings, total / np.where(readings, readings, np.nan))


def spectra_of(
    journal: Journal, window: Window, seq: int, inventory: Inventory
) -> list[MeanSpectrum]:
    """The mean spectrum of each AP and band, as the journal held them at position `seq`.

    They are summed a batch at a time, in whole numbers, so that their order changes nothing.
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
        spectra.append(MeanSpectrum(ap, _narrowed(mhz, width), _narrowed(dbm, width), count))
    return spectra


def _narrowed(values: Array, width: int) -> Array:
    """At most `width` means of equal runs. A shorter run at the end is left out."""
    run = -(-len(values) // width)
    return np.asarray(values[: len(values) // run * run].reshape(-1, run).mean(axis=1))
