"""What each device is, from its history: a person's, equipment that stays put, or a passer-by.

A *spell* is a time in which a device stays at up to three APs of one building, with no long gap.
A device is fixed once a spell has lasted longer than a person would stay, and until it travels.
It is a passer-by for as long as it has never stayed anywhere for more than a moment.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.contacts import lingering
from mobstream.contacts.stays import BY_WINDOW, Stays
from mobstream.kernels import inner, kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.calendar import Window
from mobstream.model.events import (
    DAY_MS,
    HOUR_MS,
    LEAVE,
    MINUTE_MS,
    SECOND_MS,
    Array,
    Associations,
    blocks,
    distinct,
    run_starts,
)
from mobstream.model.ids import name_id
from mobstream.model.inventory import AccessPoint

ROLES = ("personal", "fixed", "passer-by")
PERSONAL, FIXED, PASSER_BY = range(len(ROLES))
NOBODY = -1

# All of these are set by hand; docs/methods/people.md explains them, and benchmarks/campus.py
# measures.
BRIEF_MS = 3 * MINUTE_MS
"""Less time than this in a building is passing through."""
SHORT_ABSENCE_MS = 10 * MINUTE_MS
"""A visit goes on through an absence this long, inclusive."""
ROAM_GAP_MS = 30 * SECOND_MS  # A stay that starts this soon after the last one is a roam.
_SPELL_GAP_MS = 2 * HOUR_MS  # A sensor may sleep this long between its reports.
_NIGHT_MS = 12 * HOUR_MS  # A screen may be off this long, if it is on for half of the time.
_DAY_AND_NIGHT_MS = 22 * HOUR_MS  # The shortest spell that makes a device fixed.
_DAILY_ADDRESS_MS = 30 * HOUR_MS  # Longer than a phone keeps a daily random address.
_LONG_WEEKEND_MS = 4 * DAY_MS  # Longer than a laptop is usually left on a desk.
_ILLNESS_MS = 14 * DAY_MS  # Longer than anybody stays in one room.
_MAIN_AP_SHARE = 0.75  # A spell at several APs is drift if one has this much of it,
_DRIFTS_A_DAY = 6  # or if it changes between two APs this often, or if they share a floor.
_NEW_APS_A_DAY = 2  # A fixed device may be pushed to this many, as when its own AP dies.
MOST_DEVICES = 5
"""An account with more devices than this, within a day, is shared."""
_EQUIPMENT_SHARE = 2 / 3  # A shared account with this share of fixed devices is for equipment.
_ENTRIES_KEPT = 20
_SLOTS = 3

HISTORY = np.dtype(
    [
        ("device", "<i8"),
        ("account", "<i8"),  # 0 for none, and after a day away.
        ("first", "<i8"),  # The start of its first stay, or 0.
        ("last", "<i8"),  # The end of its last.
        ("building", "<i8"),  # That of its last stay, or 0.
        ("floor", "<i8"),
        ("aps", "<i8", _SLOTS),  # Those of its spell, the latest first.
        ("spell", "<i8"),  # When the spell began.
        ("came", "<i8"),  # When it came to its present AP.
        ("arrived", "<i8"),  # The same, without bounces between APs.
        ("entered", "<i8"),  # When it came from another building.
        ("woke", "<i8"),  # The same, or when it came back after an absence.
        ("left_behind", "<i8"),  # When its owner was last found in another building.
        ("ap_ms", "<f4", _SLOTS),
        ("changes", "<f4"),  # Of AP, in the spell.
        ("new_aps", "<f4"),  # Lately, while it was fixed.
        ("visit_ms", "<f4"),  # Since it woke, without lingering.
        ("entries", "<f4"),  # How often it woke,
        ("walks", "<f4"),  # and how often it was then seen moving on to another AP.
        ("steps", "<i4"),  # Changes of AP since it woke.
        ("stayed", "?"),  # Whether an earlier visit was more than brief.
        ("travelled", "?"),
        ("fixed", "?"),
        ("one_floor", "?"),  # Whether the spell has kept to one.
        ("rests", "?"),  # Whether it has been switched off in the spell.
    ],
    align=True,
)
"""What is remembered of a device. Times are epoch ms. It is part of the data format."""
Histories: TypeAlias = NDArray[np.void]
AP_PLACE = np.dtype([(name, "<i8") for name in ("id", "floor", "building")])
"""The ids of an AP's name, floor and building. An unknown one is 0."""
ARRIVALS = np.dtype([(name, "<i8") for name in ("arrived", "entered", "woke")])
"""Those fields of `HISTORY`, as they stand during a stay."""
_LOAN = np.dtype([("stay", "<i8"), ("account", "<i8")])
"""The number of a stay, and the account that its device had then but has no longer."""
_NO_LOANS = np.empty(0, _LOAN)
_TALLY = np.dtype([(name, "<i4") for name in ("in_a_day", "devices", "fixed", "stayers")])
"""The devices of an account: the most within a day, all of them, and those of two kinds."""


