"""Each kernel beside a slow, obvious twin, on random stays. Times are in ticks of 10 seconds."""

from collections import Counter, defaultdict
from itertools import groupby, pairwise

import numpy as np
import pytest

from mobstream.contacts import roles
from mobstream.contacts.stays import BY_LEAVE, STAY
from mobstream.model.calendar import Window
from mobstream.model.inventory import AccessPoint
from mobstream.occupancy import ap_health, counting, people
from mobstream.occupancy.places import BUILDING, places_of

TICK_MS, TICKS, DEVICES = 10_000, 720, 14
SPAN = Window(10**12, 10**12 + TICKS * TICK_MS)
APS = [
    AccessPoint("a", (), "hall", "1", room="big"),
    AccessPoint("b", (), "hall", "1", room="big"),
    AccessPoint("c", (), "hall", "2"),
    AccessPoint("d", (), "house"),
    AccessPoint("e", (), "shed"),
    AccessPoint("yard"),
]
PLACES, BUILDINGS = places_of(APS, "campus"), roles.ap_places(APS)["building"].copy()
SEEDS = pytest.mark.parametrize("seed", range(12))


def random_stays(random):
    rows = []
    for device in range(DEVICES):
        now, aps = random.integers(0, 200), random.choice(len(APS), 3)
        while (end := now + random.choice([1, 5, 20, 100])) <= TICKS and random.random() < 0.95:
            idle_s = 10 * random.choice([0, 0, 0, 9])
            rows.append(
                (device, random.choice(aps), now * TICK_MS, end * TICK_MS, BY_LEAVE, idle_s)
            )
            now = end + random.choice([0, 0, 2, 4, 59, 61, 190])
    return np.array(rows, STAY)


def attended(stays, accounts):
    history = np.zeros(DEVICES, roles.HISTORY)
    history["account"] = accounts
    return roles.attend(stays, SPAN, roles.ap_places(APS), history, roles.SiteHistory()), history


def slow_people(stays, found):
    """The AP of each person at each tick. A person is an owner, or else a device."""
    where, left_behind, arrivals = {}, defaultdict(int), found.arrivals
    device, building = stays["device"], BUILDINGS[stays["ap"]]
    for now in range(0, TICKS * TICK_MS, TICK_MS):
        on = (stays["start"] <= now) & (now < found.until) & (found.roles[device] == roles.PERSONAL)
        persons = defaultdict(list)
        for n in np.flatnonzero(on)[::-1]:
            owner = found.stay_owners[n]
            persons[owner if owner >= 0 else f"device {device[n]}"].append(n)
        for person, own in persons.items():
            if awake := [n for n in own if left_behind[device[n]] < arrivals["woke"][n]]:
                last = max(awake, key=lambda n: arrivals["entered"][n])
                if building[last]:
                    inside = [n for n in awake if building[n] == building[last]]
                    last = max([last, *inside], key=lambda n: arrivals["arrived"][n])
                    for n in own:
                        if building[n] not in (0, building[last]):
                            left_behind[device[n]] = SPAN.start + now
                where[person, now] = stays["ap"][last]
    return where


@SEEDS
def test_people_are_where_the_slow_twin_finds_them(seed):
    random = np.random.default_rng(seed)
    stays = random_stays(random)
    found, history = attended(stays, random.integers(0, 4, DEVICES))
    known = (found, history, people.DeviceMix(), random.integers(0, 3, DEVICES))
    merged, where = people.people_of(stays, SPAN, BUILDINGS, *known), {}
    for device, ap, start, end, _ in merged.tolist():
        person = found.owners[device] if found.owners[device] >= 0 else f"device {device}"
        for now in range(start, end, TICK_MS):
            assert where.setdefault((person, now), ap) == ap
    assert where == slow_people(stays, found)
    assert (merged["end"] - merged["start"]).sum() == len(where) * TICK_MS
    assert len(list(groupby(merged["device"]))) == len(set(merged["device"]))


def test_devices_nested_in_time_fill_the_room_that_there_is_for_their_person():
    nested = [(n, n % 3, n * 30 * TICK_MS, (600 - n * 30) * TICK_MS, BY_LEAVE, 0) for n in range(5)]
    found, history = attended(stays := np.array(nested, STAY), [1] * 5 + [0] * (DEVICES - 5))
    known = (found, history, people.DeviceMix(), np.zeros(DEVICES, np.int64))
    assert people.people_of(stays, SPAN, BUILDINGS, *known)["ap"].tolist() == [
        0,
        1,
        2,
        0,
        1,
        0,
        2,
        1,
        0,
    ]


