"""What the page holds. To add a section, add it to `SECTIONS`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from mobstream.report import analyses, charts, embedding, plots
from mobstream.report.markup import Html, figure, note, table
from mobstream.study import Study

_MOST_BARS = 366  # A year of daily windows.


def overview(study: Study) -> Iterator[Html]:
    """The section that says what the page covers, and what it leaves out."""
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


@dataclass(frozen=True)
class Section:
    """A heading of the page, the paragraph under it, and the function that gives the rest."""

    title: str
    how_to_read: str
    content: Callable[[Study], Iterable[Html]]
    needs_scores: bool = True
    """Left out when no device has scores in any window."""


SECTIONS = [
    Section(
        "Overview",
        "Each window's contact graph gives every device a vector. How far the vector turns"
        " (cosine distance) is mobility: a change of company, not metres. Its length (norm) is"
        " importance. A device is active in a window if it has a contact and scores there.",
        overview,
        needs_scores=False,
    ),
    Section(
        "Mobility",
        "A device's distances are taken over all pairs of windows in which it is active: 0 is the"
        " same company, 1 unrelated company, 2 the most possible. The curves give the share of"
        " devices at or below each value. A coefficient of variation (CV) over 30% means that"
        " change comes in bursts.",
        embedding.distance_spread,
    ),
    Section(
        "All pairs of windows",
        "Each cell is the devices' mean distance between two windows, aligned directly to each"
        " other. Blue blocks are settled periods, a red cross is a window unlike the rest, and"
        " stripes beside the diagonal are a routine. Grey pairs share too few devices.",
        embedding.all_pairs,
    ),
    Section(
        "Most and least mobile",
        "The same map for single devices, on one colour scale: red where the device kept different"
        " company in the two windows, blue where it kept the same, grey where it was not active."
        " Devices that are seldom active are not considered.",
        embedding.extremes,
    ),
    Section(
        "Paths",
        "t-SNE flattens the vectors of the latest windows into one map, a grey dot for each device"
        " and window. The numbered path follows the device that moved most, or least, from one"
        " window to the next. Near dots keep like company; the length of a long jump means little.",
        embedding.paths,
    ),
    Section(
        "Importance",
        "The curves give the share of devices at or below each mean norm and each CV. A steep"
        " curve on the left means that devices matter about equally; a CV over 30% means that a"
        " device matters only at times.",
        embedding.norm_spread,
    ),
    Section(
        "Importance by window",
        "A row is a device and a column a window: red is more important than that window's"
        " average, blue less, and grey not active. The tree joins devices whose importance rises"
        " and falls together; the nearer the map two branches meet, the more alike they are.",
        embedding.by_window,
    ),
    Section(
        "Correlations",
        "Pearson's r over the devices runs from −1 (one measure falls as the other rises) to +1."
        f" Bold, shaded cells have p < {embedding.SIGNIFICANT}. With thousands of devices even a"
        " slight correlation does, so judge by the size of r.",
        embedding.among_measures,
    ),
    Section(
        "Against centrality",
        "The same test against each device's mean centralities and clustering coefficient in the"
        " unweighted graphs. An r near ±1 means that the measure says little that the classic one"
        " does not. Devices in one graph are not independent, so p is optimistic.",
        embedding.with_centralities,
    ),
    Section(
        "Behavioural groups",
        "Devices in one group divide their days among the same places in the same way, over the"
        " last 60 days. Each group is described by its places in order of weight. On the"
        " logarithmic axes, sizes that follow a power law lie along the line.",
        analyses.groups_section,
        needs_scores=False,
    ),
    Section(
        "Signal clusters",
        "APs are clustered by the shape of their spectrum, or of their clients' RSSI through the"
        " day, whatever its level. A coloured centroid that leaves the black one shows the band or"
        " hours at fault. K comes from the elbow of the WCSS curve, the stable cells of the"
        " cross-table and the F rule; clusters with the same fault are then joined.",
        analyses.signals_section,
        needs_scores=False,
    ),
    Section(
        "DTN routing",
        "Random messages are carried from device to device over the site's own contacts, by each"
        " policy in turn and with no knowledge of the future. Higher and further left is better:"
        " more delivered, from fewer copies. Epidemic is the most that can arrive. The last column"
        " is the copies of each message that the busiest tenth of the devices take in.",
        analyses.routing_section,
        needs_scores=False,
    ),
]
"""In the order in which they appear."""
