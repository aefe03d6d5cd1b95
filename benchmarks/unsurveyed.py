"""Accuracy of positions with no survey or a thin one, through the service's own locating step.

    python -m benchmarks.unsurveyed

Three sites have the true places of their APs. For four more they are estimated from the training
file, and the last is simulated. Scans arrive a second apart, in the order of their files.
"""

import gzip
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from benchmarks.positioning import DATA, SURVEYS, dense, load, seconds
from mobstream.journal.records import Record
from mobstream.model.events import SCAN, SECOND_MS, Scans
from mobstream.model.ids import name_id, radio_id
from mobstream.model.inventory import AccessPoint, Inventory, read_inventory
from mobstream.positioning import Survey
from mobstream.positioning.ap_places import ApPlaces
from mobstream.positioning.field import take
from mobstream.positioning.live import LivePositioning
from mobstream.positioning.preparation import prepare, spread_out
from mobstream.positioning.survey_files import read_survey
from mobstream.simulate.campus import AP, BUILDING_SIDE_M, Radio, build_campus

MEASURED = ("CETC331", "HCXY", "Mannheim")
ESTIMATED = ("UJIIndoorLoc", "DSI1", "TUT1", "TUT3")
EARLIER_SCANS, SCANS_A_RECORD, SCANS_A_POINT, DRAWS = 5000, 500, 5, 3
START_MS = 1_736_154_000_000


class Site(NamedTuple):
    inventory: Inventory
    train: Survey
    test: Survey


def part(survey, which):
    where = {name: getattr(survey, name)[which] for name in ("x", "y", "level")}
    return replace(survey, scans=take(survey.scans, which), **where)


def site(name):
    if name == "Simulated":
        return simulated()
    folder = DATA / "positioning"
    files = [folder / file for file in SURVEYS[name]]
    if name == "Mannheim":  # Its scans are taken as they are, and not averaged.
        with gzip.open(folder / "mannheim/accessPointLocations.txt.gz", "rt") as file:
            rows = [line.split() for line in file if ":" in line]
        aps = [AccessPoint(mac, x=float(x), y=float(y)) for mac, x, y in rows]
        return Site(Inventory(aps), *(read_survey([file])[0] for file in files))
    if name in MEASURED:
        return Site(read_inventory(folder / f"sodindoorloc/APs_{name}.csv"), *load(files))
    train, test = map(renamed, load(files))
    names = {radio_id(str(radio)): str(radio) for radio in load(files)[0].radios.tolist()}
    return Site(estimated_inventory(train, names), train, test)


def renamed(survey):
    """With each radio named by its number."""
    scans = survey.scans
    numbers, which = np.unique(scans.radio, return_inverse=True)
    radio = np.array([radio_id(str(number)) for number in numbers.tolist()])[which]
    order = np.lexsort((radio, np.arange(len(scans)).repeat(np.diff(scans.offsets))))
    return replace(survey, scans=replace(scans, radio=radio[order], rssi_dbm=scans.rssi_dbm[order]))


def estimated_inventory(survey, names):
    """Radios that are strong at two points, placed by a path-loss fit. Near ones are one AP."""
    signals = dense(survey.scans, survey.radios)
    signals[(signals <= -105) | (signals > -20)] = np.nan
    total, count = np.zeros((2, len(survey.first_scan), len(survey.radios)))
    np.add.at(total, survey.position, np.nan_to_num(signals))
    np.add.at(count, survey.position, np.isfinite(signals))
    mean_dbm = np.where(count > 0, total / count.clip(1), -110)
    place, level = (survey.x + 1j * survey.y)[survey.first_scan], survey.level[survey.first_scan]
    found = []
    for column in np.argsort(-mean_dbm.max(axis=0), kind="stable"):
        dbm = mean_dbm[:, column]
        top = np.argsort(-dbm)[:3]
        floor = np.bincount(level[top], 10 ** (dbm[top] / 20)).argmax()
        if dbm[top[1]] < -58 or (used := (level == floor) & (dbm > -90)).sum() < 8:
            continue
        at, name = fitted_place(place[used], dbm[used]), names[survey.radios[column]]
        same = [ap for ap in found if ap[0] == floor and abs(ap[1] - at) < 3]
        same[0][2].append(name) if same else found.append((floor, at, [name]))
    return Inventory(
        [
            AccessPoint(name, tuple(aliases), *survey.levels[floor], x=at.real, y=at.imag)
            for floor, at, (name, *aliases) in found
        ]
    )


