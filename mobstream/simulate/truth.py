"""The simulator's files: the ground truth, and the inventory and survey of its site."""

import csv
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import IO

import numpy as np

from mobstream.errors import UserError
from mobstream.model.events import Array
from mobstream.simulate.campus import APS_A_FLOOR, BUILDING_SIDE_M, UNHEARD, lat_lon
from mobstream.simulate.devices import KINDS, NOBODY, ROLES, SSIDS, Fleet
from mobstream.simulate.feeds import OUTDOORS
from mobstream.simulate.scenario import Stream
from mobstream.simulate.simulation import Day, Simulation
from mobstream.simulate.timetable import TrueStays

_ROWS_A_BLOCK = 65_536  # Written at a time, which bounds memory.

# The grid of a floor coarsens as the campus grows, to keep the survey near this many scans.
SURVEY_SCANS = 15_000
POINTS_A_SIDE = (4, 9)

HEADERS = {
    "stays.csv": ("device", "ap", "start", "end", "carried_in", "carried_out"),
    "positions.csv": ("ts", "device", "source", "x", "y", "lat", "lon", "floor", "building"),
    "groups.csv": ("date", "device", "group", "circle", "home", "hub"),
    "movers.csv": ("date", "device", "from_group", "to_group"),
}
MESSY_HEADERS = {
    "presence.csv": ("person", "room", "building", "start", "end"),
    "people.csv": ("ts", "level", "place", "people"),
    "walked.csv": ("date", "person", "distance_m"),
    "devices.csv": ("device", "first_address", "person", "kind", "role", "account", "ssid"),
    "incidents.csv": ("kind", "subject", "start", "end", "detail"),
    "calendar.csv": ("start", "end", "kind"),
}


