"""The places that devices and people are counted at, and the moves between buildings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from mobstream.model.events import SECOND_MS, Array
from mobstream.model.ids import name_id
from mobstream.model.inventory import AccessPoint

LEVELS = ("ap", "room", "floor", "building", "site")
AP, ROOM, FLOOR, BUILDING, SITE = range(len(LEVELS))
_ID_PREFIXES = ("0", "room", "1", "2", "3")  # Ids are stored, so these must not change.
MAX_APS = 20_000
"""Devices at further APs count only towards the larger places."""


@dataclass(frozen=True)
class Places:
    """The APs, rooms, floors and buildings of a site, and the site: by level, then by name."""

    level: Array
    names: list[str]
    ids: Array
    of_ap: Array
    """For each AP, its place at each level, or -1."""
    capacity: Array
    """The seats in each place's rooms. NaN where there are none."""

    def __len__(self) -> int:
        return len(self.names)


def place_id(level: int, name: str) -> int:
    """The site keeps its id, and with it its history, when it is renamed."""
    return name_id(f"{_ID_PREFIXES[level]} {name if level != SITE else ''}")


def place_names(ap: AccessPoint) -> tuple[str | None, ...]:
    """The place that an AP counts towards at each level below the site, if any."""
    return ap.name, ap.room_name, ap.floor_name, ap.building


def place_path(ap: AccessPoint) -> tuple[str, ...]:
    """An AP's name, followed by its room, floor and building where it has them."""
    return tuple(filter(None, place_names(ap)))


def places_of(aps: Sequence[AccessPoint], site: str) -> Places:
    """Only the first `MAX_APS` are places themselves."""
    names = [
        (ap.name if number < MAX_APS else None, *place_names(ap)[1:], site)
        for number, ap in enumerate(aps)
    ]
    found = sorted({(level, name) for row in names for level, name in enumerate(row) if name})
    numbers: dict[tuple[int, str | None], int] = {place: n for n, place in enumerate(found)}
    of_ap = np.array(
        [[numbers.get(place, -1) for place in enumerate(row)] for row in names], np.int32
    ).reshape(-1, len(LEVELS))
    # A room that spans floors has its seats on that of its first AP by name.
    by_name = sorted((ap.name, number) for number, ap in enumerate(aps) if ap.capacity)
    rooms = {aps[number].room_name: number for _, number in reversed(by_name)}
    seats = np.zeros(len(found) + 1, np.float32)
    for number in rooms.values():
        seats[of_ap[number, ROOM:]] += aps[number].capacity or 0
    return Places(
        np.array([level for level, _ in found], np.int8),
        [name for _, name in found],
        np.array([place_id(*place) for place in found], np.int64),
        of_ap,
        np.where(seats, seats, np.nan)[:-1],
    )


class Flows(NamedTuple):
    """Moves between buildings, summed by the hour. Buildings by their numbers among the places."""

    hour: Array
    origin: Array
    destination: Array
    moves: Array
    dwell_s: Array
    """How long those who moved had been in the origin, on average."""


def flows(moves: Array, hours: Array, places: Places, people_a_weight: float) -> Flows:
    """`hours` lists the instants at which hours start. Buildings that are gone are left out."""
    known = np.isin(moves["origin"], places.ids) & np.isin(moves["destination"], places.ids)
    moves = moves[known & (moves["ts"] >= hours[0])]
    order, size = places.ids.argsort(), max(len(places), 1)
    origin, destination = (
        order[places.ids[order].searchsorted(moves[end])] for end in ("origin", "destination")
    )
    hour = hours.searchsorted(moves["ts"], "right") - 1
    cells, cell = np.unique((hour * size + origin) * size + destination, return_inverse=True)
    weight = np.bincount(cell, moves["weight"], len(cells))
    dwell_ms = np.bincount(cell, moves["dwell_ms"] * moves["weight"], len(cells))
    people = np.rint(weight * people_a_weight).astype(np.int64)
    cells, some = cells[people > 0], people > 0
    dwell_s = (dwell_ms[some] / weight[some] / SECOND_MS).round().clip(min=0)
    ends = (cells // size % size, cells % size)
    return Flows(hours[cells // size**2], *ends, people[some], dwell_s)


def places_among(aps: Sequence[AccessPoint], surplus: Array, site: str) -> Places:
    """As `places_of`, except that devices at the `surplus` APs count only towards the site."""
    if not surplus.any():
        return places_of(aps, site)
    places = places_of([*compress(aps, ~surplus), AccessPoint("")], site)
    return replace(places, of_ap=places.of_ap[np.where(surplus, -1, (~surplus).cumsum() - 1)])
