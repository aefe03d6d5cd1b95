"""Positions for a set of scans at once, from the inventory's coordinates alone."""

import numpy as np

from mobstream.model.events import Array, Scans
from mobstream.model.inventory import Inventory
from mobstream.positioning.ap_layout import NO_AP
from mobstream.positioning.ap_places import ApPlaces
from mobstream.positioning.gains import Gains
from mobstream.positioning.path_loss import PathLoss
from mobstream.positioning.queue import Positions


def locate_without_survey(scans: Scans, inventory: Inventory) -> tuple[Array, Positions]:
    """Which scans hear an AP with coordinates, and their `POSITION` rows, with no time or device.

    The APs' gains are learned from these scans alone, and their order does not matter.
    """
    places = ApPlaces(inventory)
    model, heard = PathLoss(places.layout), places.layout.heard(scans)
    gains = Gains(model)
    gains.learn(heard)
    found = model.place(heard, gains.gain_db[heard.ap])
    known = np.flatnonzero(found.ap != NO_AP)
    return known, places.near(found.ap[known], found.place[known], found.error_m[known])
