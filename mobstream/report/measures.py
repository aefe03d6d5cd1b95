"""How the four measures are named, and how the spread of any of them is shown."""

from collections.abc import Iterator

from mobstream.report import charts
from mobstream.report.markup import Html, figure, table
from mobstream.study import Study

NAMES = {
    "distance_mean": "Mean cosine distance",
    "distance_cv": "CV of distance (%)",
    "norm_mean": "Mean norm",
    "norm_cv": "CV of norm (%)",
}


def distribution(study: Study, *measures: str) -> Iterator[Html]:
    yield figure(charts.cdfs({NAMES[measure]: study.cdf(measure) for measure in measures}))
    rows = []
    for row in study.summary().loc[list(measures)].itertuples():
        digits = 0 if row.Index.endswith("_cv") else 2
        cells = [f"{v:.{digits}f}" if row.devices else "–" for v in (row.p10, row.median, row.p90)]
        rows.append([NAMES[row.Index], *cells, f"{row.devices:,}"])
    yield table(["Measure", "10th percentile", "Median", "90th percentile", "Devices"], rows)
