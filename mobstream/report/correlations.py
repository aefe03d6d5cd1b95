"""The sections that correlate the measures."""

from collections.abc import Iterator

import pandas as pd

from mobstream.report.markup import Html, note, table, tag
from mobstream.report.measures import NAMES
from mobstream.study import Study

SIGNIFICANT = 0.01


def among_measures(study: Study) -> Iterator[Html]:
    yield _matrix(study.correlations())


def with_centralities(study: Study) -> Iterator[Html]:
    yield _matrix(study.centrality_correlations())
    topology = study.topology
    if topology.used < topology.windows:
        yield note(
            f"Sampled: centralities are averaged over {topology.used:,} of {topology.windows:,}"
            " windows, drawn at random."
        )
    if topology.estimated:
        yield note(
            "Sampled: betweenness and closeness are estimated from searches that start at random"
            " devices, and clustering from random pairs of neighbours, in"
            f" {topology.estimated:,} of the {topology.used:,} windows used. The noise of an"
            " estimate weakens its correlation."
        )


def _matrix(found: pd.DataFrame) -> Html:
    cells = {(row.a, row.b): _cell(row.r, row.p, row.n) for row in found.itertuples()}
    columns = found["b"].unique()
    return table(
        ["Measure", *(NAMES.get(b, b.capitalize()) for b in columns)],
        [[NAMES[a], *(cells.get((a, b), "") for b in columns)] for a in found["a"].unique()],
    )


def _cell(r: float, p: float, n: int) -> Html:
    if pd.isna(r):
        return tag("span", "–", tag("small", "too few devices" if n < 3 else "no variation"))
    value = f"{r:+.2f}".replace("-", "−")
    detail = tag("small", "p < 0.001" if p < 0.001 else f"p = {p:.3f}", f", n = {n:,}")
    if p >= SIGNIFICANT:
        return tag("span", value, detail)
    shade = f"rgba({'214,96,77' if r > 0 else '67,147,195'},{0.65 * abs(r):.2f})"
    return tag("span", tag("b", value), detail, style=f"background:{shade}")