@dataclass
class SiteHistory:
    """What is remembered of the site as a whole."""

    first: int = 0
    """The start of its first stay."""
    idle_lengths: Array = field(default_factory=lingering.no_lengths)


class Attendance(NamedTuple):
    """Some stays as evidence of people. The first three have a row a stay, the rest a device."""

    until: Array
    """The end without lingering, in the stays' own time. It may be before the start."""
    arrivals: Array
    stay_owners: Array
    """As `owners`. They differ where a device was lent."""
    roles: Array
    owners: Array
    """A number for each account that is one person's, or `NOBODY`."""
    proven: Array
    """Whether it, or another device of its owner, has certainly been more than a passer-by."""


def ap_places(aps: Sequence[AccessPoint]) -> Array:
    """An `AP_PLACE` for each."""
    names = ((ap.name, ap.floor_name, ap.building) for ap in aps)
    return np.array([tuple(name_id(n) if n else 0 for n in each) for each in names], AP_PLACE)


def note_accounts(history: Histories, events: Associations, device: Array, used: bool) -> None:
    """Each device takes the last account among its events, which are in order."""
    if not used:
        history["account"] = 0
    elif len(fresh := _sign_ins(events, device)):
        history["account"][device[fresh]] = events["account"][fresh]


def _sign_ins(events: Associations, device: Array) -> Array:
    """The events that name an account, other than the one that their device last named."""

    def changes(rows: Array) -> Array:
        return np.asarray(rows[run_starts(device[rows], events["account"][rows])])

    named = (np.flatnonzero(events["account"][part]) + part.start for part in blocks(len(events)))
    return changes(np.concatenate([np.empty(0, np.int64), *map(changes, named)]))


def lent_stays(
    stays: Stays, span: Window, events: Associations, device: Array, history: Histories
) -> Array:
    """The stays that ended before their device changed account. Call it before `note_accounts`."""
    fresh = _sign_ins(events, device)
    account, device = events["account"][fresh], device[fresh].astype(np.int64)
    before = np.where(run_starts(device), history["account"][device], np.roll(account, 1))
    if not (changed := (before != 0) & (before != account)).any():
        return _NO_LOANS
    changes, device, before = events[fresh[changed]], device[changed], before[changed]
    # A leave names the account of the stay that it ends.
    when = (changes["ts"] - span.start - (changes["action"] == LEAVE)).clip(min=0)
    ends = stays["device"].astype(np.int64) << 32 | stays["end"]
    next_change = (device << 32 | when).searchsorted(ends)
    lent = np.flatnonzero(np.append(device, NOBODY)[next_change] == stays["device"])
    loans = np.empty(len(lent), _LOAN)
    loans["stay"], loans["account"] = lent, before[next_change[lent]]
    return loans


def attend(
    stays: Stays,
    span: Window,
    aps: Array,
    history: Histories,
    site: SiteHistory,
    loans: Array = _NO_LOANS,
) -> Attendance:
    """Add the stays of a span to both histories, in place, and judge every device at its end.

    `history` has a row for each device, and `aps` an `AP_PLACE` for each AP. `loans` is what
    `lent_stays` gave.
    """
    if len(stays) and not site.first:
        site.first = span.start + int(stays["start"].min())
    timeout_ms = _learn_timeout(stays, span, history, site)
    until, arrivals = lingering.departures(stays, timeout_ms), np.empty(len(stays), ARRIVALS)
    _follow(stays, until, (span.start, timeout_ms), aps, history, arrivals)

    # An account lapses after a day away, but holds for all the stays of a longer span.
    history["account"][history["last"] < min(span.start, span.end - DAY_MS)] = 0
    owners, stay_owners, tallies = _number_accounts(stays, span, history, loans)
    history["account"][history["last"] < span.end - DAY_MS] = 0
    stay_owners[(tallies["in_a_day"] > MOST_DEVICES)[stay_owners]] = NOBODY

    still_there = np.zeros(len(history), bool)
    still_there[stays["device"][stays["ended_by"] == BY_WINDOW]] = True
    roles, proven = np.empty(len(history), np.int8), np.empty(len(history), bool)
    found = Attendance(until, arrivals, stay_owners, roles, owners, proven)
    _judge(history, still_there, (site.first, timeout_ms), tallies, found)
    return found


