"""Each device's centralities, averaged over the windows in which it has a contact."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mobstream.results.store import StoredWindow
from mobstream.study import reading
from mobstream.study.centrality import CENTRALITIES, centralities

_EDGES_IN_ALL = 4_000_000
_FEWEST_WINDOWS = 3


@dataclass(frozen=True)
class Topology:
    means: pd.DataFrame
    windows: int
    """How many windows have an edge."""
    used: int
    """How many of those the means are taken over."""
    estimated: int
    """How many of those were too large for exact centralities."""


def read_topology(windows: Sequence[StoredWindow], devices: pd.Index, seed: int) -> Topology:
    """Where the graphs are large, a random sample of the windows stands for them all."""
    edges = {window: sum(row["edges"] for row in window.rows("windows")) for window in windows}
    linked = [window for window in windows if edges[window]]
    count = max(_FEWEST_WINDOWS, _EDGES_IN_ALL * len(linked) // max(sum(edges.values()), 1))
    found, estimated = [], 0
    for index in sorted(np.random.default_rng(seed).permutation(len(linked))[:count]):
        names, adjacency = reading.adjacency(linked[index])
        if adjacency.nnz:
            rows = centralities(adjacency, seed + int(index)).set_axis(names)
            estimated += bool(rows.pop("sampled").any())
            found.append(rows[names.isin(devices)])
    if found:
        means = pd.concat(found).groupby(level=0).mean().reindex(devices)
    else:
        means = pd.DataFrame(index=devices, columns=list(CENTRALITIES), dtype=float)
    sampled = estimated > 0 or count < len(linked)
    return Topology(means.assign(sampled=sampled), len(linked), len(found), estimated)
