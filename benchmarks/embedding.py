"""Correctness, quality and speed of both embedding methods, beside their peers.

    python -m benchmarks.embedding [exact] [steady] [movers] [traces] [held-out] [bridges] [speed]

With no argument it runs every part. Real traces are read from the folder named by MOBSTREAM_DATA.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array
from scipy.stats import spearmanr
from threadpoolctl import threadpool_limits

from benchmarks import embedding_peers as peers
from benchmarks.embedding_scoring import MIN_ACTIVE, auc, score_series
from benchmarks.embedding_series import (
    TRACES,
    as_graph,
    campus_graph,
    conference,
    read_traces,
    shift_work,
)
from mobstream import kernels
from mobstream.embedding import Embedding, node2vec, update
from mobstream.embedding.affinity import unit_rows
from mobstream.embedding.node2vec import Penalties, ppmi, solve_for
from mobstream.embedding.products import streams
from mobstream.model.events import DAY_MS, Array
from mobstream.simulate import Scenario, Simulation
from tests.embedding import exact
from tests.embedding.planted import (
    GENERATORS,
    day_with_bridges,
    days_with_movers,
    equal_weights,
    random_ids,
    shared_places,
)

HOUR_S = 3600
OURS = {"affinity": peers.AFFINITY, "dynamic": peers.DYNAMIC}
Series = tuple[str, list[csr_array]]


def show(rows: list[dict[str, object]], number: str = "{:.3f}") -> None:
    print(pd.DataFrame(rows).to_string(index=False, float_format=number.format), flush=True)


def steps(method: peers.Method, devices: Array, graphs: list[csr_array]) -> Iterator[peers.Step]:
    last = None
    for number, graph in enumerate(graphs):
        yield (last := method(devices, graph, last, number * DAY_MS))


def report_exact() -> None:
    """Each step of dynamic node2vec against its definition, with the paper's parameters."""
    rng, paper = np.random.default_rng(0), peers.PAPER
    graph = equal_weights(np.arange(12) % 2, rng)
    paths = node2vec.sample(graph, streams(np.arange(12), 0), (100_000, 8), paper.p, paper.q)
    counts = exact.step_counts(paths, 12)
    shares = counts / counts.sum(axis=2, keepdims=True).clip(min=1)
    gap = abs(shares - exact.step_chances(graph.toarray() > 0, paper.p, paper.q)).max()
    print(f"Largest gap between a step's frequency and its chance: {gap:.4f} ({len(paths)} walks)")

    n = 600
    graph, shape = equal_weights(np.arange(n) % 12, rng), (paper.walks, paper.walk_length)
    paths = node2vec.sample(graph, streams(np.arange(n), 0), shape, paper.p, paper.q)
    matrix, counted = ppmi(paths, n, paper.context), exact.counted_ppmi(paths, n, paper.context)
    print(f"Largest gap between PPMI and a direct count: {abs(matrix - counted).max():.1e}")

    penalties = Penalties(paper.lam, paper.tau, paper.gamma)
    u, w = last_u, last_w = rng.standard_normal((2, n, paper.dimensions), np.float32)
    costs = [exact.objective(counted, u, w, last_u, last_w, penalties)]
    for _ in range(paper.passes):
        w = solve_for(matrix, u, last_w, penalties)
        u = solve_for(matrix, w, last_u, penalties)
        costs.append(exact.objective(counted, u, w, last_u, last_w, penalties))
    print("The objective, pass by pass:", ", ".join(f"{cost:,.0f}" for cost in costs))


def report_steady() -> None:
    """One graph for 87 windows. Then one in which a twentieth of the nodes is away for a week."""
    rows = []
    for n, groups in [(40, 4), (1000, 20)]:
        rng = np.random.default_rng(0)
        devices, graph = random_ids(n, rng), shared_places(np.arange(n) % groups, rng)
        away = rng.permutation(n) < n // 20
        present = diags_array(~away, dtype=np.int32)
        holiday = [graph] * 3 + [csr_array(present @ graph @ present)] * 7 + [graph]
        for name, method in OURS.items():
            first, *_, last = steps(method, devices, [graph] * 87)
            if np.isnan(last.mobility).all():
                continue
            turn = unit_rows(first.state.vectors[:, :50]) - unit_rows(last.state.vectors[:, :50])
            *_, back = steps(method, devices, holiday)
            rows.append(
                {
                    "nodes": n,
                    "method": name,
                    "largest drift": (turn**2).sum(axis=1).max() / 2,
                    "median mobility": np.nanmedian(last.mobility),
                    "largest on return": np.nanmax(back.mobility[away]),
                }
            )
    show(rows, "{:.2g}")


def campus_with_movers(n: int) -> tuple[list[csr_array], Array]:
    """A simulated Monday and Tuesday, and a mask of those who changed group between them."""
    days = list(Simulation(Scenario(n, 2, seed=1, gps_share=0, scan_share=0, messy=False)).days())
    return [campus_graph(day) for day in days], np.isin(np.arange(n), days[1].movers)


