"""Quality and speed of the default embedding.

    python -m benchmarks.embedding [planted] [traces] [speed]

With no argument it runs all three parts. `traces` reads the folder named by MOBSTREAM_DATA.
"""

import os
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, triu
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from mobstream.embedding import Embedding, Update, contact_change, update
from mobstream.events import DAY_MS, SECOND_MS, Array
from mobstream.kernels import THREADS
from tests.embedding.planted import GENERATORS, days_with_movers, random_ids, shared_places

TRACES = Path(os.environ.get("MOBSTREAM_DATA", "../shared/data")) / "traces"
DAY_S = 86_400
MIN_ACTIVE = 10
SWAPS_PER_TRACE = 120


def change_between(yesterday: csr_array, today: csr_array) -> Array:
    edges = triu(yesterday, format="coo")
    return contact_change(today, edges.row, edges.col, edges.data)


def report_planted() -> None:
    """A tenth of the nodes change group, and every edge is drawn anew. Then the day repeats."""
    rows = []
    for n, groups, seeds in [(40, 4, 20), (500, 25, 3), (5000, 250, 1), (50_000, 2500, 1)]:
        for generator in GENERATORS:
            trials = []
            for seed in range(seeds):
                rng = np.random.default_rng(seed)
                devices = random_ids(n, rng)
                (before, after), moved = days_with_movers(generator, n, groups, rng)
                first = update(devices, before, Embedding.empty(), 0)
                second = update(devices, after, first.embedding, DAY_MS)
                repeat = update(devices, after, second.embedding, 2 * DAY_MS)
                trials.append(
                    {
                        "mover AUC": roc_auc_score(moved, np.nan_to_num(second.mobility)),
                        "contact_change AUC": roc_auc_score(
                            moved, np.nan_to_num(change_between(before, after))
                        ),
                        "repeat: median mobility": np.nanmedian(repeat.mobility),
                        "repeat: largest": np.nanmax(repeat.mobility),
                    }
                )
            rows.append({"nodes": n, "graph": generator.__name__, **pd.DataFrame(trials).mean()})
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format))


def report_speed() -> None:
    """The best of three runs, and the peak of memory allocated beyond the input."""
    rows = []
    for n, groups in [(5000, 25), (50_000, 157)]:
        rng = np.random.default_rng(0)
        devices = random_ids(n, rng)
        (before, after), _ = days_with_movers(shared_places, n, groups, rng)
        state = update(devices, before, Embedding.empty(), 0).embedding
        edges = triu(before, format="coo")
        for function, arguments in [
            (update, (devices, after, state, DAY_MS)),
            (contact_change, (after, edges.row, edges.col, edges.data)),
        ]:
            size = {"nodes": n, "entries": after.nnz, "call": function.__name__}
            rows.append(size | cost(function, *arguments))
    print(f"{THREADS} threads")
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3f}".format))


def cost(function: Callable[..., object], *arguments: object) -> dict[str, float]:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        function(*arguments)
        seconds.append(time.perf_counter() - start)
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"seconds": min(seconds), "MB": round(peak / 1e6)}


def report_traces() -> None:
    """Swap and link AUC on real daily graphs, beside what the raw edges give."""
    if not TRACES.is_dir():
        print(f"Skipped the real traces: {TRACES} is missing. Set MOBSTREAM_DATA.")
        return
    table = pd.DataFrame({name: score_trace(days) for name, days in read_traces()}).T
    table.loc["Mean"] = table.mean()
    print(table.to_string(float_format="{:.3f}".format))


