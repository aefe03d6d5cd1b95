"""From the stays of devices to the stays of people.

The devices of one account are one person, who is where the device that moved last is. A device
without such an account stands for a share of a person: a whole one if it behaves like a phone that
is carried about, and less if it behaves like a laptop, whose owner probably has a phone there too.
"""

from dataclasses import dataclass, field
from math import log
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.contacts.roles import NOBODY, PASSER_BY, PERSONAL, Attendance, Histories
from mobstream.contacts.stays import Stays
from mobstream.kernels import inner, kernel
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS, Array, run_starts

WHOLE = 256
"""The weight of one person. Weights are whole numbers, so that their sums are exact."""
PERSON_STAY = np.dtype([(name, "<i4") for name in ("device", "ap", "start", "end", "weight")])
"""As a stay. One of a person's devices stands for all of them."""
PersonStays: TypeAlias = NDArray[np.void]
_RUN = np.dtype([(name, "<i4") for name in ("device", "owner", "first", "stop")])
"""The numbers of a device's stays under one owner. `first` moves on as the stays are used."""

# Plausible values, set by hand; benchmarks/campus.py measures what they give.
_CARRIED_SHARE = 0.55  # Of people's devices, before anything is known of one.
_WALKS_IF_CARRIED, _WALKS_OTHERWISE = 0.6, 0.06  # The chance to be seen walking in.
_ALONE_SHARE = 0.1  # Of the time that a laptop is on, its owner has no phone on the network.
_FEW_HOURS = 100  # With fewer device-hours than this, a site shows little of its make-up.
_PRIOR_HOURS = 2000  # With this many, what accounts show counts as much as the assumption.
_MEMORY_MS = 7 * DAY_MS
_PRIOR_NEWCOMERS = 20  # Taken to have stayed, so that a site with few counts them all.
_HOURS = _CARRIED, _OTHERS, _OWNED_PHONES, _OWNED_OTHERS, _OWNERS = range(5)


@dataclass
class DeviceMix:
    """The site's recent hours of presence, by the kind of device."""

    hours: Array = field(default_factory=lambda: np.zeros(len(_HOURS)))

    def others_weight(self) -> float:
        """The people that a device stands for if it is not carried about.

        Where no device is ever seen walking in, the feed cannot tell them apart, and each counts.

        >>> DeviceMix().others_weight(), DeviceMix(np.array([9e3, 6e3, 0, 0, 0])).others_weight()
        (1.0, 0.1)
        """
        hours = self.hours
        shown = min(2 * hours[_CARRIED] / (hours[_OTHERS] + _FEW_HOURS), 1)
        assumed = 1 - (1 - _ALONE_SHARE) * shown
        unexplained = hours[_OWNERS] - hours[_OWNED_PHONES] + _PRIOR_HOURS * assumed
        return round(float(np.clip(unexplained / (hours[_OWNED_OTHERS] + _PRIOR_HOURS), 0, 1)), 4)


class _Evidence(NamedTuple):
    start: int
    """The time from which the stays run."""
    stays: Stays
    until: Array
    arrivals: Array
    building: Array
    history: Histories


def people_of(
    stays: Stays, span: Window, building: Array, found: Attendance, history: Histories,
    mix: DeviceMix, last_visit: Array,
) -> PersonStays:  # fmt: skip
    """Each person's stays, together and in order of time. `history` and `mix` are updated.

    `building` has each AP's id of it, or 0. `last_visit` is when each device last stood for a
    person: of a person's devices, the latest goes on doing so.
    """
    runs = _runs(stays, found)
    lent = runs["device"][runs["owner"] != found.owners[runs["device"]]]
    people = np.empty(2 * len(stays), PERSON_STAY)
    evidence = _Evidence(span.start, stays, found.until, found.arrivals, building, history)
    ownerless, count = _merge(evidence, runs, _stand_ins(runs, found, last_visit, lent), people)
    people = people[:count]

    carried, hours = _make_up(stays, found, history)
    hours[_OWNERS] = (people["end"] - people["start"])[ownerless:].sum(dtype=np.int64) / HOUR_MS
    mix.hours = mix.hours * np.exp((span.start - span.end) / _MEMORY_MS) + hours
    weight = (carried + (1 - carried) * mix.others_weight())[people["device"]]
    weight[ownerless:] = 1
    weight[~found.proven[people["device"]]] *= _staying_share(found, history, span.end)
    people["weight"] = np.rint(weight * WHOLE)
    # A lent device may stand for one person after another.
    return people[np.lexsort((people["start"], people["device"]))] if len(lent) else people


def _runs(stays: Stays, found: Attendance) -> Array:
    """Those of personal devices."""
    firsts = np.flatnonzero(run_starts(stays["device"], found.stay_owners))
    runs = np.empty(len(firsts), _RUN)
    runs["device"], runs["owner"] = stays["device"][firsts], found.stay_owners[firsts]
    runs["first"], runs["stop"] = firsts, np.append(firsts, len(stays))[1:]
    return runs.compress(found.roles[runs["device"]] == PERSONAL)


def _stand_ins(runs: Array, found: Attendance, last_visit: Array, lent: Array) -> Array:
    """The device that stands for each owner. It is a lent one only if they have no other."""
    size = max(runs["owner"].max(initial=NOBODY), found.owners.max(initial=NOBODY)) + 1
    stand_ins, latest = np.zeros(size + 1, np.int32), last_visit.copy()
    stand_ins[runs["owner"]], latest[lent] = runs["device"], -1
    owned = np.flatnonzero((found.owners != NOBODY) & (found.roles == PERSONAL))
    owned = owned[latest[owned].argsort(kind="stable")]
    stand_ins[found.owners[owned]] = owned
    return stand_ins[:size]