def report_movers() -> None:
    """Some nodes change group, and every edge is drawn anew. The AUC with which they are found."""
    rows = []
    for n, groups in [(500, 25), (5000, 250), (50_000, 2500)]:
        for generator in [*GENERATORS, campus_with_movers]:
            rng = np.random.default_rng(0)
            devices = random_ids(n, rng)
            planted = generator in GENERATORS
            days, moved = days_with_movers(generator, n, groups, rng) if planted else generator(n)
            both = np.all([np.diff(day.indptr) > 0 for day in days], axis=0)
            row = {"nodes": n, "graph": generator.__name__, "degree": days[1].nnz // n}
            for name, method in (OURS | {"contact_change": peers.last_edges}).items():
                *_, last = steps(method, devices, days)
                row[name] = auc(moved[both], last.mobility[both])
            rows.append(row)
    show(rows)


def compare(series: Iterable[Series], names: Iterable[str], swaps: int) -> None:
    scores = {
        (title, name): score_series(peers.COMPARED[name], graphs, swaps)
        for title, graphs in series
        for name in names
    }
    for measure, column in pd.DataFrame(scores).T.items():
        table = column.unstack(sort=False)
        table.loc["Mean"] = table.mean()
        print(measure, table.to_string(float_format="{:.3f}".format), sep="\n", flush=True)


def real_series(hours: int) -> Iterator[Series]:
    for name, windows in read_traces(hours * HOUR_S):
        yield name, [as_graph(seconds) for seconds in windows]


def halves(seed: int) -> Iterator[Series]:
    """Each daily series among a random half of its nodes."""
    rng = np.random.default_rng(seed)
    for name, graphs in real_series(24):
        kept = rng.permutation(graphs[0].shape[0]) % 2 == 0
        yield name, [graph[kept][:, kept] for graph in graphs]


def campuses() -> Iterator[Series]:
    for n in (80, 250, 700, 1500):
        simulation = Simulation(Scenario(n, 10, seed=n, gps_share=0, scan_share=0, messy=False))
        yield f"{n} devices", [campus_graph(day) for day in simulation.days()]


def has_traces() -> bool:
    if not TRACES.is_dir():
        print(f"Skipped the real traces: {TRACES} is missing. Set MOBSTREAM_DATA.")
    return TRACES.is_dir()


def report_traces() -> None:
    """Every method on real daily graphs."""
    if has_traces():
        compare(real_series(24), peers.COMPARED, swaps=120)


def report_held_out() -> None:
    """The default against its closest peers, on series that played no part in its constants.

    Those were chosen on windows of 6, 12 and 24 hours, on other halves and on other seeds.
    """
    families = {"Simulated campuses": campuses()}
    for make, n, days in [(shift_work, 75, 5), (conference, 110, 3)]:
        rngs = {f"seed {seed}": np.random.default_rng(seed) for seed in range(101, 109)}
        families[make.__name__] = [(name, list(make(n, days, rng))) for name, rng in rngs.items()]
    if has_traces():
        families |= {f"{hours} h windows": real_series(hours) for hours in (4, 8, 36, 48)}
        families["Half of the nodes"] = halves(seed=2)
    for family, series in families.items():
        print(f"\n{family}")
        compare(series, ["affinity", "history", "recipe"], swaps=60)


def bridges_and_degrees(graph: csr_array) -> dict[str, Array]:
    devices = random_ids(graph.shape[0], np.random.default_rng(0))
    found = update(devices, graph, Embedding.empty(), 0).bridging
    return {"bridging": found, "degree": np.diff(graph.indptr)}


def report_bridges() -> None:
    """The AUC with which planted bridges are found, and the rank correlation with betweenness."""
    rows = []
    for n, groups in [(200, 4), (500, 25), (5000, 250), (50_000, 2500)]:
        for generator in GENERATORS:
            graph, bridge = day_with_bridges(generator, n, groups, np.random.default_rng(1))
            found = {name: auc(bridge, s) for name, s in bridges_and_degrees(graph).items()}
            rows.append({"nodes": n, "graph": generator.__name__} | found)
    show(rows)
    rows = []
    for title, graphs in real_series(24) if has_traces() else ():
        for graph in graphs:
            exact = np.array(list(nx.betweenness_centrality(nx.Graph(graph)).values()))
            if (met := np.diff(graph.indptr) > 0).sum() >= MIN_ACTIVE and exact.any():
                scores = bridges_and_degrees(graph).items()
                rows.append(
                    {"trace": title} | {k: spearmanr(s[met], exact[met])[0] for k, s in scores}
                )
    if rows:
        means = pd.DataFrame(rows).groupby("trace", sort=False).mean()
        means.loc["Mean"] = means.mean()
        show(means.reset_index().to_dict("records"))


def report_speed() -> None:
    """The best processor time for a second window, and the memory it takes with its graph."""
    rows = []
    for n, groups in [(5000, 25), (50_000, 157)]:
        rng = np.random.default_rng(0)
        devices = random_ids(n, rng)
        graphs = {"rooms": days_with_movers(shared_places, n, groups, rng)[0]}
        graphs["campus"] = campus_with_movers(n)[0]
        for title, (before, after) in graphs.items():
            methods = {"fastnode2vec": peers.FASTNODE2VEC} | OURS
            last = {name: method(devices, before, None, 0) for name, method in methods.items()}
            calls = {
                name: partial(method, devices, after, last[name], DAY_MS)
                for name, method in methods.items()
            }
            rounds = [
                {name: processor_seconds(call) for name, call in calls.items()}
                for _ in range(5 if n <= 5000 else 2)
            ]
            best = pd.DataFrame(rounds).min()
            for name, seconds in best.items():
                row = {"nodes": n, "graph": title, "degree": after.nnz // n, "method": name}
                row |= {"seconds": seconds, "times as fast": best["fastnode2vec"] / seconds}
                if name in OURS:
                    graph_bytes = after.data.nbytes + after.indices.nbytes
                    row["MB"] = (graph_bytes + peak_bytes(calls[name])) / 1e6
                rows.append(row)
    show(rows)


def processor_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def peak_bytes(call: Callable[[], object]) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


PARTS = {
    "exact": report_exact,
    "steady": report_steady,
    "movers": report_movers,
    "traces": report_traces,
    "held-out": report_held_out,
    "bridges": report_bridges,
    "speed": report_speed,
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    kernels.THREADS = 1
    with threadpool_limits(1):
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
            print()
