"""People who sleep through while their phones are off the network.

Many phones drop off at night and come back in the morning. If that is in the same room, and the
building is one in which most people were seen all night, they are taken to have stayed. Only the
morning shows it, so live counts cannot have them.
"""

import numpy as np

from mobstream.model.events import HOUR_MS, Array, run_starts
from mobstream.occupancy.counting import LatestVisits
from mobstream.occupancy.people import PersonStays
from mobstream.occupancy.places import AP, BUILDING, ROOM, Places

# Hours from midnight, set by hand.
BEDTIME_MS, _DEAD_OF_NIGHT_MS, _LATEST_RISING_MS = -3 * HOUR_MS, 4 * HOUR_MS, 11 * HOUR_MS


def with_sleepers(
    people: PersonStays, start: int, midnights: list[int], places: Places, visits: LatestVisits
) -> PersonStays:
    """The stays, whose times run from `start`, with those of each morning begun at bedtime."""
    room = np.where(places.of_ap[:, ROOM] < 0, places.of_ap[:, AP], places.of_ap[:, ROOM])
    first, earlier = run_starts(people["device"]), np.roll(people, 1)
    before = visits[people["device"][first]]
    left = earlier["end"].astype(np.int64)
    left[first] = before["until"][:, AP] - start
    same_room = room[people["ap"]] == room[earlier["ap"]]
    same_room[first] = (before["id"] == places.ids[room[people["ap"][first]], None]).any(axis=1)
    # Where buildings are unknown, each AP must show by itself that people sleep there.
    home = np.where(places.of_ap[:, BUILDING] < 0, room, places.of_ap[:, BUILDING])[people["ap"]]
    people, size = people.copy(), len(places) + 1
    for midnight in midnights:
        night, back = midnight - start + _DEAD_OF_NIGHT_MS, people["start"] - (midnight - start)
        slept = same_room & (back > _DEAD_OF_NIGHT_MS) & (back <= _LATEST_RISING_MS)
        slept &= (left >= midnight - start + BEDTIME_MS) & (left <= night)
        awake = (people["start"] <= night) & (night < people["end"])
        seen, unseen = (_weights(people, home % size, each, size) for each in (awake, slept))
        slept &= (seen > unseen)[home]
        people["start"][slept] = left[slept].clip(min=0)
    return people


def _weights(people: PersonStays, place: Array, marked: Array, size: int) -> Array:
    return np.bincount(place[marked], people["weight"][marked], size)