def _learn_timeout(stays: Stays, span: Window, history: Histories, site: SiteHistory) -> int:
    """The site's idle timeout, with what these stays show of it."""
    if len(idle := stays.compress(lingering.unstated(stays))):
        came = np.where(idle["start"], idle["start"], history["came"][idle["device"]] - span.start)
        site.idle_lengths = lingering.with_lengths(site.idle_lengths, idle["end"] - came)
    if len(stated := stays["idle_s"][lingering.stated(stays)]):
        site.idle_lengths = lingering.with_lengths(site.idle_lengths, stated * np.int64(SECOND_MS))
    return lingering.idle_timeout_ms(site.idle_lengths)


def _number_accounts(
    stays: Stays, span: Window, history: Histories, loans: Array
) -> tuple[Array, Array, Array]:
    """The number of each device's account and of each stay's, and a `_TALLY` for each number.

    Only `in_a_day` is filled in. A last tally is for `NOBODY`.
    """
    accounts = IdTable(np.empty(0, [("account", "<i8")]))
    of_device = np.full(len(history), NOBODY, np.int32)
    signed_in = np.flatnonzero(history["account"])
    of_device[signed_in] = accounts.row_indices(history["account"][signed_in])
    of_stay = of_device[stays["device"]]
    of_stay[loans["stay"]] = accounts.row_indices(loans["account"])
    tallies = np.zeros(len(accounts) + 1, _TALLY)
    lately = signed_in[history["last"][signed_in] >= span.end - DAY_MS]
    tallies["in_a_day"] = np.bincount(of_device[lately], minlength=len(tallies))
    if len(loans) or span.end - span.start > DAY_MS:
        days_ago = (span.end - span.start - stays["end"]) // DAY_MS
        days = int(days_ago.max(initial=0)) + 1
        cells = (of_stay.astype(np.int64) * days + days_ago) << 32 | stays["device"]
        cell = distinct(cells[of_stay != NOBODY]) >> 32
        by_day = np.bincount(cell, minlength=len(tallies) * days).reshape(-1, days)
        tallies["in_a_day"] = np.maximum(tallies["in_a_day"], by_day.max(axis=1))
    return of_device, of_stay, tallies


@kernel
def _follow(
    stays: Stays,
    until: Array,
    times: tuple[int, int],
    aps: Array,
    history: Histories,
    arrivals: Array,
) -> None:
    start, timeout_ms = times
    for number, stay in enumerate(stays):
        device, ap, begin = history[stay.device], aps[stay.ap], start + stay.start
        gap_ms, moved = begin - device.last, ap.id != device.aps[0]
        bounced = ap.id == device.aps[1] and begin - device.came <= SHORT_ABSENCE_MS
        known = ap.id == device.aps[0] or ap.id == device.aps[1] or ap.id == device.aps[2]
        # Where buildings are unknown, any AP outside the spell may be in another.
        entered = ap.building != device.building or not (ap.building or known)
        if ap.building != device.building or gap_ms > SHORT_ABSENCE_MS:
            # A stay that lasted until the next began may have been lingering.
            device.stayed |= device.visit_ms >= BRIEF_MS + timeout_ms * (gap_ms <= ROAM_GAP_MS)
            _wake(device, begin)
        elif moved:
            _step(device, begin - device.woke, gap_ms <= ROAM_GAP_MS, bounced)
        if entered:
            device.entered = begin
        if gap_ms > SHORT_ABSENCE_MS or (moved and not bounced):
            device.arrived = begin
        if moved or gap_ms > 0:
            device.came = begin
        _extend_spell(device, ap, begin, gap_ms, known)
        device.ap_ms[0] += stay.end - stay.start
        device.visit_ms += until[number] - stay.start
        device.first = device.first or begin
        device.last, device.building, device.floor = start + stay.end, ap.building, ap.floor
        now = arrivals[number]
        now.arrived, now.entered, now.woke = device.arrived, device.entered, device.woke


@inner
def _wake(device: Any, now: int) -> None:
    device.woke, device.visit_ms, device.steps = now, 0, 0
    fading = _ENTRIES_KEPT / max(device.entries + 1, _ENTRIES_KEPT)
    device.entries, device.walks = (device.entries + 1) * fading, device.walks * fading


