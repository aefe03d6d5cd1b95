"""Positions from scans and the inventory's coordinates, with no survey or a thin one."""

from typing import NamedTuple

import numpy as np

from mobstream.model.events import Array, Scans
from mobstream.model.inventory import Inventory
from mobstream.positioning.ap_layout import NO_AP, Heard
from mobstream.positioning.ap_places import ApPlaces
from mobstream.positioning.gains import Gains
from mobstream.positioning.path_loss import PathLoss, Placed
from mobstream.positioning.queue import Positions

# Fitted on the sites of benchmarks/unsurveyed.py, for `error_m` to hold 70% of true positions.
_RADIUS_M, _SPREAD_POWER, _MISFIT_POWER = 1.6, 0.8, 0.3
_USUAL_MISFIT = 0.5


class NearAps(NamedTuple):
    """Where each scan was taken. One that hears no AP with coordinates has `NO_AP` and NaN."""

    ap: Array
    """The strongest AP on its level, as an index into `ApLayout.aps`."""
    place: Array
    """East + i · north, in metres on that AP's plane."""
    error_m: Array
    spread_m: Array


def locate_near_aps(model: PathLoss, heard: Heard, gain_db: Array | float = 0.0) -> NearAps:
    """Place each scan by itself. A scan of one AP gives no direction, and is put at that AP."""
    found = model.place(heard, gain_db)
    at_ap = np.append(model.layout.place, np.nan)[found.ap]
    lone = found.readings == 1
    spread_m = np.where(lone, np.hypot(found.spread_m, np.abs(found.place - at_ap)), found.spread_m)
    found = found._replace(place=np.where(lone, at_ap, found.place), spread_m=spread_m)
    return NearAps(found.ap, found.place, _radius_m(found), spread_m)


def _radius_m(found: Placed) -> Array:
    """It grows with the posterior's spread, and with how badly even the best places fit."""
    misfit = (found.misfit + _USUAL_MISFIT) / (2 * _USUAL_MISFIT)
    return np.asarray(_RADIUS_M * found.spread_m**_SPREAD_POWER * misfit**_MISFIT_POWER).round(3)


def locate_without_survey(scans: Scans, inventory: Inventory) -> tuple[Array, Positions]:
    """Which scans hear an AP with coordinates, and their `POSITION` rows, with no time or device.

    The APs' gains are learned from these scans alone, and their order does not matter.
    """
    places = ApPlaces(inventory)
    model, heard = PathLoss(places.layout), places.layout.heard(scans)
    gains = Gains(model)
    gains.learn(heard)
    found = locate_near_aps(model, heard, gains.gain_db[heard.ap])
    known = np.flatnonzero(found.ap != NO_AP)
    return known, places.near(found.ap[known], found.place[known], found.error_m[known])