def fitted_place(place, rssi_dbm):
    middle = np.average(place, weights=10 ** (rssi_dbm / 10))

    def misses(guess):
        east, north, at_one_metre_dbm, decade_db = guess
        distance_m = np.hypot(np.abs(place - middle - complex(east, north)), 2)
        miss_db = rssi_dbm - at_one_metre_dbm + decade_db * np.log10(distance_m)
        return np.append(miss_db / 5, [east / 4, north / 4, (decade_db - 28) / 4])

    return complex(middle + complex(*least_squares(misses, [0, 0, -30, 28], loss="soft_l1").x[:2]))


def simulated():
    campus, rng = build_campus(70), np.random.default_rng(0)
    radio, radios = Radio(campus, rng), np.array(list(map(radio_id, campus.ap_names.tolist())))
    floors, level = np.unique(campus.aps[["building", "floor"]], return_inverse=True)
    levels = [(str(campus.building_names[b]), str(floor)) for b, floor in floors.tolist()]

    def scanned(count):
        at, places = rng.integers(len(floors), size=count), np.zeros(count, AP)
        places["building"], places["floor"] = floors["building"][at], floors["floor"][at]
        corner_m = campus.corner_m[places["building"]]
        places["x"], places["y"] = (corner_m + rng.uniform(0, BUILDING_SIDE_M, (count, 2))).T
        rssi_dbm = radio.scan(places, rng)
        scan, column = rssi_dbm.nonzero()
        heard = radios[campus.first_ap[places["building"][scan]] + column]
        order, starts = np.lexsort((heard, scan)), scan.searchsorted(np.arange(count + 1))
        dbm, headings = rssi_dbm[scan, column].astype(np.float32), np.full(count, np.nan)
        scans = Scans(starts, heard[order], dbm[order], headings)
        return Survey(scans, places["x"], places["y"], at, levels)

    rows = zip(campus.ap_names.tolist(), level, campus.aps[["x", "y"]].tolist(), strict=True)
    aps = [AccessPoint(name, (), *levels[at], x=x, y=y) for name, at, (x, y) in rows]
    return Site(Inventory(aps), scanned(2000), scanned(1000))


def replayed(place, scans, *, earlier=False, survey=None, device=None):
    """The scans that get a position, and their rows. By default each is from a device of its own.

    With `earlier`, the training file's scans come first, without their places.
    """
    positioning = LivePositioning()
    positioning.apply(Record(1, "inventory", 0, None, place.inventory.to_bytes()))
    if survey:
        positioning.apply(Record(2, "survey", 0, None, prepare(survey).to_bytes()))
    if earlier:
        before = np.sort(spread_out(np.arange(len(place.train)), EARLIER_SCANS))
        feed(positioning, take(place.train.scans, before), -len(before), 10**6 + before)
    rows = feed(positioning, scans, 0, np.arange(len(scans)) if device is None else device)
    return (rows["ts"] - START_MS) // SECOND_MS, rows


def feed(positioning, scans, first_s, device):
    scan = np.arange(len(scans)).repeat(np.diff(scans.offsets))
    readings = np.zeros(len(scan), SCAN)
    readings["ts"], readings["device"] = START_MS + (first_s + scan) * SECOND_MS, device[scan]
    readings["radio"], readings["rssi_dbm"] = scans.radio, scans.rssi_dbm
    readings["heading_deg"] = scans.heading_deg[scan]
    records = np.split(readings, scans.offsets[SCANS_A_RECORD:-1:SCANS_A_RECORD])
    return np.concatenate(
        [positioning.apply(Record(3, "scan", 0, None, rows.tobytes())).rows for rows in records]
    )


