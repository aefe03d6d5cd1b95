"""The sections on the embedding: cosine distance, the vectors' norms, and their correlations."""

from collections.abc import Iterator

import pandas as pd

from mobstream.report import charts
from mobstream.report.markup import Html, figure, grid, note, table, tag
from mobstream.study import Study
from mobstream.study.measures import LEAST, MIN_SHARED, MOST

NAMES = {
    "distance_mean": "Mean cosine distance",
    "distance_cv": "CV of distance (%)",
    "norm_mean": "Mean norm",
    "norm_cv": "CV of norm (%)",
}

TOO_FEW = note(f"This needs two windows that have at least {MIN_SHARED} active devices in common.")
_MOST_DRAWN = 150  # Devices in the t-SNE map. Set by hand, to keep it quick and legible.
_EXTREMES = {
    ("distance_mean", "highest"): "Most mobile, mean distance {:.2f}",
    ("distance_mean", "lowest"): "Least mobile, mean distance {:.2f}",
    ("distance_cv", "highest"): "Most sporadic change, CV {:.0f}%",
    ("distance_cv", "lowest"): "Most even change, CV {:.0f}%",
}

_MOST_ROWS = 200  # Devices in the heat map of norms. Set by hand, likewise.

SIGNIFICANT = 0.01  # A correlation with a lower p is shown in bold. A conventional level.


def distribution(study: Study, *measures: str) -> Iterator[Html]:
    """The CDFs and a table of statistics of some of the measures in `NAMES`."""
    yield charts.fitted(charts.cdfs({NAMES[measure]: study.cdf(measure) for measure in measures}))
    rows = []
    for row in study.summary().loc[list(measures)].itertuples():
        digits = 0 if row.Index.endswith("_cv") else 2
        cells = [f"{v:.{digits}f}" if row.devices else "–" for v in (row.p10, row.median, row.p90)]
        rows.append([NAMES[row.Index], *cells, f"{row.devices:,}"])
    yield table(["Measure", "10th percentile", "Median", "90th percentile", "Devices"], rows)


def distance_spread(study: Study) -> Iterator[Html]:
    """How the devices' mean cosine distance, and its CV, are distributed."""
    if study.extremes().empty:
        yield TOO_FEW
        return
    yield from distribution(study, "distance_mean", "distance_cv")


def all_pairs(study: Study) -> Iterator[Html]:
    """The map of cosine distances between all pairs of windows."""
    if study.extremes().empty:
        yield TOO_FEW
        return
    matrix = study.distances()
    yield grid([figure(charts.distance_map(matrix, matrix.max(axis=None)))])


def extremes(study: Study) -> Iterator[Html]:
    """The distance map of each extreme device, all on one scale."""
    if (found := study.extremes()).empty:
        yield TOO_FEW
        return
    matrices = [study.distances(device) for device in found["device"]]
    highest = max(matrix.max(axis=None) for matrix in matrices)
    yield grid(
        figure(
            charts.distance_map(matrix, highest),
            _EXTREMES[row.measure, row.end].format(row.value) + ": ",
            tag("code", row.device),
        )
        for row, matrix in zip(found.itertuples(), matrices, strict=True)
    )
    if study.history.sampled:
        yield note(f"Sampled: these are the extremes of {len(study.history.devices):,} devices.")


def paths(study: Study) -> Iterator[Html]:
    """The t-SNE paths of the most and the least mobile device."""
    if (points := study.tsne_paths(devices=_MOST_DRAWN)).empty:
        yield TOO_FEW
        return
    colours = {MOST: charts.RED, LEAST: charts.BLUE}
    marked = points.dropna(subset="role").drop_duplicates("role").sort_values("role")[::-1]
    yield grid(
        figure(
            charts.path(points, row.device, colours[row.role]),
            f"{row.role.capitalize()}, mean step {row.mobility:.2f}: ",
            tag("code", row.device),
        )
        for row in marked.itertuples()
    )
    labels = charts.window_labels(pd.DatetimeIndex(points["window"].unique()).sort_values())
    yield tag("p", " · ".join(f"{n} = {label}" for n, label in enumerate(labels, 1)))
    if points["device"].nunique() == _MOST_DRAWN < study.history.population:
        yield note(f"Sampled: the map has {_MOST_DRAWN} of the devices active in these windows.")


def norm_spread(study: Study) -> Iterator[Html]:
    """How the devices' mean norm, and its CV, are distributed."""
    yield from distribution(study, "norm_mean", "norm_cv")


def by_window(study: Study) -> Iterator[Html]:
    """Each device's norm relative to each window, with like devices together."""
    rows = study.norm_zscores()
    if len(rows) > _MOST_ROWS:
        rows = rows.sample(_MOST_ROWS, random_state=study.seed).sort_index()
    yield charts.fitted(charts.clustered_map(rows, study.dendrogram(rows)))
    if len(rows) < study.history.population:
        yield note(f"Sampled: the rows are {len(rows):,} of {study.history.population:,} devices.")
    if rows.shape[1] < 3:
        yield note("The tree means nothing until there are three windows to correlate.")


def among_measures(study: Study) -> Iterator[Html]:
    """The correlations of the measures in `NAMES` with each other."""
    yield _matrix(study.correlations())


def with_centralities(study: Study) -> Iterator[Html]:
    """The correlations of those measures with the centralities, and what was sampled."""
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
    # On a phone the line breaks between the two first.
    facts = "p < 0.001," if p < 0.001 else f"p = {p:.3f},", f"n = {n:,}"
    detail = tag("small", tag("i", facts[0]), " ", tag("i", facts[1]))
    if p >= SIGNIFICANT:
        return tag("span", value, detail)
    shade = f"rgba({'214,96,77' if r > 0 else '67,147,195'},{0.65 * abs(r):.2f})"
    return tag("span", tag("b", value), detail, style=f"background:{shade}")
