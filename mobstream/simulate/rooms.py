"""The messy campus's buildings, and the rooms into which their floors are divided."""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from mobstream.model.events import Array
from mobstream.simulate.campus import APS_A_FLOOR, Campus, lay_out
from mobstream.simulate.population import COHORT_SIZE, cohort_size

PEOPLE_A_QUARTER = 400

# The room of each AP, floor by floor. A room's use is its name up to the dash.
_PLANS = {
    "hall": (
        "lobby seminar-1 theatre-1 theatre-1",
        "theatre-2 theatre-2 theatre-2 theatre-2",
        "seminar-2 seminar-3 seminar-4 seminar-5",
        "theatre-3 theatre-3 seminar-6 seminar-7",
    ),
    "house": (
        "lobby flat-1 flat-2 flat-3",
        "flat-4 flat-5 flat-6 flat-7",
        "flat-8 flat-9 flat-10 flat-11",
        "flat-12 flat-13 flat-14 flat-15",
    ),
    "commons": ("lobby dining dining dining",),
    "library": ("lobby reading-1 reading-1 reading-1", "reading-2 reading-2 reading-3 reading-4"),
    "offices": (
        "lobby office-1 office-2 office-3",
        "office-4 office-5 office-6 office-7",
        "meeting office-8 office-9 office-10",
    ),
}
# Seats for each AP. Rooms for classes grow with a cohort, and the others with a quarter.
_CLASS_SEATS = {"seminar": 30, "theatre": 30, "meeting": 28}
_OTHER_SEATS = {"flat": 16, "dining": 50, "reading": 22, "office": 11}
_FEWEST_SEATS = 8


@dataclass(frozen=True)
class Rooms:
    """Rooms, known by their index. A room's APs are consecutive from `first_ap`.

    A lobby has no seats, so its `capacity` is 0.
    """

    names: Array
    use: Array
    building: Array
    capacity: Array
    first_ap: Array
    ap_count: Array
    of_ap: Array
    quarters: int

    def of_use(self, *uses: str) -> Array:
        """The rooms with one of the uses, as one row a quarter."""
        return np.flatnonzero(np.isin(self.use, uses)).reshape(self.quarters, -1)

    def aps_of_use(self, *uses: str) -> Array:
        """The APs in those rooms, as one row a quarter."""
        return np.flatnonzero(np.isin(self.use, uses)[self.of_ap]).reshape(self.quarters, -1)

    def seat(self, room: Array | int, number: Array) -> Array:
        """The AP that serves a seat. Any number will do."""
        return np.asarray(self.first_ap[room] + number % self.ap_count[room])


def build_rooms(people: int) -> tuple[Campus, Rooms]:
    """A campus of five buildings a quarter, with seats for about that many people."""
    quarters = max(1, round(people / PEOPLE_A_QUARTER))
    campus = lay_out(quarters, {kind: len(floors) for kind, floors in _PLANS.items()})
    one_quarter = [
        (name, len(list(aps)))
        for floors in _PLANS.values()
        for name, aps in groupby(" ".join(floors).split())
    ]
    names, ap_count = (np.array(column * quarters) for column in zip(*one_quarter, strict=True))
    use = np.array([name.partition("-")[0] for name in names.tolist()])
    seats = {"lobby": 0}
    for table, scale in (
        (_CLASS_SEATS, cohort_size(people) / COHORT_SIZE),
        (_OTHER_SEATS, people / quarters / PEOPLE_A_QUARTER),
    ):
        seats |= {key: max(_FEWEST_SEATS, math.ceil(each * scale)) for key, each in table.items()}
    first_ap = np.cumsum(ap_count) - ap_count
    return campus, Rooms(
        names=names,
        use=use,
        building=campus.aps["building"][first_ap],
        capacity=np.array([seats[key] for key in use.tolist()]) * ap_count,
        first_ap=first_ap,
        ap_count=ap_count,
        of_ap=np.repeat(np.arange(len(names)), ap_count),
        quarters=quarters,
    )


def neighbours(campus: Campus) -> Array:
    """For each AP: the two beside it, and the one above or below (across, with one floor)."""
    ap, building = np.arange(len(campus.aps)), campus.aps["building"]
    floors, floor = campus.ap_count[building] // APS_A_FLOOR, campus.aps["floor"]
    stacked = ap + np.where(floor + 1 < floors, APS_A_FLOOR, -APS_A_FLOOR)
    # A floor is two cells by two, so each of the two low bits of an AP's index is an axis.
    return np.stack([ap ^ 1, ap ^ 2, np.where(floors > 1, stacked, ap ^ 3)], axis=1)
