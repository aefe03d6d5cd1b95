"""The ground truth as CSV files."""

from pathlib import Path

import numpy as np

from mobstream.events import Array
from mobstream.simulate.campus import lat_lon
from mobstream.simulate.day import Day
from mobstream.simulate.sensors import OUTDOORS
from mobstream.simulate.simulation import Simulation
from mobstream.simulate.tables import append_rows, start_table

HEADERS = {
    "stays.csv": ("device", "ap", "start", "end", "carried_in", "carried_out"),
    "positions.csv": ("ts", "device", "source", "x", "y", "lat", "lon", "floor", "building"),
    "groups.csv": ("date", "device", "group", "circle", "home", "hub"),
    "movers.csv": ("date", "device", "from_group", "to_group"),
}


class TruthWriter:
    """Starts the files of `HEADERS` afresh in a folder. Nothing stays open between days."""

    def __init__(self, simulation: Simulation, folder: Path | str) -> None:
        self._simulation = simulation
        self._folder = Path(folder)
        # As objects, a column of names costs a pointer a row instead of the whole name.
        self._devices = simulation.device_names.astype(object)
        # The index -1, which means off campus or outdoors, finds the empty name at the end.
        self._aps = np.append(simulation.ap_names, "").astype(object)
        self._buildings = np.append(simulation.building_names, "").astype(object)
        for name, header in HEADERS.items():
            start_table(self._folder / name, header)

    def add(self, day: Day) -> None:
        """Append a day's rows to every file."""
        self._add_stays(day.stays)
        self._add_positions(day.scans, "scan")
        self._add_positions(day.fixes, "gps")
        self._add_groups(day)

    def _add_stays(self, stays: Array) -> None:
        append_rows(
            self._folder / "stays.csv",
            self._devices[stays["device"]],
            self._aps[stays["ap"]],
            stays["start"],
            stays["end"],
            stays["carried_in"].astype(np.int8),
            stays["carried_out"].astype(np.int8),
        )

    def _add_positions(self, rows: Array, source: str) -> None:
        append_rows(
            self._folder / "positions.csv",
            rows["ts"],
            self._devices[rows["device"]],
            np.full(len(rows), source),
            *np.round([rows["x"], rows["y"]], 2),
            *np.round(lat_lon(rows["x"], rows["y"]), 7),
            np.where(rows["floor"] == OUTDOORS, "", rows["floor"].astype(object)),
            self._buildings[rows["building"]],
        )

    def _add_groups(self, day: Day) -> None:
        population = self._simulation.population
        dates = np.full(len(self._devices), day.date.isoformat())
        append_rows(
            self._folder / "groups.csv",
            dates,
            self._devices,
            day.groups,
            day.membership["circle"],
            self._aps[day.membership["home"]],
            population.hubs.astype(np.int8),
        )
        append_rows(
            self._folder / "movers.csv",
            dates[day.movers],
            self._devices[day.movers],
            population.first_membership["group"][day.movers],
            day.groups[day.movers],
        )
