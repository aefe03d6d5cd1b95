"""Making one scan of the reports that several APs send about a device, one reading each."""

import numpy as np

from mobstream.events import Array, run_starts
from mobstream.kernels import kernel

MAX_REPORTS = 256


def scan_times(readings: Array, gather_ms: int) -> Array:
    """For distinct `SCAN` rows by device, time and radio: the time of the scan that each is in.

    A scan takes in the reports of `gather_ms` from its first. Reports of one instant stay together.
    They start a new scan if they look like a device's next sweep: half or more of several APs are
    in the scan already, or their one AP is all that the scan has.
    """
    ts = readings["ts"].copy()
    if gather_ms and readings["alone"].any():
        firsts = np.append(np.flatnonzero(run_starts(readings["device"], ts)), len(ts))
        columns = (readings[name].copy() for name in ("device", "radio", "alone"))
        _gather(firsts, tuple(columns), ts, gather_ms)
    return np.asarray(ts)


@kernel
def _gather(firsts: Array, columns: tuple[Array, ...], ts: Array, gather_ms: int) -> None:
    device, radio, alone = columns
    scan = -1  # The first row of the scan that can still take reports.
    for instant in range(len(firsts) - 1):
        first, stop = firsts[instant], firsts[instant + 1]
        if not alone[first]:
            scan = -1
            continue
        joins = scan >= 0 and device[scan] == device[first] and stop - scan <= MAX_REPORTS
        if joins and ts[first] - ts[scan] <= gather_ms:
            known, others = 0, False
            for row in range(first, stop):
                repeated = False
                for earlier in range(scan, first):
                    repeated |= radio[earlier] == radio[row]
                    others |= radio[earlier] != radio[row]
                known += repeated
            if others if stop - first == 1 else 2 * known < stop - first:
                for row in range(first, stop):
                    ts[row] = ts[scan]
                continue
        scan = first
