"""From the places that a user names to a filter on any table that has places."""

import difflib
import json
from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec

from mobstream.alerts.store import AlertStore
from mobstream.errors import UserError
from mobstream.model.alert import SITE as ABOUT_THE_SITE
from mobstream.model.ids import ap_name
from mobstream.model.inventory import AccessPoint, Inventory
from mobstream.occupancy.places import AP, BUILDING, FLOOR, LEVELS, SITE, place_names
from mobstream.occupancy.store import levels_of
from mobstream.results.archive import Archive
from mobstream.results.query import RowFilter, Values
from mobstream.results.tables import SCHEMAS

_PLACE_COLUMNS = ("place", "ap", "building", "origin", "target")


def has_places(table: str) -> bool:
    return table == "alerts" or any(name in _PLACE_COLUMNS for name in SCHEMAS[table].names)


class SitePlaces:
    """The places of a site: those of its inventories, past and present, and APs that were heard.

    That an unlisted AP was heard is withheld from aggregate readers. So `narrowed` treats a name
    that was never heard like any other, and only `check` tells them apart.
    """

    def __init__(self, archive: Archive, site: str) -> None:
        self._archive, self._site = archive, site
        bodies = dict.fromkeys(record.body for record in archive.journal.history("inventory"))
        self._inventories = [msgspec.json.decode(body, type=list[AccessPoint]) for body in bodies]
        newest = {ap.name: ap for aps in reversed(self._inventories) for ap in aps}
        # A place has the APs that were last listed in it, or else all that ever were.
        every = dict.fromkeys(ap for aps in self._inventories for ap in aps)
        self._aps = _by_place(every) | _by_place(newest.values())

    def narrowed(self, wanted: RowFilter, names: Sequence[str], *, exact: bool) -> RowFilter:
        """The filter, limited to rows at any of these places. Set its `level` first.

        Without `exact`, it tests only columns that aggregate readers see. Raises `UserError` for a
        listed place that is smaller than the table's places.
        """
        spelled = sorted({each for name in names for each in self._spellings(name)})
        columns = SCHEMAS[wanted.table].names
        if "level" in columns:
            levels = [LEVELS.index(level) for level in levels_of(wanted)]
            found = [each for name in spelled for each in self._at_levels(name, levels)]
            return wanted._replace(any_of=(_one_of("place", found),))
        if self._site in spelled and self._site not in self._aps:
            return wanted
        if wanted.table == "alerts":
            return wanted._replace(any_of=self._alerts(spelled, exact=exact))
        if "ap" in columns:
            aps = {*spelled, *self._within(spelled, [AP])}
            if wanted.table == "events":
                aps |= {name for name in self._heard if self._listed_as(name) in aps}
            return wanted._replace(any_of=(_one_of("ap", aps),))
        return wanted._replace(any_of=self._buildings(wanted.table, spelled))

    def check(self, names: Sequence[str], levels: Sequence[str]) -> None:
        """Raise a `UserError` unless each place exists, and each level has some place in them."""
        for name in names:
            if not self.knows(name):
                raise UserError(f"there is no place {name!r}; {self._hint(name)}")
            numbers = [LEVELS.index(level) for level in levels]
            spellings = self._spellings(name)
            if levels and not any(self._is_or_holds(each, numbers) for each in spellings):
                raise UserError(f"there is no {' or '.join(levels)} in {name}")
        for level in levels:
            number = LEVELS.index(level)
            if number not in (AP, SITE) and not self._within(self._aps, [number]):
                raise UserError(f"no {level} is known; the inventory gives each AP's {level}")

    def knows(self, name: str) -> bool:
        known = {self._site, *self._aps, *self._heard}
        return not known.isdisjoint(self._spellings(name))

    @cached_property
    def _heard(self) -> list[str]:
        return list(json.loads(self._archive.journal.all_names().body).values())

    @cached_property
    def _inventory(self) -> Inventory:
        return Inventory(self._inventories[0] if self._inventories else [], stored=True)

    def _listed_as(self, name: str) -> str | None:
        ap = self._inventory.find(name)
        return ap.name if ap else None

    def _spellings(self, name: str) -> set[str]:
        """How the tables may write a name. One that the inventory has as it is means no other."""
        if name in self._aps or name == self._site:
            return {name}
        try:
            cleaned = ap_name(name)
        except ValueError:
            return {name}
        folded = cleaned.casefold()
        if listed := {each for each in (self._site, *self._aps) if each.casefold() == folded}:
            return listed
        if ap := self._listed_as(cleaned):
            return {name, ap}
        return {name, *(each for each in self._heard if each.casefold() == folded)}

    def _levels(self, name: str) -> set[int]:
        """Those at which a listed place has this name. A floor and a room may share one."""
        paths = map(place_names, self._aps.get(name, ()))
        levels = {level for path in paths for level, each in enumerate(path) if each == name}
        return levels | {SITE} if name == self._site else levels

    def _within(self, names: Iterable[str], levels: Sequence[int]) -> set[str]:
        """The listed places of these levels that are, or lie in, any of the named ones."""
        found = set[str | None]()
        for name in names:
            for path in map(place_names, self._aps.get(name, ())):
                top = max(level for level, each in enumerate(path) if each == name)
                found.update(path[level] for level in levels if level <= top)
        return {name for name in found if name}

    def _at_levels(self, name: str, levels: Sequence[int]) -> set[str]:
        """A place of none of the levels stands for those places of them that lie in it."""
        if not self._levels(name).isdisjoint(levels):
            return {name}
        if name == self._site:
            return self._within(self._aps, levels).union(self._heard if AP in levels else ())
        return {name} | self._within([name], levels)

    def _is_or_holds(self, name: str, levels: Sequence[int]) -> bool:
        own = self._levels(name) or {AP}
        return SITE in own or not own.isdisjoint(levels) or bool(self._within([name], levels))

    def _buildings(self, table: str, names: Sequence[str]) -> tuple[Values, ...]:
        """`positions` has floors too, and `group_places` the APs that are in no building."""
        floors = list[Values]()
        for name in names:
            if not (levels := self._levels(name)) or BUILDING in levels:
                continue
            ap = self._aps[name][0]
            if table == "positions" and FLOOR in levels:
                ap = next(ap for ap in self._aps[name] if ap.floor_name == name)
                building = (("building", (ap.building,)),) if ap.building else ()
                floors.append((*building, ("floor", (ap.floor,))))
            elif table != "group_places":
                hint = f"; it is in {ap.building}" if ap.building else ""
                smallest = "floors and buildings" if table == "positions" else "buildings"
                raise UserError(f"{table} has only {smallest}, and {name} is none{hint}")
        if table == "group_places":
            names = [*names, *self._within(names, [AP])]
        columns = [name for name in _PLACE_COLUMNS if name in SCHEMAS[table].names]
        return (*floors, *(_one_of(column, names) for column in columns))

    def _alerts(self, names: Sequence[str], *, exact: bool) -> tuple[Values, ...]:
        """An alert's `places` are in no column, so only an `exact` filter may test them."""
        places = sorted({*names, *self._within(names, range(SITE))})
        by_subject = (*_one_of("subject", places), ("about", (ABOUT_THE_SITE,)))
        if not exact:
            return (by_subject,)
        self._archive.of(AlertStore)
        sql = "SELECT alerts.id FROM alerts, json_each(places) AS place"
        sql += " WHERE place.value IN (SELECT value FROM json_each(?))"
        found = self._archive.progress.db.query(sql, (json.dumps(places),))
        return by_subject, _one_of("id", (alert_id for (alert_id,) in found))

    def _hint(self, name: str) -> str:
        folded = name.casefold()
        known = {each.casefold(): each for each in (*self._heard, *self._aps, self._site)}
        near = [each for each in known if each.endswith(f"/{folded}")][:3]
        if near := near or difflib.get_close_matches(folded, known, n=1):
            return f"did you mean {' or '.join(known[each] for each in near)}?"
        return "`mobstream export occupancy --latest` lists them"


def _by_place(aps: Iterable[AccessPoint]) -> dict[str, list[AccessPoint]]:
    found: dict[str, list[AccessPoint]] = {}
    for ap in aps:
        for name in filter(None, dict.fromkeys(place_names(ap))):
            found.setdefault(name, []).append(ap)
    return found


def _one_of(column: str, names: Iterable[str]) -> Values:
    return ((column, tuple(sorted(set(names)))),)
