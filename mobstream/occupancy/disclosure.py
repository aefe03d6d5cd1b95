"""The counts of nested places that can be shown without giving away a small one.

A count under the minimum is withheld, 0 included. A total would give it away, so totals are built
from the bottom up. Each takes what its parts show. What they leave out forms a pool, which is added
only as far as any one part could still be leaving out nothing, or any small count:

- A pool with fewer devices than the minimum is left out.
- No more is added than the pool could hold without its widest part. If that is under the minimum,
  as with two quiet APs, nothing is.

What is left out joins the pool of the next larger place. So a total is never too high, and is too
low by less than the minimum for each level up to its own. The rule need not be secret.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from mobstream.model.events import Array, run_starts
from mobstream.model.inventory import AccessPoint
from mobstream.occupancy.places import FLOOR, SITE, Places, place_names

Place: TypeAlias = tuple[int, str]
"""Its level and its name."""


def crossed_floors(aps: Sequence[AccessPoint]) -> set[Place]:
    """The floors that share a room with another. Their totals are never shown.

    The rule needs each place to lie within one other, and a tiered theatre does not.
    """
    floors: dict[str | None, set[str | None]] = {}
    for ap in aps:
        floors.setdefault(ap.room_name, set()).add(ap.floor_name)
    shared = (names for room, names in floors.items() if room and len(names) > 1)
    return {(FLOOR, name) for names in shared for name in names if name}


def enclosing_places(aps: Sequence[AccessPoint]) -> dict[Place, Place | None]:
    """For each AP and each place that holds one, the next larger place. None is the site."""
    found: dict[Place, Place | None] = {}
    crossed = crossed_floors(aps)
    for ap in aps:
        named = ((level, name) for level, name in enumerate(place_names(ap)) if name)
        chain = [place for place in named if place not in crossed]
        found |= zip(chain, [*chain[1:], None], strict=True)
    return found


class Shown(NamedTuple):
    """A row for each place, and a column for each instant."""

    counts: Array
    """NaN where it is withheld."""
    exact: Array
    """Whether a reader can tell from the shown counts alone that this one leaves nobody out."""
    left_out: Array
    """The most that the count may leave out, or that a withheld place may hold. It is public."""


class Hierarchy:
    """Places in order of level, the site last.

    One that `enclosing` lacks, or whose enclosing place is not given, lies directly in the site.
    """

    def __init__(self, places: Sequence[Place], enclosing: Mapping[Place, Place | None]) -> None:
        numbers: dict[Place | None, int] = {place: n for n, place in enumerate(places)}
        self._site = len(places) - 1
        parent = np.array([numbers.get(enclosing.get(p), self._site) for p in places])
        self._has_parts = np.isin(np.arange(len(places)), parent[:-1])
        level = np.array([level for level, _ in places])
        assert level[-1] == SITE
        self._levels = []
        for first, stop in pairwise([*np.flatnonzero(run_starts(level)), len(places)]):
            order = parent[first:stop].argsort(kind="stable")
            parents, starts = np.unique(parent[first:stop][order], return_index=True)
            self._levels.append((slice(first, stop), order, starts, parents))

    def surplus(self, counts: Array) -> Array:
        """What each place with parts, other than the site, holds beyond the sum of its parts."""
        counts, parts = np.nan_to_num(counts), np.zeros_like(counts)
        for number, (here, *_) in enumerate(self._levels[:-1]):
            self._add_upwards(number, counts[here], parts)
        inner = np.flatnonzero(self._has_parts[: self._site])
        return np.asarray(counts[inner] - parts[inner])

    def shown(self, counts: Array, min_count: int) -> Shown:
        """Apply the rule to float counts: a row a place, a column an instant, NaN for unknown.

        Means of counts will do too. `min_count` is 2 or more.

        >>> places = [(0, "hall"), (0, "office"), (SITE, "campus")]
        >>> Hierarchy(places, {}).shown(np.array([[40.0], [1], [41]]), 5).counts.ravel().tolist()
        [40.0, nan, 40.0]
        """
        known, most = ~np.isnan(counts), min_count - 1
        counts = np.where(known, counts, 0)
        # Of each place, `doubt` is the most that it may leave out; `widest` is its parts' largest.
        parts, shown, doubt, widest = (np.zeros_like(counts) for _ in range(4))
        for number, (here, order, starts, parents) in enumerate(self._levels):
            if self._has_parts[here].any():
                # Those in none of its parts, as at APs that have no row.
                own = counts[here] - parts[here]
                shown[here] += own * (abs(own) >= min_count)
                pool, room = counts[here] - shown[here], doubt[here] - widest[here]
                mixed, few = room >= min_count, pool < min_count
                added = np.minimum(pool, room) * (mixed & ~few)
                shown[here] += added
                rest = np.where(few, most, widest[here] * (pool >= room))
                alone = ~self._has_parts[here, None] & known[here] & (own < min_count)
                doubt[here] = np.where(mixed, rest, doubt[here] + most * alone)
            else:
                small = counts[here] < min_count
                shown[here], doubt[here] = counts[here] * ~small, most * (small & known[here])
            if here.stop <= self._site:
                for values, totals in ((counts, parts), (shown, shown), (doubt, doubt)):
                    self._add_upwards(number, values[here], totals)
                largest = np.maximum.reduceat(doubt[here][order], starts)
                widest[parents] = np.maximum(widest[parents], largest)
        exact = known & (doubt == 0)
        if self._has_parts[self._site]:
            # With no pool to hide in, a few devices at APs that have no row are left out too.
            exact[self._site] &= added[-1] > 0
        return Shown(np.where(known & (shown >= min_count), shown, np.nan), exact, doubt)

    def _add_upwards(self, level: int, values: Array, totals: Array) -> None:
        _, order, starts, parents = self._levels[level]
        totals[parents] += np.add.reduceat(values[order], starts)


class Disclosure:
    """The rule for one set of places, an instant at a time."""

    def __init__(self, places: Places, aps: Sequence[AccessPoint]) -> None:
        named = list(zip(places.level.tolist(), places.names, strict=True))
        self._hierarchy, crossed = Hierarchy(named, enclosing_places(aps)), crossed_floors(aps)
        self._crossed = np.array([place in crossed for place in named])

    def shown(self, counts: Array, min_count: int) -> Array:
        """Each place's count as aggregate readers get it. NaN is withheld."""
        if min_count == 1:
            return counts
        counts = np.where(self._crossed, np.nan, counts)
        return self._hierarchy.shown(counts[:, None], min_count).counts.ravel()
