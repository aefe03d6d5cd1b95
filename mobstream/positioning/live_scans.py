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
from mobstream.positioning.gains import MIN_APS
from mobstream.positioning.memory import MemoryRows
from mobstream.positioning.queue import POSITION
from mobstream.positioning.scan_locator import ScanLocator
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
    locator: ScanLocator,
) -> tuple[Followed, Followed, dict[int, bytes]]:
    """The positions of new readings, those of older ones, and what was learned of the APs.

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
    learned = {}
    if locator.learns and len(fresh):
        heads, scans = gather_scans(_lessons(fresh, in_scans, waiting))
        learned = locator.learn(scans, heads["ts"], int(fresh["ts"].max()))
    # A scan that may grow is located from a copy of the memory, to be located again if it does.
    found = [
        _locate(select(in_scans, ~growing), memory, config, locator),
        _locate(in_scans[growing], memory.copy() if growing.any() else memory, config, locator),
    ]
    number = memory["device"].searchsorted(fresh["device"])
    np.maximum.at(memory["last_scan"], number, np.where(growing, in_scans["ts"] - 1, fresh["ts"]))
    rows, gathered = concatenate([f.rows for f in found], POSITION), [f.gathered for f in found]
    new = Followed(rows, np.concatenate(gathered))
    if len(waiting) or growing.any():
        new = _changed(new, waiting, in_scans)
        cuts = number[growing].searchsorted(np.arange(1, len(memory)))
        reports[:] = [part.tobytes() for part in np.split(fresh[growing], cuts)]
    return new, _locate(earlier, None, config, locator), learned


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


def _lessons(fresh: ScanReadings, in_scans: ScanReadings, waiting: ScanReadings) -> ScanReadings:
    """The readings to learn from, each at the time when its scan is known to be whole.

    Readings of one instant are whole as they come. Reports over several instants are whole when
    the device's next scan begins. Neither time depends on where a batch ends.
    """
    if not fresh["alone"].any():
        return fresh
    at_once = _sweeps(fresh)
    taught = np.isin(fresh[["device", "ts"]], waiting[_sweeps(waiting)][["device", "ts"]])
    starts = run_starts(in_scans["device"], in_scans["ts"])
    scan, following = starts.cumsum() - 1, np.roll(in_scans[starts], -1)
    whole = (following["device"][scan] == fresh["device"]) & (following["ts"][scan] > fresh["ts"])
    gathered = in_scans.copy()
    # Under a negative id, so that they do not merge with the scan that begins then.
    gathered["device"], gathered["ts"] = -1 - fresh["device"], following["ts"][scan]
    return concatenate([fresh[at_once & ~taught], gathered[whole & ~at_once]], SCAN)


def _sweeps(readings: ScanReadings) -> Array:
    """Mark the readings of the instants at which a device has enough to learn from."""
    instant = run_starts(readings["device"], readings["ts"]).cumsum() - 1
    return np.asarray(np.bincount(instant)[instant] >= MIN_APS)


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
    readings: ScanReadings, memory: MemoryRows | None, config: ConfigSnapshot, locator: ScanLocator
) -> Followed:
    if not len(readings):
        return Followed(np.empty(0, POSITION), np.empty(0, bool))
    heads, scans = gather_scans(readings)
    memory = memory if config.settings.tracking else None
    number = heads["device"] if memory is None else memory["device"].searchsorted(heads["device"])
    known, rows = locator.locate(scans, heads["ts"].copy(), memory, number)
    rows["ts"], rows["device"] = heads["ts"][known], heads["device"][known]
    return Followed(rows, (heads["alone"][known] > 0) & (config.settings.gather_ms > 0))
