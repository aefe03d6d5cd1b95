"""The devices that an empty AP would have had, as evidence that it is dead.

An AP is also empty when its class is cancelled, its building closed or the term over. So its usual
devices count in full only if the place around it still holds them, and not at all when many other
APs are empty too.
"""

import numpy as np

from mobstream.model.events import Array
from mobstream.occupancy.places import AP, BUILDING, ROOM, SITE, Places

# All of these are set by hand; benchmarks/live_alerts.py measures what they give.
DEAD_AT_DEVICE_HOURS = 5.0
_IN_USE = 3  # Devices. Fewer say nothing of the place around an AP.
_BUSY = 8  # Devices. An AP that usually has so many is not empty by chance.
_NOT_NEXT_DOOR = 0.25  # The weight of devices that are nowhere near.
_MOST_IF_CANCELLED = 2.0  # Devices, after that weight. One class can be called off.
_MOST_DEVICES = 15  # So it takes 20 minutes at least, since a class may end early or start late.
_STAND_IN = 0.2  # The weight of a usual that comes from another weekday.
_DESERTED = 0.15  # With this share of the busy APs' load missing, the cause is not one AP's.


def missing_devices(devices: Array, usual: Array, settled: Array, places: Places) -> Array:
    """A row for each instant, and a column for each place that is an AP.

    A usual count u is known only roughly, so it is taken at its lower bound, (√u − 1)².
    """
    size = int(places.level.searchsorted(AP + 1))
    found = np.zeros((len(devices), size), np.float32)
    instant, ap = np.nonzero((devices[:, :size] == 0) & (usual[:, :size] > 1))
    if not len(ap):
        return found
    own, chain = usual[instant, ap], np.full((size + 1, places.of_ap.shape[1]), -1)
    chain[places.of_ap[:, AP]] = places.of_ap
    weight, least = np.zeros(len(ap)), np.minimum((np.sqrt(own) - 1) ** 2, _MOST_DEVICES)
    doubt = np.minimum(_NOT_NEXT_DOOR, _MOST_IF_CANCELLED / least)
    for level in (SITE, BUILDING, ROOM):  # The smallest place that has other APs in use decides.
        place = chain[ap, level]
        there, others = devices[instant, place], usual[instant, place] - own
        in_use = np.minimum(there / np.maximum(others, 1), 1) ** 2
        next_door = (there >= others + own / 2) & (there >= _IN_USE)
        decides = (place >= 0) & (others >= _IN_USE)
        in_use *= 1 if level == ROOM else doubt  # A room that is in use has its class.
        weight = np.where(next_door, 1, np.where(decides, in_use, weight))
    busy = own * (own >= _BUSY)
    load = np.where(usual[:, :size] >= _BUSY, usual[:, :size], 0).sum(axis=1)
    elsewhere = np.bincount(instant, busy, len(devices))[instant] - busy
    weight *= np.maximum(1 - elsewhere / np.maximum(load[instant], 1) / _DESERTED, 0)
    weight *= np.where(settled[instant], 1, _STAND_IN)
    found[instant, ap] = weight * least
    return found
