"""Simulated events as lines of JSON."""

import numpy as np

from mobstream.model.events import Array
from mobstream.simulate.campus import UNHEARD, Campus
from mobstream.simulate.devices import SSIDS, Fleet
from mobstream.simulate.feeds import (
    EVENT_NAMES,
    SimulatedAssociations,
    SimulatedFixes,
    SimulatedScans,
)


class Renderer:
    """Turns rows into one line each, newline included. No name here needs escaping."""

    def __init__(
        self, campus: Campus, device_names: Array, fleet: Fleet | None, idle_s: int
    ) -> None:
        """`idle_s` is the idle timeout that leaves state, or 0."""
        self._fleet = fleet
        accounts = fleet.accounts.tolist() if fleet else []
        self._accounts = np.array([name and f',"account":"{name}"' for name in accounts], "S")
        self._ssids = np.array([f',"ssid":"{name}"' for name in SSIDS], "S")
        timed_out = ',"timed_out":true' + (f',"idle_s":{idle_s}' if idle_s else "")
        self._timeouts = np.array(["", timed_out], "S")
        self._devices = device_names.astype("S")
        self._aps = np.array([f'","ap":"{name}' for name in campus.ap_names], "S")
        self._events = np.array([f'","event":"{name}"' for name in EVENT_NAMES], "S")
        strengths = ["", *(f',"rssi":{-loss_db}' for loss_db in range(1, 128))]
        self._endings = np.array([strength + "}\n" for strength in strengths], "S")
        self._first_ap = campus.first_ap
        self._reading_keys = np.array([f'"{name}":' for name in campus.ap_names], "S")
        self._reading_values = np.array([f"{-loss_db}," for loss_db in range(128)], "S")

    def assoc(self, rows: SimulatedAssociations) -> list[bytes]:
        """A line of JSON for each association event."""
        seconds, second = np.unique(rows["ts"], return_inverse=True)
        openings = [b'{"type":"assoc","ts":%d,"device":"' % ts for ts in seconds.tolist()]
        extras = []
        if self._fleet:
            address = self._fleet.addresses[rows["device"]]
            extras = [
                self._accounts[address["account"]],
                self._ssids[address["ssid"]],
                self._timeouts[rows["timed_out"].astype(np.int8)],
            ]
        text = _join(
            np.array(openings, "S")[second],
            self._devices[rows["device"]],
            self._aps[rows["ap"]],
            self._events[rows["event"]],
            *extras,
            self._endings[-rows["rssi_dbm"]],
        )
        return text.splitlines(keepends=True)

    def scans(self, rows: SimulatedScans) -> list[bytes]:
        """A line of JSON for each scan."""
        line = b'{"type":"scan","ts":%d,"device":"%b","rssi":{%b}}\n'
        devices = self._devices[rows["device"]].tolist()
        readings = self.readings(rows["building"], rows["rssi_dbm"])
        return [line % row for row in zip(rows["ts"].tolist(), devices, readings, strict=True)]

    def fixes(self, rows: SimulatedFixes) -> list[bytes]:
        """A line of JSON for each fix."""
        line = b'{"type":"gps","ts":%d,"device":"%b","lat":%.6f,"lon":%.6f,"accuracy_m":%d}\n'
        devices = self._devices[rows["device"]]
        columns = (rows["ts"], devices, rows["lat"], rows["lon"], rows["accuracy_m"])
        return [line % row for row in zip(*(column.tolist() for column in columns), strict=True)]

    def readings(self, building: Array, rssi_dbm: Array) -> list[bytes]:
        """The members of each scan's `rssi` object. Every scan must have heard an AP."""
        scan, column = np.nonzero(rssi_dbm != UNHEARD)
        ends_scan = np.diff(scan, append=-1) != 0
        text = _join(
            self._reading_keys[self._first_ap[building[scan]] + column],
            self._reading_values[-rssi_dbm[scan, column]],
            np.where(ends_scan, b"\n", b""),
        )
        return text.split(b",\n")[:-1]


def _join(*columns: Array) -> bytes:
    """Concatenate columns of strings row by row, with no Python work for each row.

    NumPy pads strings with NUL to a fixed width, so the text is the table's bytes without those.
    """
    return np.rec.fromarrays(columns).tobytes().replace(b"\0", b"")
