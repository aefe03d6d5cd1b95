"""The sections on cosine distance."""

from collections.abc import Iterator

import pandas as pd

from mobstream.report import charts
from mobstream.report.markup import Html, figure, grid, note, tag
from mobstream.report.measures import distribution
from mobstream.study import Study
from mobstream.study.distances import MIN_SHARED
from mobstream.study.paths import LEAST, MOST

TOO_FEW = note(f"This needs two windows that have at least {MIN_SHARED} active devices in common.")
_MOST_DRAWN = 150
_EXTREMES = {
    ("distance_mean", "highest"): "Most mobile, mean distance {:.2f}",
    ("distance_mean", "lowest"): "Least mobile, mean distance {:.2f}",
    ("distance_cv", "highest"): "Most sporadic change, CV {:.0f}%",
    ("distance_cv", "lowest"): "Most even change, CV {:.0f}%",
}


def spread(study: Study) -> Iterator[Html]:
    if study.extremes().empty:
        yield TOO_FEW
        return
    yield from distribution(study, "distance_mean", "distance_cv")


def all_pairs(study: Study) -> Iterator[Html]:
    if study.extremes().empty:
        yield TOO_FEW
        return
    matrix = study.distances()
    yield grid([figure(charts.distance_map(matrix, matrix.max(axis=None)))])


def extremes(study: Study) -> Iterator[Html]:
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
