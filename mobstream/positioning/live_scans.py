"""Positions from scans, each in the light of its device's earlier ones."""

from typing import NamedTuple

import numpy as np

from mobstream.journal.config import ConfigSnapshot
from mobstream.model.events import (
    SCAN,
    Array,
    ScanReadings,
    concatenate,
    gather_scans,
    run_starts,
    select,
)
from mobstream.model.ids import name_id
from mobstream.positioning.live import ApPlaces, radio_map_of
from mobstream.positioning.memory import MemoryRows
from mobstream.positioning.queue import POSITION, SOURCES
from mobstream.positioning.tracking import MAX_REPORTS, scan_times


class Followed(NamedTuple):
    """`POSITION` rows that scans gave."""

    rows: Array
    gathered: Array
    """Marks the positions that a later report may improve."""


def follow(
    readings: ScanReadings,
    memory: MemoryRows,
    reports: list[bytes],
    config: ConfigSnapshot,
    aps: ApPlaces,
) -> tuple[Followed, Followed]:
    """The positions of readings that are new, and of those older than their device's latest.

    `memory` and `reports` have an entry for each device, ascending, and are updated in place.
    """
    if (stale := memory["map"] < config.map_id).any():
        memory["map"][stale], memory["last_scan"][stale] = config.map_id, 0
        for name in ("track", "offset"):
            memory[name][stale] = np.zeros(1, memory.dtype[name])
        reports[:] = [b"" if gone else kept for gone, kept in zip(stale, reports, strict=True)]
    old = readings["ts"] <= memory["last_scan"][memory["device"].searchsorted(readings["device"])]
    earlier = _in_scans(readings[old], config)[1] if old.any() else readings[:0]
    waiting = np.frombuffer(b"".join(reports), SCAN)
    fresh, in_scans = _in_scans(concatenate([waiting, select(readings, ~old)], SCAN), config)
    growing = _still_growing(in_scans) & (config.settings.gather_ms > 0)
    # A scan that may grow is located from a copy of the memory, to be located again if it does.
    found = [
        _locate(select(in_scans, ~growing), memory, config, aps),
        _locate(in_scans[growing], memory.copy() if growing.any() else memory, config, aps),
    ]
    number = memory["device"].searchsorted(fresh["device"])
    np.maximum.at(memory["last_scan"], number, np.where(growing, in_scans["ts"] - 1, fresh["ts"]))
    rows, gathered = concatenate([f.rows for f in found], POSITION), [f.gathered for f in found]
    new = Followed(rows, np.concatenate(gathered))
    if len(waiting) or growing.any():
        new = _changed(new, waiting, in_scans)
        cuts = number[growing].searchsorted(np.arange(1, len(memory)))
        reports[:] = [part.tobytes() for part in np.split(fresh[growing], cuts)]
    return new, _locate(earlier, None, config, aps)


def _in_scans(readings: ScanReadings, config: ConfigSnapshot) -> tuple[ScanReadings, ScanReadings]:
    """The readings, and the same with the time of the scan that each belongs to."""
    if not readings["alone"].any():
        return readings, readings
    order = ("alone", "rssi_dbm", "radio", "ts", "device")
    readings = readings.take(np.lexsort([readings[name] for name in order]))
    readings = select(readings, run_starts(*(readings[name] for name in order[1:])))
    in_scans = readings.copy()
    in_scans["ts"] = scan_times(readings, config.settings.gather_ms)
    return readings, in_scans


def _still_growing(in_scans: ScanReadings) -> Array:
    """Mark the rows of each device's last scan, if it is made of reports."""
    if not in_scans["alone"].any():
        return np.zeros(len(in_scans), bool)
    starts = run_starts(in_scans["device"], in_scans["ts"])
    scan = starts.cumsum() - 1
    last = np.roll(run_starts(in_scans["device"][starts]), -1)
    can_grow = last & (in_scans["alone"][starts] > 0) & (np.bincount(scan) < MAX_REPORTS)
    return np.asarray(can_grow[scan])


def _changed(found: Followed, waiting: ScanReadings, in_scans: ScanReadings) -> Followed:
    """Leave out the scans that were waiting and have gained nothing: they were given before."""
    devices, firsts, sizes = np.unique(waiting["device"], return_index=True, return_counts=True)
    if not len(devices):
        return found

    def of_a_waiting_scan(rows: Array) -> tuple[Array, Array]:
        which = devices.searchsorted(rows["device"]).clip(max=len(devices) - 1)
        return which, (devices[which] == rows["device"]) & (
            waiting["ts"][firsts[which]] == rows["ts"]
        )

    which, same_scan = of_a_waiting_scan(in_scans)
    unchanged = np.bincount(which[same_scan], minlength=len(devices)) == sizes
    which, same_scan = of_a_waiting_scan(found.rows)
    kept = ~(same_scan & unchanged[which])
    return Followed(found.rows[kept], found.gathered[kept])


def _locate(
    readings: ScanReadings, memory: MemoryRows | None, config: ConfigSnapshot, aps: ApPlaces
) -> Followed:
    if not len(readings):
        return Followed(np.empty(0, POSITION), np.empty(0, bool))
    heads, scans = gather_scans(readings)
    radio_map = radio_map_of(config)
    if radio_map is None:
        known, rows = aps.of_scans(scans)
    else:
        if memory is not None and config.settings.tracking:
            number = memory["device"].searchsorted(heads["device"])
            offsets, tracks = memory["offset"].copy(), memory["track"].copy()
            found = radio_map.follow(scans, heads["ts"], number, offsets, tracks)
            memory["offset"], memory["track"] = offsets, tracks
        else:
            found = radio_map.locate(scans)
        known = np.flatnonzero(found.level >= 0)
        rows = np.empty(len(known), POSITION)
        rows["source"], rows["lat"], rows["lon"] = SOURCES.index("scan"), np.nan, np.nan
        place = np.round([found.x, found.y, found.error_m], 6)[:, known]
        rows["x"], rows["y"], rows["error_m"] = place
        levels = {n: radio_map.levels[n] for n in set(found.level[known].tolist())}
        ids = np.full((len(radio_map.levels), 2), -1)
        for number_of_level, level in levels.items():
            ids[number_of_level] = [name_id(name) if name else -1 for name in level]
        rows["building"], rows["floor"] = ids[found.level[known]].T
    rows["ts"], rows["device"] = heads["ts"][known], heads["device"][known]
    return Followed(rows, (heads["alone"][known] > 0) & (config.settings.gather_ms > 0))
