"""Populations whose groups are known, a day at a time."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.groups.grouping import Grouping, update
from mobstream.groups.history import WindowVisits

HOUR_MS = 3_600_000
ROUTINES = np.array(
    [
        [[0.5, 0.5, 0], [0.5, 0.5, 0]],  # Half of each day at two places,
        [[1, 0, 0], [0, 1, 0]],  # and alternate days at each: the same mean.
        [[0.2, 0.1, 0.7], [0.2, 0.1, 0.7]],
        [[0.55, 0, 0.45], [0, 0.55, 0.45]],
    ]
)
"""Two modes over three places. Four groups in a row share their places."""


class Population:
    """Shares vary from day to day, and some time goes to a common library and a random place."""

    def __init__(self, devices, groups, seed=0, attendance=0.85, stray=0.15):
        self.random = np.random.default_rng(seed)
        self.attendance, self.stray = attendance, stray
        self.devices = np.sort(self.random.choice(1 << 62, devices, replace=False))
        odds = np.arange(1, groups + 1) ** -0.7
        self.group = self.random.choice(groups, devices, p=odds / odds.sum())
        self.phase = self.random.integers(2, size=devices)
        self.places = [f"place {number:05}" for number in range(3 * (groups // 4 + 1) + 1)]

    def day(self, day):
        count, random = len(self.devices), self.random
        routine = ROUTINES[self.group % 4, (day + self.phase) % 2]
        hours = np.c_[routine * random.gamma(12, 1 / 12, (count, 3)), np.zeros((count, 2))]
        hours[:, 3:] = random.uniform(0, self.stray, (count, 2))
        hours *= 8 * (random.random((count, 1)) < self.attendance)
        own = 1 + 3 * (self.group // 4)[:, None] + np.arange(3)
        place = np.c_[own, np.zeros(count, int), random.integers(len(self.places), size=count)]
        where = np.arange(count).repeat(5), place.ravel()
        time_ms = csr_array(
            ((hours * HOUR_MS).astype(np.int64).ravel(), where), (count, len(self.places))
        )
        return WindowVisits(self.devices, self.places, time_ms, day)


def sighting(day, hours, elapsed=1.0):
    """From {device: {place: hours}}."""
    places = sorted({place for visits in hours.values() for place in visits})
    cells = [[visits.get(place, 0) * HOUR_MS for place in places] for visits in hours.values()]
    time_ms = csr_array(np.array(cells, np.int64).reshape(len(hours), len(places)))
    return WindowVisits(np.array(list(hours), np.int64), places, time_ms, day, elapsed)


def grouped(sightings, grouping=None):
    grouping, places = grouping or Grouping(), None
    for seen in sightings:
        grouping, places = update(grouping, seen)
    return grouping, places


def labels(group):
    """For scoring: each device in no group is a cluster of its own."""
    return np.where(group < 0, -1 - np.arange(len(group)), group)
