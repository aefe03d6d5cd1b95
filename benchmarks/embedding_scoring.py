"""The swap and link tests of an embedding method on a series of contact graphs."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import rankdata, spearmanr

from benchmarks.embedding_peers import Method
from mobstream.model.events import DAY_MS, Array
from tests.embedding.planted import random_ids

MIN_ACTIVE = 10


def auc(truth: Array, score: Array) -> float:
    """The chance that a true case outscores a false one. A missing score counts as 0."""
    true, false = truth.sum(), (~truth).sum()
    return (rankdata(np.nan_to_num(score))[truth].mean() - (true + 1) / 2) / false


def score_series(method: Method, graphs: list[csr_array], swaps: int) -> "pd.Series[float]":
    """Means over the windows. Both tests look only at nodes that are active in both of a pair.

    Swap: a tenth of the nodes trade identities today, and mobility must find them. Every method
    gets the same trades, about `swaps` in all.
    Link: the dot products of yesterday's vectors must predict today's edges.
    """
    rng = np.random.default_rng(0)
    n = graphs[0].shape[0]
    devices = random_ids(n, rng)
    graphs = [graph for graph in graphs if np.count_nonzero(np.diff(graph.indptr)) >= MIN_ACTIVE]
    last, scores = method(devices, graphs[0], None, 0), []
    for number in range(1, len(graphs)):
        today, now_ms = graphs[number], number * DAY_MS
        degree = np.diff(today.indptr)
        both = np.flatnonzero((np.diff(graphs[number - 1].indptr) > 0) & (degree > 0))
        if len(both) >= MIN_ACTIVE:
            for _ in range(-(-swaps // len(graphs))):
                chosen = rng.choice(both, max(2, round(len(both) / 10)), replace=False)
                traded = devices.copy()
                traded[np.roll(chosen, 1)] = devices[chosen]
                mobility = method(traded, today, last, now_ms).mobility[both]
                scores.append({"swap": auc(np.isin(both, chosen), mobility)})
            a, b = both[np.array(np.triu_indices(len(both), 1))]
            linked = today.toarray()[a, b] > 0
            if linked.any() and not linked.all():
                scores.append({"link": auc(linked, last.likeness(a, b))})
        last = method(devices, today, last, now_ms)
        scored = (degree > 0) & np.isfinite(last.importance)
        if scored.any() and np.ptp(degree[scored]) and np.ptp(last.importance[scored]):
            rho = spearmanr(last.importance[scored], degree[scored]).statistic
            scores.append({"importance against degree": rho})
    return pd.DataFrame(scores, columns=["swap", "link", "importance against degree"]).mean()
