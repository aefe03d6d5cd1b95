"""Fleets with known faults, for the tests and the benchmark."""

import numpy as np

from mobstream.model.inventory import AccessPoint
from mobstream.signals.fleet import SPECTRUM, Fleet, rssi_fleet
from mobstream.simulate import Scenario, Simulation

BANDS_MHZ = {1: (88, 108, 12), 2: (700, 740, 8), 4: (430, 442, -15)}
"""By class: from, to and dB. Class 0 is healthy, and class 3 is tilted."""
TILT_DB = -9


def named(count):
    return [AccessPoint(f"ap-{number:04}") for number in range(count)]


def modems(seed, shares=(0.6, 0.12, 0.1, 0.1, 0.08), sources=421, bins=4458, noise_db=1.0):
    """A cable plant's channels at levels 30 dB apart. Faults vary by ±25% in strength."""
    rng = np.random.default_rng(seed)
    mhz = np.linspace(54, 1002, bins)
    classes = rng.choice(len(shares), sources, p=shares)
    faults = np.zeros((5, bins))
    faults[3] = TILT_DB * np.linspace(-0.5, 0.5, bins)
    for fault, (low, high, db) in BANDS_MHZ.items():
        faults[fault, (mhz >= low) & (mhz <= high)] = db
    levels = 10.0 * (mhz % 48 < 36) + rng.uniform(-60, -30, (sources, 1))
    levels += faults[classes] * rng.uniform(0.75, 1.25, (sources, 1))
    levels += rng.normal(0, noise_db, levels.shape)
    return Fleet(SPECTRUM, named(sources), mhz, levels), classes


def names_the_fault(terms, fault, mhz):
    """Nothing but the planted fault, with the right sign, and each edge within two bins."""
    if fault == 0 or len(terms) != 1:
        return fault == 0 and not terms
    (term,) = terms
    if fault == 3:
        return term.tilt and term.db < 0
    low, high, db = BANDS_MHZ[fault]
    off_mhz = max(abs(mhz[term.first] - low), abs(mhz[term.stop - 1] - high))
    return not term.tilt and term.db * db > 0 and off_mhz <= 2 * (mhz[1] - mhz[0])


def campus_days(devices, seed):
    """A week of the simulator, as (readings, mean dBm) of APs by hours."""
    simulation = Simulation(Scenario(devices=devices, days=7, seed=seed, messy=False))
    for day in simulation.days():
        heard = day.assoc[day.assoc["rssi_dbm"] != 0]
        readings, total = np.zeros((2, len(simulation.ap_names), 24))
        cell = heard["ap"], (heard["ts"] - day.start_s) // 3600
        np.add.at(readings, cell, 1)
        np.add.at(total, cell, heard["rssi_dbm"])
        yield readings, total / np.where(readings, readings, np.nan)


def hourly(readings, mean_dbm):
    return rssi_fleet(named(len(readings)), readings, mean_dbm)
