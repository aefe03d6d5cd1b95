"""People walking about a simulated building, scanning as they go, and taking the stairs."""

import json

import numpy as np

from mobstream.simulate import Scenario, Simulation, write_survey
from mobstream.simulate.campus import UNHEARD
from tests.support.field import at, scan, seconds

PLACE = np.dtype([("building", "i4"), ("floor", "i4"), ("x", "f8"), ("y", "f8")])


def walks(folder, seed, interval_s=2, walkers=20, scans=150, fading_db=0):
    """The survey's rows, the scans, and the true (x, y, floor) of each by (device, ts).

    `fading_db` is noise on top of the simulator's, which is that of a device held still.
    """
    simulation, random = (
        Simulation(Scenario(200, 1, seed, messy=False)),
        np.random.default_rng(seed),
    )
    write_survey(simulation, folder / "survey.jsonl")
    survey = list(map(json.loads, (folder / "survey.jsonl").read_text().splitlines()))
    events, truth = [], {}
    for walker in range(walkers):
        building = walker % len(simulation.building_names)
        spots = [row for row in survey if row["building"] == simulation.building_names[building]]
        floors = sorted({int(row["floor"]) for row in spots})
        corners = np.array([(row["x"], row["y"]) for row in spots])
        here, goal = random.uniform(corners.min(0), corners.max(0), (2, 2))
        floor, speed_m_s, path = floors[0], random.uniform(0.8, 1.6), []
        while len(path) < scans:
            path.append((building, floor, *here))
            if (left_m := np.hypot(*(goal - here))) > speed_m_s * interval_s:
                here = here + (goal - here) * speed_m_s * interval_s / left_m
                continue
            here, goal = goal, random.uniform(corners.min(0), corners.max(0))
            path += [(building, floor, *here)] * int(random.uniform(0, 10) / interval_s)
            floor = random.choice(floors) if random.random() < 0.3 else floor
        places = np.array(path[:scans], PLACE)
        names = simulation.ap_names[simulation.campus.aps["building"] == building]
        for step, heard in enumerate(simulation.radio.scan(places, random).tolist()):
            ts, readings = at("09:00") + step * interval_s, zip(names, heard, strict=False)
            events.append(
                scan(
                    ts,
                    f"w{walker}",
                    {
                        ap: round(dbm + random.normal(0, fading_db))
                        for ap, dbm in readings
                        if dbm != UNHEARD
                    },
                )
            )
            truth[f"w{walker}", ts] = (*places[step].tolist()[2:], str(places["floor"][step]))
    return survey, sorted(events, key=lambda event: event["ts"]), truth


def errors_m(rows, truth):
    true = [truth[row["device"], seconds(row["ts"])] for row in rows]
    miss_m = np.array(
        [np.hypot(row["x"] - x, row["y"] - y) for row, (x, y, _) in zip(rows, true, strict=True)]
    )
    return miss_m, np.array(
        [row["floor"] == floor for row, (*_, floor) in zip(rows, true, strict=True)]
    )
