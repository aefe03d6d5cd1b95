"""The places that devices are counted at, and the moves between buildings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from mobstream.model.events import SECOND_MS, Array
from mobstream.model.ids import name_id
from mobstream.model.inventory import AccessPoint

LEVELS = ("ap", "floor", "building", "site")
AP, FLOOR, BUILDING, SITE = range(len(LEVELS))
MAX_APS = 20_000
"""Devices at further APs count only towards their floor, their building and the site."""


@dataclass(frozen=True)
class Places:
    """The APs, floors and buildings of a site, and the site: by level, then by name."""

    level: Array
    names: list[str]
    ids: Array
    of_ap: Array
    """For each AP, its place at each level, or -1."""

    def __len__(self) -> int:
        return len(self.names)


def floor_name(ap: AccessPoint) -> str | None:
    """`building/floor`, the floor alone if the AP has no building, or None with no floor."""
    return f"{ap.building}/{ap.floor}" if ap.building and ap.floor else ap.floor


def place_names(ap: AccessPoint) -> tuple[str | None, ...]:
    """The place that an AP counts towards at each level below the site, if any."""
    return ap.name, floor_name(ap), ap.building


def place_path(ap: AccessPoint) -> tuple[str, ...]:
    """An AP's name, followed by its floor and building where it has them."""
    return tuple(filter(None, place_names(ap)))


def places_of(aps: Sequence[AccessPoint], site: str) -> Places:
    """Only the first `MAX_APS` are places themselves."""
    names = [
        (ap.name if number < MAX_APS else None, *place_names(ap)[1:], site)
        for number, ap in enumerate(aps)
    ]
    found = sorted({(level, name) for row in names for level, name in enumerate(row) if name})
    numbers: dict[tuple[int, str | None], int] = {place: n for n, place in enumerate(found)}
    of_ap = [[numbers.get(place, -1) for place in enumerate(row)] for row in names]
    # The site keeps its id, and with it its history, when it is renamed.
    ids = [name_id(f"{level} {name if level != SITE else ''}") for level, name in found]
    return Places(
        np.array([level for level, _ in found], np.int8),
        [name for _, name in found],
        np.array(ids, np.int64),
        np.array(of_ap, np.int32).reshape(-1, len(LEVELS)),
    )


class Flows(NamedTuple):
    """Moves between buildings, summed by the hour. Buildings by their numbers among the places."""

    hour: Array
    origin: Array
    destination: Array
    moves: Array
    dwell_s: Array
    """How long those who moved had been in the origin, on average."""


def flows(moves: Array, hours: Array, places: Places) -> Flows:
    """`hours` lists the instants at which hours start. Buildings that are gone are left out."""
    moves = moves[np.isin(moves["origin"], places.ids) & np.isin(moves["destination"], places.ids)]
    order, size = places.ids.argsort(), max(len(places), 1)
    origin, destination = (
        order[places.ids[order].searchsorted(moves[end])] for end in ("origin", "destination")
    )
    hour = (hours.searchsorted(moves["ts"], "right") - 1).clip(min=0)
    cells, cell, counts = np.unique(
        (hour * size + origin) * size + destination, return_inverse=True, return_counts=True
    )
    dwell_s = (np.bincount(cell, moves["dwell_ms"], len(cells)) / counts / SECOND_MS).round()
    return Flows(hours[cells // size**2], cells // size % size, cells % size, counts, dwell_s)


def places_among(aps: Sequence[AccessPoint], surplus: Array, site: str) -> Places:
    """As `places_of`, except that devices at the `surplus` APs count only towards the site."""
    if not surplus.any():
        return places_of(aps, site)
    places = places_of([*compress(aps, ~surplus), AccessPoint("")], site)
    return replace(places, of_ap=places.of_ap[np.where(surplus, -1, (~surplus).cumsum() - 1)])
