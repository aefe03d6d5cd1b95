"""The sections on the vectors' norms."""

from collections.abc import Iterator

from mobstream.report import charts
from mobstream.report.markup import Html, figure, note
from mobstream.report.measures import distribution
from mobstream.study import Study

_MOST_ROWS = 200


def spread(study: Study) -> Iterator[Html]:
    yield from distribution(study, "norm_mean", "norm_cv")


def by_window(study: Study) -> Iterator[Html]:
    rows = study.norm_zscores()
    if len(rows) > _MOST_ROWS:
        rows = rows.sample(_MOST_ROWS, random_state=study.seed).sort_index()
    yield figure(charts.clustered_map(rows, study.dendrogram(rows)))
    if len(rows) < study.history.population:
        yield note(f"Sampled: the rows are {len(rows):,} of {study.history.population:,} devices.")
    if rows.shape[1] < 3:
        yield note("The tree means nothing until there are three windows to correlate.")
