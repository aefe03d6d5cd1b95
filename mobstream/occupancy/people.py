"""From the stays of devices to the stays of people.

The devices of one account are one person, who is where the device that moved last is. A device
without such an account stands for a share of a person: a whole one if it behaves like a phone that
is carried about, and less if it behaves like a laptop, whose owner probably has a phone there too.
"""

from dataclasses import dataclass, field
from math import log
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.contacts.roles import (
    MOST_DEVICES,
    NOBODY,
    PASSER_BY,
    PERSONAL,
    Attendance,
    Histories,
)
from mobstream.contacts.stays import Stays
from mobstream.kernels import inner, kernel
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS, Array

WHOLE = 256
"""The weight of one person. Weights are whole numbers, so that their sums are exact."""
PERSON_STAY = np.dtype([(name, "<i4") for name in ("device", "ap", "start", "end", "weight")])
"""As a stay. One of a person's devices stands for all of them."""
PersonStays: TypeAlias = NDArray[np.void]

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


def people_of(
    stays: Stays, span: Window, building: Array, found: Attendance, history: Histories,
    mix: DeviceMix, last_visit: Array,
) -> PersonStays:  # fmt: skip
    """Each person's stays, together and in order of time. `history` and `mix` are updated.

    `building` has each AP's id of it, or 0. `last_visit` is when each device last stood for a
    person: of a person's devices, the latest goes on doing so.
    """
    offsets = np.zeros(len(history) + 1, np.int32)
    np.cumsum(np.bincount(stays["device"], minlength=len(history)), out=offsets[1:])
    carried, hours = np.zeros(len(history)), np.zeros(len(_HOURS))
    people = np.empty(2 * len(stays), PERSON_STAY)
    known = (found, building, history, offsets, np.ascontiguousarray(last_visit))
    people = people[: _merge(stays, span.start, known, carried, hours, people)]
    mix.hours = mix.hours * np.exp((span.start - span.end) / _MEMORY_MS) + hours / HOUR_MS
    others = mix.others_weight()
    weight = np.where(found.owners == NOBODY, carried + (1 - carried) * others, 1)
    weight[~found.proven] *= _staying_share(found, history, span.end)
    people["weight"] = np.rint(weight * WHOLE).astype(np.int32)[people["device"]]
    return people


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
def _merge(
    stays: Stays,
    start: int,
    known: tuple[Attendance, Array, Histories, Array, Array],
    carried: Array,
    hours: Array,
    people: PersonStays,
) -> int:
    """Fill `people`, each device's chance of being `carried`, and the `hours`, in ms."""
    found, _, history, offsets, last_visit = known
    owners, personal = found.owners, found.roles == PERSONAL
    # Each owner's devices, as a list that is linked through `following`.
    first, following = np.full(len(owners), NOBODY), np.full(len(owners), NOBODY)
    members, cursors = np.empty(MOST_DEVICES, np.int64), np.empty(MOST_DEVICES, np.int64)
    count: Any = np.int64(0)
    for device in range(len(owners)):
        if not personal[device]:
            continue
        present_ms = 0
        for number in range(offsets[device], offsets[device + 1]):
            stay, until = stays[number], found.until[number]
            present_ms += max(until - stay.start, 0)
            if owners[device] == NOBODY:
                count = _add(people, count, device, stay.ap, stay.start, until)
        if present_ms:
            chance = carried[device] = _chance_carried(history[device])
            hours[_CARRIED if chance > 0.5 and history[device].walks else _OTHERS] += present_ms
            if owners[device] != NOBODY:
                hours[_OWNED_PHONES] += chance * present_ms
                hours[_OWNED_OTHERS] += (1 - chance) * present_ms
        if owners[device] != NOBODY:
            following[device], first[owners[device]] = first[owners[device]], device
    for device in first:
        size, stand_in, before = 0, device, count
        while device != NOBODY:
            members[size], cursors[size] = device, offsets[device]
            stand_in = device if last_visit[device] > last_visit[stand_in] else stand_in
            size, device = size + 1, following[device]
        count = _follow(stays, start, known, (members[:size], cursors, stand_in), people, count)
        for stay in people[before:count]:
            hours[_OWNERS] += stay.end - stay.start
    return int(count)


@inner
def _chance_carried(device: Any) -> float:
    odds = (
        log(_CARRIED_SHARE / (1 - _CARRIED_SHARE))
        + device.walks * log(_WALKS_IF_CARRIED / _WALKS_OTHERWISE)
        + (device.entries - device.walks) * log((1 - _WALKS_IF_CARRIED) / (1 - _WALKS_OTHERWISE))
    )
    return float(1 / (1 + np.exp(-odds)))


@inner
def _follow(
    stays: Stays,
    start: int,
    known: tuple[Attendance, Array, Histories, Array, Array],
    person: tuple[Array, Array, int],
    people: PersonStays,
    count: Any,
) -> Any:
    """Add one person's stays, going from each change among their devices to the next.

    The device that entered its building last gives the building, and the one that arrived last
    within it gives the AP. A device in another building has been left behind, and shows nothing
    until it is next woken.
    """
    found, building, history, offsets, _ = known
    (members, cursors, stand_in), until, arrivals = person, found.until, found.arrivals
    now, never = 0, 2**31
    while now < never:
        change, leader = never, NOBODY
        for member, device in enumerate(members):
            at = cursors[member]
            while at < offsets[device + 1] and until[at] <= max(now, stays[at].start):
                at += 1
            cursors[member] = at
            if at == offsets[device + 1]:
                continue
            change = min(change, until[at] if stays[at].start <= now else stays[at].start)
            if stays[at].start > now or history[device].left_behind >= arrivals[at].woke:
                continue
            if leader == NOBODY:
                leader = at
            elif building[stays[at].ap] and building[stays[at].ap] == building[stays[leader].ap]:
                leader = at if arrivals[at].arrived > arrivals[leader].arrived else leader
            elif arrivals[at].entered > arrivals[leader].entered:
                leader = at
        if leader != NOBODY:
            count = _add(people, count, stand_in, stays[leader].ap, now, change)
            here = building[stays[leader].ap]
            for member, device in enumerate(members):
                at = cursors[member]
                if here and at < offsets[device + 1] and stays[at].start <= now:
                    there = building[stays[at].ap]
                    if there and there != here:
                        history[device].left_behind = start + now
        now = change
    return count


@inner
def _add(people: PersonStays, count: Any, device: int, ap: int, start: int, end: int) -> Any:
    """Add a stay that has any length, joined to the one before if they touch."""
    if end <= start:
        return count
    last = people[max(count - 1, 0)]
    if not (count and last.device == device and last.ap == ap and last.end == start):
        last = people[count]
        last.device, last.ap, last.start = device, ap, start
        count += 1
    last.end = end
    return count
