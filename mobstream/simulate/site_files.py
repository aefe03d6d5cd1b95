"""What an operator would supply about the site: the inventory of APs and a radio survey."""

import math
from pathlib import Path

import numpy as np

from mobstream.simulate.campus import APS_A_FLOOR, BUILDING_SIDE_M, lat_lon
from mobstream.simulate.radio import UNHEARD
from mobstream.simulate.scenario import Stream
from mobstream.simulate.simulation import Simulation
from mobstream.simulate.tables import append_rows, start_table, writing

# The grid of a floor coarsens as the campus grows, to keep the survey near this many scans.
SURVEY_SCANS = 15_000
POINTS_A_SIDE = (4, 9)


def write_inventory(simulation: Simulation, path: Path | str) -> None:
    """Write a CSV with one row an AP: ap, building, floor, lat, lon, x, y."""
    aps = simulation.campus.aps
    start_table(Path(path), ("ap", "building", "floor", "lat", "lon", "x", "y"))
    append_rows(
        Path(path),
        simulation.ap_names,
        simulation.building_names[aps["building"]],
        aps["floor"],
        *np.round(lat_lon(aps["x"], aps["y"]), 7),
        aps["x"],
        aps["y"],
    )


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
