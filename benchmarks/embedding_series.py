"""Series of contact graphs for the embedding benchmark: public traces and simulated campuses."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from mobstream.model.events import SECOND_MS, Array
from mobstream.simulate import Day

TRACES = Path(os.environ.get("MOBSTREAM_DATA", "../shared/data")) / "traces"


def as_graph(seconds: Array) -> csr_array:
    return csr_array((seconds * SECOND_MS * (1 - np.eye(len(seconds)))).astype(np.int32))


def campus_graph(day: Day) -> csr_array:
    """Time at the same AP, from where each device truly is every five minutes."""
    slot_s, stays = 300, day.stays[day.stays["ap"] >= 0]
    slots = (day.end_s - day.start_s) // slot_s
    first, stop = (-((day.start_s - stays[end]) // slot_s) for end in ("start", "end"))
    count = stop.clip(0, slots) - (first := first.clip(0, slots))
    slot = np.arange(count.sum()) + np.repeat(first - (count.cumsum() - count), count)
    device, ap = np.repeat(stays["device"], count), np.repeat(stays["ap"], count).astype(np.int32)
    cells = device.astype(np.int32), (ap * slots + slot).astype(np.int32)
    shape = len(day.groups), (ap.max() + 1) * slots
    visits = csr_array((np.ones(len(slot), np.int32), cells), shape)
    shared = visits @ visits.T
    shared.setdiag(0)
    shared.eliminate_zeros()
    shared.sort_indices()
    shared.data *= slot_s * SECOND_MS
    return shared


def _random_contacts(rate: Array, rng: np.random.Generator) -> csr_array:
    """Bursty meetings at these mean rates, timed in steps of 20 s as badges time them."""
    count = np.triu(rng.poisson(rate * rng.gamma(0.7, 1 / 0.7, rate.shape)), 1)
    seconds = 20 * np.ceil(count * rng.lognormal(0.5, 1, rate.shape))
    return as_graph(seconds + seconds.T)


def _friendships(n: int, rng: np.random.Generator) -> Array:
    ties = np.triu(rng.random((n, n)) < 4 / n, 1) * rng.lognormal(0, 1, (n, n))
    return ties + ties.T


def shift_work(n: int, days: int, rng: np.random.Generator) -> Iterator[csr_array]:
    """A ward: staff on three changing shifts, staff by day, and residents who never meet."""
    kind, wing = rng.choice(3, n, p=[0.42, 0.2, 0.38]), rng.integers(2, size=n)
    mixing = np.array([[6, 1.6, 1.3], [1.6, 8, 0.6], [1.3, 0.6, 0.04]])[kind][:, kind]
    liking = mixing * (0.6 + 0.8 * (wing[:, None] == wing) + _friendships(n, rng))
    first, hours = np.array([[6, 13, 21, 0, 8, 0], [9, 9, 10, 0, 10, 24]])
    at_work = (np.arange(24) - first[:, None]) % 24 < hours[:, None]
    rota, sociable = kind + 3, rng.lognormal(0, 0.55, n)
    for day in range(days):
        changing = (kind == 0) & (rng.random(n) < (0.5 if day else 1))
        rota = np.where(changing, rng.choice(4, n, p=[0.3, 0.25, 0.1, 0.35]), rota)
        today = sociable * rng.lognormal(0, 0.45, n) * (rng.random(n) < 0.88)
        present = at_work[rota] * today[:, None]
        yield _random_contacts(present @ present.T * liking / 11, rng)


def conference(n: int, days: int, rng: np.random.Generator) -> Iterator[csr_array]:
    """No groups: people differ in how sociable they are, and have a few friends and interests."""
    sociable, interests = rng.lognormal(0, 0.7, n), rng.normal(0, 0.4, (n, 3))
    liking = np.exp(interests @ interests.T) * 18 / n + 3 * _friendships(n, rng)
    for _ in range(days):
        today = sociable * rng.lognormal(0, 0.55, n) * (rng.random(n) < 0.88)
        yield _random_contacts(np.outer(today, today) * liking, rng)


def contact_seconds(a: Array, b: Array, start_s: Array, end_s: Array, window_s: int) -> list[Array]:
    """Seconds in contact for each pair and window, from intervals in local time."""
    _, nodes = np.unique([a, b], return_inverse=True)
    windows = []
    for number in range(int(start_s.min() // window_s), int(end_s.max() // window_s) + 1):
        overlap = np.minimum(end_s, (number + 1) * window_s) - np.maximum(
            start_s, number * window_s
        )
        seconds = np.zeros((nodes.max() + 1,) * 2)
        np.add.at(seconds, tuple(nodes), overlap.clip(min=0))
        windows.append((seconds + seconds.T).clip(max=window_s))
    return windows


def proximity_seconds(fixes: pd.DataFrame, radius_m: float, window_s: int) -> list[Array]:
    """Seconds within `radius_m` for each pair and window; a fix holds for half an hour."""
    slot_s = 300
    fixes = fixes.assign(slot=fixes.t // slot_s).groupby(["slot", "node"]).last()
    wide = fixes[["x", "y"]].astype(float).unstack()
    wide = wide.reindex(range(wide.index.min(), wide.index.max() + 1)).ffill(limit=5)
    windows = []
    for _, part in wide.groupby(wide.index * slot_s // window_s):
        place = part["x"].to_numpy() + 1j * part["y"].to_numpy()
        windows.append(
            slot_s * (abs(place[:, :, None] - place[:, None, :]) <= radius_m).sum(axis=0)
        )
    return windows


def read_traces(window_s: int) -> Iterator[tuple[str, list[Array]]]:
    """Each public trace as one dense matrix of seconds in contact for each window."""

    def columns(path: str, sep: str = r"\s+") -> Array:
        return pd.read_csv(TRACES / path, sep=sep, header=None).to_numpy().T

    t, _, a, b, state = columns("haggle_cambridge/haggle-one-cambridge-city-students.tsv.gz")
    order = np.lexsort([t, np.minimum(a, b), np.maximum(a, b)])
    up, down = order[state[order] == "up"], order[state[order] == "down"]
    t = t.astype(float) + 35_732
    yield "Cambridge", contact_seconds(a[up], b[up], t[up], t[down] + 1, window_s)

    a, b, start_ms, end_ms = columns("nccu/nccu_contacts.dat.gz")
    start_s, end_s = (np.array([start_ms, end_ms]) - start_ms.min()) / 1000
    yield "NCCU contacts", contact_seconds(a, b, start_s, end_s, window_s)

    fixes = pd.concat(
        pd.read_csv(path, sep=" ", skiprows=1, names=["t", "node", "x", "y"])
        for day in range(8, 16)
        for path in TRACES.glob(f"nccu/day{day}_*")
    )
    yield "NCCU positions", proximity_seconds(fixes.assign(t=fixes.t - fixes.t.min()), 30, window_s)

    t, a, b = columns("sp_highschool2013/High-School_data_2013.csv.gz")[:3].astype(int)
    yield "High school 2013", contact_seconds(a, b, t, t + 20, window_s)

    t, a, b = columns("sp_workplace2013/InVS13.dat.gz")
    yield "Workplace 2013", contact_seconds(a, b, t, t + 20, window_s)

    fixes = pd.concat(
        pd.read_csv(path, index_col=False).assign(node=path.name)
        for path in sorted(TRACES.glob("studentlife_gps/gps_*"))
    ).query("accuracy <= 100")
    fixes = pd.DataFrame(
        {
            "t": fixes.time - 4 * 3600,
            "node": fixes.node,
            "x": fixes.longitude * 111_195 * np.cos(np.radians(43.7)),
            "y": fixes.latitude * 111_195,
        }
    )
    yield "StudentLife", proximity_seconds(fixes, 100, window_s)

    a, b, start_ms, duration_ms = columns("upb_hyccups2012/full_output.txt.gz", ",")
    start_s = start_ms / 1000 + 3 * 3600
    yield "HYCCUPS", contact_seconds(a, b, start_s, start_s + duration_ms / 1000, window_s)
