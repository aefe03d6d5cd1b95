"""The section that says what the page covers, and what it leaves out."""

from collections.abc import Iterator
from datetime import datetime

from mobstream.report import charts, plots
from mobstream.report.markup import Html, figure, note, table
from mobstream.study import Study

_MOST_BARS = 366


def overview(study: Study) -> Iterator[Html]:
    windows = study.table("windows").set_index("window")
    if windows.empty:
        yield note(
            "No window has closed yet. Replay some events with “mobstream replay”, or let"
            " “mobstream run” pass the end of a window, and make the report again."
        )
        return
    history = study.history
    first, last = (f"{start:%Y-%m-%d}" for start in windows.index[[0, -1]])
    facts = {
        "Site": study.settings.site,
        "From": first,
        "To": last,
        "Time zone": study.calendar.zone,
        "Windows": f"{len(windows):,}",
        "Devices with scores": f"{history.population:,}",
        "Method": ", ".join(windows["method"].dropna().unique()),
    }
    yield table(list(facts), [list(facts.values())])
    shown = windows[["nodes", "edges"]].set_axis(["Devices present", "Pairs in contact"], axis=1)
    yield charts.counts(shown.tail(_MOST_BARS))
    if len(shown) > _MOST_BARS:
        yield note(f"The bars are those of the latest {_MOST_BARS} windows.")
    yield from _latest_scores(study, windows.index[-1])
    yield from map(note, _limits(study))
    for start, text in windows["note"].dropna().tail(1).items():
        yield note(f"The service's latest note, for {start:%Y-%m-%d}: {text}")


def _latest_scores(study: Study, start: datetime) -> Iterator[Html]:
    nodes = study.table("nodes", start)
    mobility, importance = (nodes[name].to_numpy(float) for name in ("mobility", "importance"))
    if len(drawn := plots.worth_drawing(mobility, importance)):
        caption = f"The latest window: {len(drawn):,} of its {len(nodes):,} devices"
        yield figure(plots.scores(mobility[drawn], importance[drawn]), caption)


def _limits(study: Study) -> Iterator[str]:
    history, counts = study.history, study.window_counts
    if counts["expired"]:
        yield f"Windows past retention, of which only these counts remain: {counts['expired']:,}."
    if counts["studied"] < counts["closed"] - counts["expired"]:
        yield f"The analyses cover the latest {counts['studied']:,} windows."
    if unscored := counts["studied"] - len(history.windows):
        yield (
            f"Windows left out because no device has scores in them: {unscored:,}. A device needs a"
            " contact to have scores, and dynamic-node2vec gives none where embedding.lambda is too"
            " large for the graph."
        )
    if history.sampled:
        yield (
            f"Sampled: the analyses cover {len(history.devices):,} of the {history.population:,}"
            " devices, drawn at random, first from those active in at least two windows."
        )