@inner
def _step(device: Any, awake_ms: int, roamed: bool, bounced: bool) -> None:
    """A phone is on while it is carried in, so the AP at the door sees it first."""
    if device.steps == 0 and roamed and awake_ms < BRIEF_MS:
        device.walks, device.steps = device.walks + 1, 1
        return
    if device.steps == 1 and bounced:
        device.walks -= 1  # It was only ping-pong.
    device.steps = 2


@inner
def _extend_spell(device: Any, ap: Any, now: int, gap_ms: int, known: bool) -> None:
    """Bring the AP to the front of the spell's, or start a new spell with it."""
    elsewhere = device.first and ap.building != device.building
    if device.fixed and not known:
        device.new_aps = max(device.new_aps - (now - device.spell) / DAY_MS * _NEW_APS_A_DAY, 0) + 1
        device.spell = now
    travels = (device.new_aps > _NEW_APS_A_DAY + 0.5) if device.fixed else device.aps[2] != 0
    travels = (elsewhere or travels) and not known
    if travels:
        device.travelled, device.fixed, device.new_aps = True, False, 0
    on_ms = device.ap_ms[0] + device.ap_ms[1] + device.ap_ms[2]
    off_at_night = gap_ms <= _NIGHT_MS and 2 * on_ms >= now - device.spell and not device.travelled
    device.rests |= gap_ms > _SPELL_GAP_MS
    if not device.fixed and (travels or elsewhere or (gap_ms > _SPELL_GAP_MS and not off_at_night)):
        device.spell, device.changes, device.one_floor, device.rests = now, 0, ap.floor != 0, False
        for slot in range(_SLOTS):
            device.aps[slot] = device.ap_ms[slot] = 0
    elif ap.id != device.aps[0]:
        device.changes += 1
        device.one_floor &= ap.floor == device.floor
    slot = 0
    while slot < _SLOTS - 1 and device.aps[slot] != ap.id:
        slot += 1
    so_far_ms = device.ap_ms[slot] * (device.aps[slot] == ap.id)
    for later in range(slot, 0, -1):
        device.aps[later], device.ap_ms[later] = device.aps[later - 1], device.ap_ms[later - 1]
    device.aps[0], device.ap_ms[0] = ap.id, so_far_ms


@kernel
def _judge(
    history: Histories, still_there: Array, site: tuple[int, int], tallies: Array, found: Attendance
) -> None:
    """Fill in `roles` and `proven`, and take the shared accounts out of `owners`."""
    site_first, timeout_ms = site
    roles, owners, proven = found.roles, found.owners, found.proven
    for number, device in enumerate(history):
        account = tallies[owners[number]]
        # What was there from the site's first hours is not a phone that has changed its address.
        came_later = device.first > site_first + _SPELL_GAP_MS
        device.fixed |= _has_settled(device, account.in_a_day if came_later else 0)
        # A stay that goes on may yet turn out to have been lingering.
        least_ms = BRIEF_MS + timeout_ms * still_there[number]
        proven[number] = device.stayed or device.visit_ms >= least_ms
        account.devices += 1
        account.fixed += device.fixed
        account.stayers += proven[number]
    for number, device in enumerate(history):
        account, equipment = tallies[owners[number]], device.fixed
        if account.in_a_day > MOST_DEVICES:
            mostly_fixed = account.fixed >= _EQUIPMENT_SHARE * account.devices
            equipment |= mostly_fixed and not device.travelled
            owners[number] = NOBODY
        elif owners[number] != NOBODY:
            proven[number] = account.stayers > 0
        passing = not (proven[number] or still_there[number])
        roles[number] = FIXED if equipment else PASSER_BY if passing else PERSONAL


@inner
def _has_settled(device: Any, on_account: int) -> bool:
    """The more there is to show that a device is a person's, the longer its spell must be."""
    least_ms = _DAILY_ADDRESS_MS if on_account == 1 else _DAY_AND_NIGHT_MS
    if device.travelled or device.rests or 1 < on_account <= MOST_DEVICES:
        least_ms = _LONG_WEEKEND_MS
    if device.walks > device.entries / 4:
        least_ms = _ILLNESS_MS
    length_ms = device.last - device.spell
    if length_ms < least_ms:
        return False
    if length_ms >= _LONG_WEEKEND_MS and device.building:
        return True
    first, second, third = device.ap_ms[0], device.ap_ms[1], device.ap_ms[2]
    restless = not third and device.changes >= _DRIFTS_A_DAY * length_ms / DAY_MS
    mostly_one = max(first, second, third) >= _MAIN_AP_SHARE * (first + second + third)
    return bool(device.one_floor or restless or mostly_one)