def miss_m(test, found):
    which, rows = found
    return np.hypot(rows["x"] - test.x[which], rows["y"] - test.y[which])


def within(test, found):
    return np.mean(miss_m(test, found) <= found[1]["error_m"])


def listed(place):
    """The test scans that hear an AP of the inventory, with those readings alone."""
    names = [name for ap in place.inventory.aps for name in (ap.name, *ap.aliases)]
    scans = place.test.scans
    kept = np.isin(scans.radio, list(map(radio_id, names)))
    offsets = np.append(0, kept.cumsum())[scans.offsets]
    which = np.flatnonzero(np.diff(offsets))
    scans = Scans(offsets, scans.radio[kept], scans.rssi_dbm[kept], scans.heading_deg)
    return replace(part(place.test, which), scans=take(scans, which))


def centroid_miss_m(inventory, test):
    """The peer: the mean of the APs on the strongest one's floor, weighted by amplitude."""
    owners = sorted((radio_id(n), ap) for ap in inventory.aps for n in (ap.name, *ap.aliases))
    radios, aps = zip(*owners, strict=True)
    rssi_dbm = dense(test.scans, np.array(radios))
    level = np.array([name_id(f"{ap.building}/{ap.floor}") for ap in aps])
    beside = level == level[rssi_dbm.argmax(axis=1), None]
    weight = 10 ** (rssi_dbm / 20) * (rssi_dbm > -105) * beside
    place = weight @ np.array([complex(ap.x, ap.y) for ap in aps]) / weight.sum(axis=1, dtype=float)
    return np.abs(place - (test.x + 1j * test.y))


def loudest(scans):
    """Each scan's strongest reading alone."""
    scan = np.arange(len(scans)).repeat(np.diff(scans.offsets))
    top = np.lexsort((-scans.rssi_dbm, scan))[scans.offsets[:-1]]
    return Scans(np.arange(len(top) + 1), scans.radio[top], scans.rssi_dbm[top], scans.heading_deg)


def associated(inventory, scans):
    """As if each device had joined the AP that it hears best."""
    places = ApPlaces(inventory)
    return np.arange(len(scans)), places.rows[places.layout.heard(loudest(scans)).ap]


def handful(train, points, seed):
    rng = np.random.default_rng(seed)
    chosen = rng.choice(len(train.first_scan), points, replace=False)
    scans = [rng.permutation(np.flatnonzero(train.position == n))[:SCANS_A_POINT] for n in chosen]
    return part(train, np.concatenate(scans))


def row(name):
    place = site(name)
    test = listed(place)
    cold, warm = (replayed(place, test.scans, earlier=earlier) for earlier in (False, True))
    floors = np.array([name_id(floor) if floor else -1 for _, floor in test.levels])[test.level]
    cells = [f"{centroid_miss_m(place.inventory, test).mean():.2f}"]
    cells += [f"{miss_m(test, f).mean():.2f} ({within(test, f):.0%})" for f in (cold, warm)]
    cells.append(f"{np.mean(warm[1]['floor'] == floors):.0%}" if len(test.levels) > 1 else "")
    for points in (5, 20, 80):
        surveys = (handful(place.train, points, seed) for seed in range(DRAWS))
        runs = [replayed(place, test.scans, earlier=True, survey=each) for each in surveys]
        covered = np.mean([within(test, found) for found in runs])
        cells.append(f"{np.mean([miss_m(test, f).mean() for f in runs]):.2f} ({covered:.0%})")
    lone = replayed(place, loudest(test.scans), earlier=True)
    cells += [f"{within(test, f):.0%}" for f in (lone, associated(place.inventory, test.scans))]
    cells.append(f"{1e6 * seconds(lambda: replayed(place, test.scans)) / len(test):.0f}")
    return [name, *cells]


if __name__ == "__main__":
    header = ["Site", "Centroid", "At first", "Later", "Floor hits", "5 points", "20 points"]
    header += ["80 points", "One AP", "Association", "µs a scan"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    with threadpool_limits(1):
        for each in (*MEASURED, *ESTIMATED, "Simulated"):
            print("|", " | ".join(row(each)), "|", flush=True)
