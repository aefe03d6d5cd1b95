"""A floor plan for the simulated buildings, which are all alike."""

import csv
from pathlib import Path

from mobstream.simulate import Simulation
from mobstream.simulate.campus import APS_A_FLOOR, BUILDING_SIDE_M

_FOUR_ROOMS = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 72 72">
<rect width="72" height="72" fill="#8a94a3" opacity=".08"/>
<path d="M0 34h72v4H0z" fill="#8a94a3" opacity=".15"/>
<path fill="none" stroke="#8a94a3" stroke-width=".5" d="M.3 34V.3h71.4V34M.3 38v33.7h71.4V38
M36 0v34M36 38v34M0 34h27m4 0h10m4 0h27M0 38h27m4 0h10m4 0h27"/>
</svg>
"""


def write_plans(simulation: Simulation, folder: Path) -> Path:
    """Returns the file for `http.floor_plans`."""
    campus, file = simulation.campus, folder / "floor-plans.csv"
    (folder / "floor.svg").write_text(_FOUR_ROOMS)
    with file.open("w", newline="") as out:
        rows = csv.writer(out)
        rows.writerow(["building", "floor", "image", "left", "bottom", "right", "top"])
        for building, floor, *_ in campus.aps[::APS_A_FLOOR].tolist():
            corner_m = campus.corner_m[building]
            edges = [*corner_m, *(corner_m + BUILDING_SIDE_M)]
            rows.writerow([campus.building_names[building], floor, "floor.svg", *edges])
    return file