def score_trace(seconds_by_day: list[Array]) -> "pd.Series[float]":
    """Means over the days. Both tests look only at nodes that are active on both days.

    Swap: a tenth of the nodes trade identities today, and mobility must find them.
    Link: the dot products of yesterday's vectors must predict today's edges.
    """
    rng = np.random.default_rng(0)
    n = len(seconds_by_day[0])
    devices = random_ids(n, rng)
    days = [(day * SECOND_MS * (1 - np.eye(n))).astype(np.int32) for day in seconds_by_day]
    days = [day for day in days if day.any(axis=1).sum() >= MIN_ACTIVE]
    last: Update = update(devices, csr_array(days[0]), Embedding.empty(), 0)
    scores: list[dict[str, float]] = []
    for number in range(1, len(days)):
        yesterday, today, now_ms = days[number - 1], days[number], number * DAY_MS
        both = np.flatnonzero(yesterday.any(axis=1) & today.any(axis=1))
        if len(both) >= MIN_ACTIVE:
            for _ in range(-(-SWAPS_PER_TRACE // len(days))):
                chosen = rng.choice(both, max(2, round(len(both) / 10)), replace=False)
                order = np.arange(n)
                order[chosen] = np.roll(chosen, 1)
                swapped, truth = csr_array(today[np.ix_(order, order)]), np.isin(both, chosen)
                mobility = update(devices, swapped, last.embedding, now_ms).mobility[both]
                change = change_between(csr_array(yesterday), swapped)[both]
                scores.append({"swap": roc_auc_score(truth, np.nan_to_num(mobility))})
                scores.append({"swap by contact_change": roc_auc_score(truth, change)})
            a, b = both[np.array(np.triu_indices(len(both), 1))]
            linked = today[a, b] > 0
            if linked.any() and not linked.all():
                dot = (last.vectors[a] * last.vectors[b]).sum(axis=1)
                scores.append({"link": roc_auc_score(linked, dot)})
                scores.append({"link by last edges": roc_auc_score(linked, yesterday[a, b])})
        last = update(devices, csr_array(today), last.embedding, now_ms)
        degree = (today > 0).sum(axis=1)
        rho = spearmanr(last.importance[degree > 0], degree[degree > 0]).statistic
        scores.append({"importance against degree": rho})
    return pd.DataFrame(scores).mean()


def daily_contacts(a: Array, b: Array, start_s: Array, end_s: Array) -> list[Array]:
    """Seconds in contact for each pair and day, from intervals in local time."""
    _, nodes = np.unique([a, b], return_inverse=True)
    days = []
    for day in range(int(start_s.min() // DAY_S), int(end_s.max() // DAY_S) + 1):
        overlap = np.minimum(end_s, (day + 1) * DAY_S) - np.maximum(start_s, day * DAY_S)
        seconds = np.zeros((nodes.max() + 1,) * 2)
        np.add.at(seconds, tuple(nodes), overlap.clip(min=0))
        days.append((seconds + seconds.T).clip(max=DAY_S))
    return days


def daily_proximity(fixes: pd.DataFrame, radius_m: float) -> list[Array]:
    """Seconds within `radius_m` for each pair and day; a fix holds for half an hour."""
    slot_s = 300
    fixes = fixes.assign(slot=fixes.t // slot_s).groupby(["slot", "node"]).last()
    wide = fixes[["x", "y"]].astype(float).unstack()
    wide = wide.reindex(range(wide.index.min(), wide.index.max() + 1)).ffill(limit=5)
    days = []
    for _, day in wide.groupby(wide.index * slot_s // DAY_S):
        place = day["x"].to_numpy() + 1j * day["y"].to_numpy()
        days.append(slot_s * (abs(place[:, :, None] - place[:, None, :]) <= radius_m).sum(axis=0))
    return days


def read_traces() -> Iterator[tuple[str, list[Array]]]:
    """Each public trace as one dense matrix of seconds in contact for each local day."""

    def columns(path: str, sep: str = r"\s+") -> Array:
        return pd.read_csv(TRACES / path, sep=sep, header=None).to_numpy().T

    t, _, a, b, state = columns("haggle_cambridge/haggle-one-cambridge-city-students.tsv.gz")
    order = np.lexsort([t, np.minimum(a, b), np.maximum(a, b)])
    up, down = order[state[order] == "up"], order[state[order] == "down"]
    t = t.astype(float) + 35_732
    yield "Cambridge", daily_contacts(a[up], b[up], t[up], t[down] + 1)

    a, b, start_ms, end_ms = columns("nccu/nccu_contacts.dat.gz")
    start_s, end_s = (np.array([start_ms, end_ms]) - start_ms.min()) / 1000
    yield "NCCU contacts", daily_contacts(a, b, start_s, end_s)

    fixes = pd.concat(
        pd.read_csv(path, sep=" ", skiprows=1, names=["t", "node", "x", "y"])
        for day in range(8, 16)
        for path in TRACES.glob(f"nccu/day{day}_*")
    )
    yield "NCCU positions", daily_proximity(fixes.assign(t=fixes.t - fixes.t.min()), 30)

    t, a, b = columns("sp_highschool2013/High-School_data_2013.csv.gz")[:3].astype(int)
    yield "High school 2013", daily_contacts(a, b, t, t + 20)

    t, a, b = columns("sp_workplace2013/InVS13.dat.gz")
    yield "Workplace 2013", daily_contacts(a, b, t, t + 20)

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
    yield "StudentLife", daily_proximity(fixes, 100)

    a, b, start_ms, duration_ms = columns("upb_hyccups2012/full_output.txt.gz", ",")
    start_s = start_ms / 1000 + 3 * 3600
    yield "HYCCUPS", daily_contacts(a, b, start_s, start_s + duration_ms / 1000)


if __name__ == "__main__":
    parts = {"planted": report_planted, "traces": report_traces, "speed": report_speed}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    for part in sys.argv[1:] or parts:
        parts[part]()
        print()
