"""Roles over days, straight from stays, and a slow twin of the judgement."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from mobstream.contacts import roles
from mobstream.contacts.stays import BY_LEAVE, BY_WINDOW, STAY
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS, MINUTE_MS
from mobstream.model.inventory import AccessPoint

START = 20_000 * DAY_MS
NAMES = ["a1", "b1", "c1", "d1", "a2", "away"]
LISTED = roles.ap_places(
    [AccessPoint(n, (), "far" if n == "away" else "near", n[-1]) for n in NAMES]
)
UNLISTED = roles.ap_places(list(map(AccessPoint, NAMES)))


def follow(devices, hours, length_h=24, aps=LISTED, accounts=None):
    """The `Attendance` of each span, and the history. A stay is an AP and two times in hours."""
    history, site, found = np.zeros(len(devices), roles.HISTORY), roles.SiteHistory(), []
    length = round(length_h * HOUR_MS)
    for start in range(0, hours * HOUR_MS, length):
        rows = []
        for device, stays in enumerate(devices):
            for ap, *times in stays:
                begin, end = (round(time * HOUR_MS) - start for time in times)
                if begin < length and end > 0:
                    cause = BY_WINDOW if end > length else BY_LEAVE
                    rows.append(
                        (device, NAMES.index(ap), max(begin, 0), min(end, length), cause, 0)
                    )
                    history["account"][device] = accounts[device] if accounts else 0
        span = Window(START + start, START + start + length)
        found.append(roles.attend(np.array(rows, STAY), span, aps, history, site))
    return found, history


def role(stays, hours, **more):
    return roles.ROLES[follow([stays], hours, **more)[0][-1].roles[0]]


@pytest.mark.parametrize("length_h", [1, 24, 48])
@pytest.mark.parametrize("aps", [LISTED, UNLISTED], ids=["inventory", "none"])
@pytest.mark.parametrize(
    ("stays", "expected"),
    [
        ([("a1", 0, 49)], "fixed"),
        ([("a1", 0, 40), ("b1", 40, 49)], "fixed"),
        ([(NAMES[hour % 2], hour, hour + 1) for hour in range(49)], "fixed"),
        ([("a1", hour, hour + 0.01) for hour in range(49)], "fixed"),
        ([("a1", 9, 17), ("a1", 33, 41)], "personal"),
        ([("a1", 0, 9), ("away", 9, 18), ("a1", 18, 33), ("away", 33, 42)], "personal"),
        ([("a1", 9, 9.02), ("a1", 33, 33.02)], "passer-by"),
        ([("a1", 9, 10), ("a1", 33, 33.02)], "personal"),
    ],
    ids=["printer", "moved", "drifting", "sensor", "clerk", "resident", "jogger", "regular"],
)
def test_what_a_device_is_after_two_days(stays, expected, aps, length_h):
    assert role(stays, 48, length_h=length_h, aps=aps) == expected


def test_a_screen_that_is_off_at_night_takes_four_days():
    stays = [("a1", 24 * day + 7, 24 * day + 22) for day in range(6)]
    assert [role(stays, hours) for hours in (72, 120)] == ["personal", "fixed"]


def test_a_laptop_left_on_over_a_weekend_stays_personal():
    assert role([("away", 9, 12), ("a1", 13, 13 + 72)], 96) == "personal"


def test_a_phone_in_one_room_for_a_week_stays_personal():
    assert role([("away", 7, 8), ("a2", 9, 9.01), ("a1", 9.01, 200)], 192) == "personal"


def test_equipment_stays_fixed_when_pushed_next_door_and_not_when_carried_off():
    assert role([("a1", 0, 30), ("b1", 30, 31), ("c1", 31, 48)], 48) == "fixed"
    assert role([("a1", 0, 30), ("away", 31, 32)], 48) == "personal"
    tour = [("a1", 0, 30), *((ap, 30 + n, 31 + n) for n, ap in enumerate(["b1", "c1", "d1"]))]
    assert role(tour, 48) == "personal"


def test_a_new_device_on_the_account_of_equipment_is_fixed_at_once():
    devices = [[("a1", 0, 49)]] * 6 + [[("b1", 40, 42)]] * 2
    found, _ = follow(devices, 48, accounts=[7] * 7 + [8])
    assert [roles.ROLES[each] for each in found[-1].roles[-2:]] == ["fixed", "personal"]


def test_an_account_is_dropped_after_a_day_away_also_in_a_long_window():
    for length_h in (24, 72):
        _, history = follow([[("a1", 9, 10)], [("a1", 60, 61)]], 72, length_h, accounts=[7, 8])
        assert history["account"].tolist() == [0, 8]


def wandering(random, hours):
    """Stays of seconds or of hours, in whole seconds, with gaps of any size or none."""
    stays, now, choice = [], 0, random.choice(NAMES, random.integers(1, 5))
    while now < hours * 3600:
        now += random.choice([0, 0, 20, 500, 4000, 40_000])
        end = now + random.choice([15, 100, 2000, 30_000], p=[0.4, 0.3, 0.2, 0.1])
        stays.append((random.choice(choice), now / 3600, end / 3600))
        now = end
    return stays


@pytest.mark.parametrize("seed", range(3))
def test_the_history_does_not_depend_on_where_spans_are_cut(seed):
    random = np.random.default_rng(seed)
    devices = [wandering(random, 20) for _ in range(30)]
    whole, cut = (follow(devices, 20, length_h)[1] for length_h in (20, 1 / 6))
    for name in roles.HISTORY.names:
        assert np.allclose(whole[name], cut[name], rtol=1e-5 * (whole[name].dtype.kind == "f")), (
            name
        )


def has_stayed(stays):
    """Whether any visit to one building was more than brief, done the slow way."""
    visits = []
    for ap, begin, end in stays:
        begin, end = round(begin * HOUR_MS), round(end * HOUR_MS)
        if visits and visits[-1][0] == (ap == "away") and begin - visits[-1][2] <= 10 * MINUTE_MS:
            visits[-1][2:] = end, visits[-1][3] + end - begin
        else:
            visits.append([ap == "away", begin, end, end - begin])
    # One that lasted until the next began may have been lingering, for five minutes.
    gaps = [after[1] - visit[2] for visit, after in pairwise(visits)]
    least = [(8 if gap <= 30_000 else 3) * MINUTE_MS for gap in [*gaps, DAY_MS]]
    return any(visit[3] >= ms for visit, ms in zip(visits, least, strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_passers_by_and_owners_are_as_the_slow_twin_finds(seed):
    random = np.random.default_rng(seed)
    devices = [wandering(random, 1)[: random.integers(1, 5)] for _ in range(120)]
    devices = [[stay for stay in stays if stay[2] < 20] or [("a1", 0, 1)] for stays in devices]
    accounts = (random.geometric(0.05, len(devices)) * (random.random(len(devices)) < 0.7)).tolist()
    [found], _ = follow(devices, 24, accounts=accounts)
    members = defaultdict(list)
    for device, account in enumerate(accounts):
        members[account].append(device)
    for device, account in enumerate(accounts):
        owned = account and len(members[account]) <= 5
        own = members[account] if owned else [device]
        stayed = any(has_stayed(devices[each]) for each in own)
        assert roles.ROLES[found.roles[device]] == ("personal" if stayed else "passer-by")
        if owned:
            assert np.flatnonzero(found.owners == found.owners[device]).tolist() == own
        else:
            assert found.owners[device] == roles.NOBODY