def as_people(stays):
    merged = np.empty(len(stays), people.PERSON_STAY)
    for name in ("device", "ap", "start", "end"):
        merged[name] = stays[name]
    merged["weight"] = people.WHOLE // (1 + stays["device"] % 2)
    return merged


def counted(stays, instants):
    visits = np.zeros(DEVICES, counting.VISIT)
    return counting.count(stays, as_people(stays), (SPAN.start, instants), PLACES, visits)


def visited(visits, place, start, end, is_building=True):
    """Add a stay to a list of visits, each a place and two times. Returns when its visit began."""

    def goes_on():
        return visits and visits[-1][0] == place and start - visits[-1][2] <= 600_000

    if is_building and visits and not goes_on() and visits[-1][2] - visits[-1][1] < 180_000:
        visits.pop()  # It was only walked past.
    visits.append((place, visits.pop()[1] if goes_on() else start, end))
    return visits[-1][1]


@SEEDS
def test_counts_and_dwell_are_as_the_slow_twin_finds(seed):
    stays = random_stays(np.random.default_rng(seed))
    instants = range(SPAN.start + 7 * TICK_MS, SPAN.end, 30 * TICK_MS)
    found, expected = counted(stays, instants), np.zeros((3, len(instants), len(PLACES)))
    latest = defaultdict(list)
    for device, ap, start, end, weight in as_people(stays).tolist():
        for level, place in enumerate(PLACES.of_ap[ap]):
            if place < 0:
                continue
            since = visited(latest[device, level], place, start, end, level == BUILDING)
            for row, ts in enumerate(instants):
                if start <= (now := ts - SPAN.start) < end:
                    expected[:, row, place] += 1, weight / 256, weight / 256 * (now - since) / 1000
    devices, present, dwelt_s = expected
    assert (found.devices == devices).all() and (found.people == present).all()
    dwell_s = dwelt_s / np.where(present > 0.5, present, np.nan)
    assert np.allclose(found.dwell_s, dwell_s, atol=0.51, equal_nan=True)


def slow_moves(stays):
    """Between the visits to buildings that were more than brief, or are a device's last."""
    moves = Counter()
    for (_, weight), own in groupby(as_people(stays).tolist(), lambda stay: stay[::4]):
        visits = []
        for _, ap, start, end, _ in own:
            if (place := PLACES.of_ap[ap, BUILDING]) >= 0:
                visited(visits, PLACES.ids[place], start, end)
        for (origin, _, left), (target, came, _) in pairwise(visits):
            if origin != target and came - left <= 1_800_000:
                moves[origin, target] += weight
    return moves


@SEEDS
def test_moves_are_as_the_slow_twin_finds(seed):
    stays, moves = random_stays(np.random.default_rng(seed)), Counter()
    for _, origin, target, _, weight in counted(
        stays, range(SPAN.start, SPAN.end, 300_000)
    ).moves.tolist():
        moves[origin, target] += weight
    assert {pair: weight for pair, weight in moves.items() if weight} == slow_moves(stays)


@SEEDS
def test_roams_are_as_the_slow_twin_finds(seed):
    stays, size = random_stays(np.random.default_rng(seed)), len(APS) - 1
    roams, ping_pong, devices, bouncing = Counter(), Counter(), defaultdict(set), defaultdict(set)
    for device, own in groupby(stays.tolist(), lambda stay: stay[0]):
        _, ap, start, end, *_ = zip(*own, strict=True)
        roamed = [
            n for n in range(1, len(ap)) if ap[n] != ap[n - 1] and start[n] - end[n - 1] <= 30_000
        ]
        undone = [
            n
            for n in roamed
            if ap[n + 1 : n + 2] == (ap[n - 1],) and start[n + 1] - start[n] <= 300_000
        ]
        for n in range(len(ap)):
            devices[ap[n]].add(device)
            roams[ap[n]] += n in roamed
            if n in roamed and (n in undone or n - 1 in undone):
                ping_pong[ap[n]] += 1
                bouncing[ap[n]].add(device)
    expected = [(roams[n], ping_pong[n], len(devices[n]), len(bouncing[n])) for n in range(size)]
    assert list(zip(*ap_health.roaming(stays, np.arange(len(APS)), size), strict=True)) == expected