@contextmanager
def writing(path: Path, mode: str = "w") -> Iterator[IO[str]]:
    """Open a text file, making its folder first."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def start_table(path: Path, header: Sequence[str]) -> None:
    """Replace a CSV file by its header."""
    with writing(path) as file:
        file.write(",".join(header) + "\n")


def append_rows(path: Path, *columns: Array) -> None:
    """Add columns of equal length to a CSV file."""
    with writing(path, "a") as file:
        writer = csv.writer(file, lineterminator="\n")
        for at in range(0, len(columns[0]), _ROWS_A_BLOCK):
            block = (column[at : at + _ROWS_A_BLOCK].tolist() for column in columns)
            writer.writerows(zip(*block, strict=True))


def write_inventory(simulation: Simulation, path: Path | str) -> None:
    """Write a CSV with one row an AP. The messy campus adds `room` and `capacity`."""
    aps = simulation.campus.aps
    lat, lon = np.round(lat_lon(aps["x"], aps["y"]), 7)
    columns = {"ap": simulation.ap_names, "building": simulation.building_names[aps["building"]]}
    columns |= {"floor": aps["floor"], "lat": lat, "lon": lon, "x": aps["x"], "y": aps["y"]}
    if simulation.messy:
        rooms = simulation.messy.rooms
        columns["room"] = rooms.names[rooms.of_ap]
        columns["capacity"] = _blank(rooms.capacity[rooms.of_ap], 0)
    start_table(Path(path), list(columns))
    append_rows(Path(path), *columns.values())


def _blank(numbers: Array, missing: int) -> Array:
    return np.where(numbers == missing, "", numbers.astype(object))


def write_survey(simulation: Simulation, path: Path | str) -> None:
    """Write one `scan` event with its place for each point of a grid on every floor."""
    campus = simulation.campus
    floors = campus.aps[::APS_A_FLOOR]
    side = int(np.clip(math.isqrt(SURVEY_SCANS // len(floors)), *POINTS_A_SIDE))
    places = np.repeat(floors, side**2)
    row, column = np.divmod(np.arange(len(places)) % side**2, side)
    corner_m = campus.corner_m[places["building"]]
    places["x"] = np.round(corner_m[:, 0] + (column + 0.5) * BUILDING_SIDE_M / side, 2)
    places["y"] = np.round(corner_m[:, 1] + (row + 0.5) * BUILDING_SIDE_M / side, 2)

    rssi_dbm = simulation.radio.scan(places, simulation.scenario.random(Stream.SURVEY))
    heard = (rssi_dbm != UNHEARD).any(axis=1)
    readings = simulation.renderer.readings(places["building"][heard], rssi_dbm[heard])
    with writing(Path(path)) as file:
        for (building, floor, x, y), rssi in zip(places[heard].tolist(), readings, strict=True):
            file.write(
                f'{{"type":"scan","x":{x},"y":{y},"floor":{floor},'
                f'"building":"{campus.building_names[building]}","rssi":{{{rssi.decode()}}}}}\n'
            )


class TruthWriter:
    """Starts the files of `HEADERS` afresh in a folder, and of `MESSY_HEADERS` if they apply.

    Nothing stays open between days.
    """

    def __init__(self, simulation: Simulation, folder: Path | str) -> None:
        self._simulation = simulation
        self._folder = Path(folder)
        # As objects, a column of names costs a pointer a row instead of the whole name.
        self._devices = simulation.device_names.astype(object)
        # The index -1, which means off campus or outdoors, finds the empty name at the end.
        self._aps = np.append(simulation.ap_names, "").astype(object)
        self._buildings = np.append(simulation.building_names, "").astype(object)
        for name, header in (HEADERS | MESSY_HEADERS if simulation.messy else HEADERS).items():
            start_table(self._folder / name, header)
        if simulation.fleet:
            self._write_devices(simulation.fleet)
            self._write_incidents()
            self._write_calendar()

    def add(self, day: Day) -> None:
        """Append a day's rows to every file."""
        self._add_stays(day.stays)
        self._add_positions(day.scans, "scan")
        self._add_positions(day.fixes, "gps")
        self._add_groups(day)
        if self._simulation.messy:
            self._add_people(day)

    def _write_devices(self, fleet: Fleet) -> None:
        addresses = fleet.addresses
        append_rows(
            self._folder / "devices.csv",
            self._devices,
            self._devices[addresses["device"]],
            _blank(addresses["owner"], NOBODY),
            np.array(KINDS, object)[addresses["kind"]],
            np.array(ROLES, object)[addresses["role"]],
            fleet.accounts[addresses["account"]],
            np.array(SSIDS, object)[addresses["ssid"]],
        )

    def _write_incidents(self) -> None:
        rows = []
        for one in self._simulation.incidents:
            detail = self._aps[one.ap]
            if one.kind == "dead_ap":
                detail = f"{'idle' if one.idle else 'loaded'} {'silent' if one.silent else 'stops'}"
            rows.append((one.kind, one.name, one.start_s, one.end_s, detail))
        append_rows(self._folder / "incidents.csv", *np.array(rows, object).reshape(-1, 5).T)

    def _write_calendar(self) -> None:
        days = zip(self._simulation.day_kinds, self._simulation.calendar, strict=True)
        rows = []
        for kind, run in groupby(days, key=lambda pair: pair[0]):
            dates = [day.date.isoformat() for _, day in run]
            rows.append((dates[0], dates[-1], kind))
        append_rows(self._folder / "calendar.csv", *np.array(rows).T)

    def _add_people(self, day: Day) -> None:
        rooms, rows = self._simulation.room_names.astype(object), day.presence
        append_rows(
            self._folder / "presence.csv",
            rows["person"],
            rooms[rows["room"]],
            self._buildings[rows["building"]],
            rows["start"],
            rows["end"],
        )
        for level, names in (("building", self._buildings[:-1]), ("room", rooms)):
            ts, people = day.head_counts(level)
            append_rows(
                self._folder / "people.csv",
                np.repeat(ts, len(names)),
                np.full(people.size, level, object),
                np.tile(names, len(ts)),
                people.ravel(),
            )
        walked_m = day.walked_m.round().astype(int)
        dates = np.full(len(walked_m), day.date.isoformat())
        append_rows(self._folder / "walked.csv", dates, np.arange(len(walked_m)), walked_m)

    def _add_stays(self, stays: TrueStays) -> None:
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
            _blank(rows["floor"], OUTDOORS),
            self._buildings[rows["building"]],
        )

    def _add_groups(self, day: Day) -> None:
        population = self._simulation.population
        dates = np.full(len(day.in_use), day.date.isoformat())
        membership = day.membership[day.in_use]
        append_rows(
            self._folder / "groups.csv",
            dates,
            self._devices[day.in_use],
            membership["group"],
            membership["circle"],
            self._aps[membership["home"]],
            population.hubs[day.in_use].astype(np.int8),
        )
        append_rows(
            self._folder / "movers.csv",
            dates[: len(day.movers)],
            self._devices[day.movers],
            population.first_membership["group"][day.movers],
            day.groups[day.movers],
        )
