"""Reading a window's observations from the journal, and what the window before hands on."""

from hashlib import blake2b

import numpy as np

from mobstream.contacts.deduplicate import DeviceIndex, in_order
from mobstream.contacts.observations import MeanSpectrum, Observations
from mobstream.contacts.stays import CARRY, NOWHERE, Carries, no_carry
from mobstream.contacts.strangers import SIGHTING
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import Journal
from mobstream.model.calendar import Window
from mobstream.model.events import (
    ABOUT_DEVICES,
    Array,
    Events,
    device_columns,
    devices_in,
    distinct,
    involving,
    select,
)
from mobstream.model.ids import pseudonym
from mobstream.model.inventory import AccessPoint, Inventory
from mobstream.results.store import StoredWindow

MOST_BINS = 3000 * 1024
"""Of all a window's spectra, as on a large campus. The diagnosis takes 60 bytes for each."""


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
    # A scan or a fix from before the window may still hold in it.
    earlier = window.start - config.settings.hold_ms
    events = journal.between(*window, seq, ("assoc", "contact"))
    events |= journal.between(earlier, window.end, seq, ("scan", "gps"))
    events = {kind: events[kind] for kind in ABOUT_DEVICES}  # The digest takes them in this order.
    return observations_of(events, journal, window, config, carried, known)


def observations_of(
    events: Events,
    journal: Journal,
    window: Window,
    config: ConfigSnapshot,
    carried: Carries,
    known: Array,
) -> Observations:
    """As `observe`, from events that have been read. It takes over their dict and their arrays."""
    settings, inventory = config.settings, config.inventory
    ids = devices_in([*events.values(), carried])
    new = ids[~np.isin(ids, np.append(known, carried["device"]))]
    if len(refused := _least_active(events, new, len(new) - settings.max_new_devices)):
        for kind in events:
            events[kind] = select(events[kind], ~involving(events[kind], refused))
        ids = devices_in([*events.values(), carried])
    names = journal.names(ids.tolist())
    labels = [names.get(device) or pseudonym(device) for device in ids.tolist()]
    order = sorted(range(len(ids)), key=labels.__getitem__)
    index = DeviceIndex(ids[order])
    devices = {}
    for kind in events:
        events[kind], devices[kind] = in_order(events[kind], index)
    carry = no_carry(index.ids)
    carry[index.row_indices(carried["device"])] = carried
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