def _make_up(stays: Stays, found: Attendance, history: Histories) -> tuple[Array, Array]:
    """Each device's chance of being carried about, and the hours of devices as in `DeviceMix`."""
    walks, entries = history["walks"].astype(float), history["entries"]
    log_odds = (
        log(_CARRIED_SHARE / (1 - _CARRIED_SHARE))
        + walks * log(_WALKS_IF_CARRIED / _WALKS_OTHERWISE)
        + (entries - walks) * log((1 - _WALKS_IF_CARRIED) / (1 - _WALKS_OTHERWISE))
    )
    carried = 1 / (1 + np.exp(-log_odds))
    present_ms = np.bincount(stays["device"], (found.until - stays["start"]).clip(0), len(history))
    present_h = present_ms * (found.roles == PERSONAL) / HOUR_MS
    phone, owned_h = (carried > 0.5) & (walks != 0), present_h * (found.owners != NOBODY)
    hours = np.zeros(len(_HOURS))
    hours[_CARRIED], hours[_OTHERS] = (present_h * phone).sum(), (present_h * ~phone).sum()
    hours[_OWNED_PHONES] = (owned_h * carried).sum()
    hours[_OWNED_OTHERS] = (owned_h * (1 - carried)).sum()
    return carried, hours


def _staying_share(found: Attendance, history: Histories, now: int) -> float:
    """The share of the last day's new devices that were no passers-by.

    A device that has only just come may be either, and counts for that much until it is known.
    The share is coarse, so that no one visitor shows in the counts of other places.
    """
    new = (history["first"] > now - DAY_MS) & (history["first"] < now - HOUR_MS)
    stayed = np.count_nonzero(new & found.proven) + _PRIOR_NEWCOMERS
    passed = np.count_nonzero(new & (found.roles == PASSER_BY))
    return round(stayed / (stayed + passed) * 5) / 5


@kernel
def _merge(known: _Evidence, runs: Array, stand_ins: Array, people: PersonStays) -> tuple[int, int]:
    """Fill `people`. Returns the number of rows with no owner, which come first, and of all."""
    # Each owner's runs, as a list that is linked through `following`.
    first, following = np.full(len(stand_ins), NOBODY), np.empty(len(runs), np.int64)
    count: Any = np.int64(0)
    for number, run in enumerate(runs):
        if run.owner != NOBODY:
            following[number], first[run.owner] = first[run.owner], number
            continue
        for at in range(run.first, run.stop):
            stay = known.stays[at]
            count = _add(people, count, (run.device, stay.ap, stay.start, known.until[at]))
    ownerless, own = count, np.empty_like(runs)
    for owner, number in enumerate(first):
        size = 0
        while number != NOBODY:
            own[size] = runs[number]
            size, number = size + 1, following[number]
        count = _follow(known, own[:size], stand_ins[owner], people, count)
    return int(ownerless), int(count)


@inner
def _follow(known: _Evidence, runs: Array, stand_in: int, people: PersonStays, count: Any) -> Any:
    """Add one person's stays, going from each change among their devices to the next.

    A device in another building than the person has been left behind, and shows nothing until it
    is next woken.
    """
    stays, until, building = known.stays, known.until, known.building
    now, never = 0, 2**31
    while now < never:
        change = never
        for run in runs:
            while run.first < run.stop and until[run.first] <= max(now, stays[run.first].start):
                run.first += 1
            if run.first < run.stop:
                begin = stays[run.first].start
                change = min(change, until[run.first] if begin <= now else begin)
        leader = _leader(known, runs, now)
        if leader != NOBODY:
            count = _add(people, count, (stand_in, stays[leader].ap, now, change))
            here = building[stays[leader].ap]
            for run in runs:
                if here and run.first < run.stop and stays[run.first].start <= now:
                    there = building[stays[run.first].ap]
                    if there and there != here:
                        known.history[run.device].left_behind = known.start + now
        now = change
    return count


@inner
def _leader(known: _Evidence, runs: Array, now: int) -> int:
    """The number of the stay that shows where a person is, or `NOBODY`.

    The device that entered its building last gives the building, and the one that arrived last
    within it gives the AP.
    """
    stays, arrivals, building, leader = known.stays, known.arrivals, known.building, NOBODY
    for run in runs:
        if _shows(known, run, now) and (
            leader == NOBODY or arrivals[run.first].entered > arrivals[leader].entered
        ):
            leader = run.first
    if leader == NOBODY or not building[stays[leader].ap]:
        return leader
    for run in runs:
        if _shows(known, run, now) and building[stays[run.first].ap] == building[stays[leader].ap]:
            later = arrivals[run.first].arrived > arrivals[leader].arrived
            leader = run.first if later else leader
    return leader


@inner
def _shows(known: _Evidence, run: Any, now: int) -> bool:
    """Whether the run's first stay is under way, and its device has not been left behind."""
    if run.first == run.stop or known.stays[run.first].start > now:
        return False
    return bool(known.history[run.device].left_behind < known.arrivals[run.first].woke)


@inner
def _add(people: PersonStays, count: Any, stay: tuple[int, int, int, int]) -> Any:
    """Add a stay that has any length, joined to the one before if they touch."""
    device, ap, start, end = stay
    if end <= start:
        return count
    last = people[max(count - 1, 0)]
    if not (count and last.device == device and last.ap == ap and last.end == start):
        last = people[count]
        last.device, last.ap, last.start = device, ap, start
        count += 1
    last.end = end
    return count
