"""The sections on behavioural groups, DTN routing and signal clusters."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from mobstream.errors import UserError
from mobstream.groups.sizes import PowerLaw, power_law
from mobstream.model.events import DAY_MS, Array
from mobstream.report.charts import BLUE, DARK_GREY, HALF_IN, RED, WIDE_IN, chart, fitted
from mobstream.report.markup import Html, figure, grid, note, table, tag
from mobstream.signals.clustering import STABLE_SHARE
from mobstream.signals.departures import LEAST_SOURCES
from mobstream.signals.diagnosis import frequency_span
from mobstream.study import Study
from mobstream.study.routing import OURS, PROPHET, shown
from mobstream.study.signals import SignalClusters, signal_clusters

# The limits here were chosen by hand, to keep the page short and quick to make.
_MOST_GROUPS = 20
_MOST_PLACES = 5
_LARGEST = 10

_MESSAGES = 1000  # Sent in the comparison of routing policies.
_SLACKS = (0.97, 0.9, 0.8, 0.7, 0.55, 0.4)
_DAYS, _LEAST_DAYS = 14, 3  # Replayed for it.
_MOST_EVENTS, _MOST_EDGES = 2_000_000, 200_000  # In those days together.
_MOST_RELAYS = 10
_GREY = "#6b7280"
_MARKS = {
    "p": BLUE,
    "h": BLUE,
    "s": "#111827",
    "^": "#d97706",
    "v": "#059669",
    "D": _GREY,
    "P": _GREY,
    "X": _GREY,
    "*": _GREY,
}

_MOST_FINDINGS = 30
_MOST_POINTS = 600  # Of a centroid's curve.
_LEAST_RANGE_DB = 10  # Of its axis, so that noise does not look like a fault.


def groups_section(study: Study) -> Iterator[Html]:
    """The behavioural groups, as of the latest window."""
    starts = study.table("windows")["window"]
    rows = study.table("group_places", starts.max()) if len(starts) else pd.DataFrame()
    if rows.empty:
        yield note(
            "The latest window has no groups. They take two devices that divide their time alike"
            " among access points or GPS cells, and “groups” among the analyses."
        )
        return
    sizes = rows.groupby("group")["devices"].first().sort_values(ascending=False, kind="stable")
    present = study.table("groups", starts.max())["group"]
    facts = {
        "Window": f"{starts.max():%Y-%m-%d %H:%M}",
        "Groups": f"{len(sizes):,}",
        "Devices in groups": f"{sizes.sum():,}",
        f"Of those, in the largest {_LARGEST}": f"{sizes.head(_LARGEST).sum() / sizes.sum():.0%}",
        "Present and in no group": f"{present.isna().sum():,}",
    }
    yield table(list(facts), [list(facts.values())])
    law = power_law(sizes.to_numpy())
    yield fitted(_sizes(sizes.to_numpy(), law))
    yield note(_fit(law))
    yield table(
        ["Group", "Devices", "Places, by weight"],
        (
            [str(group), f"{size:,}", _places(rows[rows["group"] == group])]
            for group, size in sizes.head(_MOST_GROUPS).items()
        ),
        words=[2],
    )
    if len(sizes) > _MOST_GROUPS:
        yield note(f"These are the largest {_MOST_GROUPS}. The table group_places has them all.")


def _places(rows: pd.DataFrame) -> str:
    main = rows.nsmallest(_MOST_PLACES, "rank")
    return ", ".join(f"{row.place} {row.weight:.0%}" for row in main.itertuples())


def _fit(law: PowerLaw | None) -> str:
    if law is None:
        return "The groups are too few, or too even in size, to fit a power law."
    # Kolmogorov's 5% limit, which is lenient to a law that was fitted to the same groups.
    verdict = ", so these sizes do not follow one" if law.gap > 1.36 / law.groups**0.5 else ""
    return (
        f"The line is a power law with exponent {law.exponent:.2f}, fitted to the {law.groups:,}"
        f" groups of {law.least:,} or more devices."
        f" It is off by up to {law.gap:.0%} of them{verdict}."
    )


@chart("The number of groups of each size or more, on logarithmic axes")
def _sizes(canvas: Figure, sizes: Array, law: PowerLaw | None) -> None:
    canvas.set_size_inches(WIDE_IN, 3.0)
    axes, steps = canvas.subplots(), np.unique(sizes)
    axes.loglog(steps, len(sizes) - np.sort(sizes).searchsorted(steps), "o", color=BLUE, ms=4)
    if law:
        tail = steps[steps >= law.least]
        axes.plot(tail, law.at_least(tail), color=RED)
    axes.set(xlabel="Devices", ylabel="Groups of that size or more")
    axes.set(xlim=(0.8, steps[-1] * 1.5), ylim=(0.8, len(sizes) * 1.5))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:,.0f}")
        axis.set_minor_formatter(NullFormatter())


def routing_section(study: Study) -> Iterator[Html]:
    """DTN routing: the site's own contacts replayed under each policy."""
    windows = study.table("windows")
    routed = windows.dropna(subset="forward_slack")
    if routed.empty:
        yield note("No window has routes. They take “routing” among the analyses.")
        return
    yield from _comparison(study, windows)
    latest = routed.iloc[-1]
    relays = study.table("relays", latest["window"]).query("utility > 0").head(_MOST_RELAYS)
    if len(relays):
        yield note(
            f"After the window of {latest['window']:%Y-%m-%d %H:%M}, forward_slack is"
            f" {latest['forward_slack']:g}, and the best relays are {', '.join(relays['device'])}."
        )


def _comparison(study: Study, windows: pd.DataFrame) -> Iterator[Html]:
    days = _affordable_days(windows)
    try:
        if days < _LEAST_DAYS:
            raise UserError("this site is too large for it here; run `mobstream routes evaluate`")
        trial = study.routing(days=days, messages=_MESSAGES)
    except UserError as reason:
        yield note(f"The policies are not compared: {reason}.")
        return
    scores = trial.compare()
    yield fitted(_trade(scores, pd.DataFrame([trial.ours(slack) for slack in _SLACKS])))
    header, *rows = shown(scores)
    yield table(header, rows)
    yield note(f"{trial.description()}.")


def _affordable_days(windows: pd.DataFrame) -> int:
    """How many of the latest days can be replayed in a few seconds."""
    age_ms = (windows["end"].max() - windows["window"]) / pd.Timedelta(milliseconds=1)
    totals = windows[["events", "edges"]][::-1].cumsum()
    dear = (totals["events"] > _MOST_EVENTS) | (totals["edges"] > _MOST_EDGES)
    return int(min([_DAYS, *((age_ms[dear[::-1]] - 1) // DAY_MS)]))


@chart("The share of messages delivered against the copies made, for each routing policy")
def _trade(canvas: Figure, scores: pd.DataFrame, curve: pd.DataFrame) -> None:
    canvas.set_size_inches(WIDE_IN, 3.4)
    axes, point = canvas.subplots(), ["transmissions", "delivery"]
    axes.plot(*scores.loc[OURS, point], "o", color=BLUE, ms=9, label=OURS, zorder=3)
    span = f"table alone, slack {_SLACKS[0]:g} to {_SLACKS[-1]:g}"
    axes.plot(*curve[point].T.to_numpy(), ".-", color=BLUE, alpha=0.5, label=span)
    axes.plot(*scores.loc[PROPHET, point], "o", color=RED, ms=8, label=PROPHET)
    others = scores.drop([OURS, PROPHET])
    for (policy, row), (mark, colour) in zip(others.iterrows(), _MARKS.items(), strict=True):
        axes.plot(*row[point], mark, color=colour, ms=6, label=policy)
    axes.set(xlabel="Copies a message", ylabel="Delivered")
    axes.set(xlim=(0, None), ylim=(0, None))
    for line in axes.lines:
        line.set_clip_on(False)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid()
    canvas.legend(loc="outside right center", frameon=False)


def signals_section(study: Study) -> Iterator[Html]:
    """The signal clusters of the windows whose events are still kept."""
    if not (fleets := signal_clusters(study)):
        yield note(
            "No window whose events are still kept has signal clusters. They need “signals” in"
            " the analyses setting, and spectrum events or associations with an RSSI."
        )
    for fleet in fleets:
        yield from _fleet(fleet)


def _fleet(fleet: SignalClusters) -> Iterator[Html]:
    axis, aps = fleet.centroids.columns.to_numpy(), fleet.clusters["aps"].sum()
    what = "Client RSSI"
    if fleet.profile == "spectrum":
        what = f"Spectra at {frequency_span(axis, 0, len(axis))}"
    yield tag("h3", f"{what}: {_aps(aps)}, window of {fleet.window:%Y-%m-%d %H:%M}")
    if aps < LEAST_SOURCES:
        yield note(f"A finding needs {LEAST_SOURCES} APs to compare.")
        return
    listed = [
        tag("li", tag("b", f"Cluster {label}: "), finding or f"{_aps(size)} with no finding")
        for label, size, finding in fleet.clusters.head(_MOST_FINDINGS).itertuples()
    ]
    yield tag("ul", *listed)
    yield fitted(_centroids(fleet), "Centroids")
    if len(fleet.centroids) < len(fleet.clusters):
        yield note(
            f"Of {len(fleet.clusters):,} clusters, {len(listed)} are listed and"
            f" {len(fleet.centroids)} drawn. The signals table has them all."
        )
    ks = ", ".join(f"{rule} {k}" for rule, k in fleet.k.items())
    crossed = f"Two random starts, % of APs; bold cells are stable (≥ {STABLE_SHARE:.0%})"
    yield grid([figure(_curve(fleet), f"K: {ks}"), figure(_cross_table(fleet), crossed)])


def _aps(count: int) -> str:
    return f"{count:,} AP{'' if count == 1 else 's'}"


@chart("Each cluster's centroid, standardised and in dB from the usual shape")
def _centroids(figure: Figure, fleet: SignalClusters) -> None:
    figure.set_size_inches(WIDE_IN, 4.4)
    upper, lower = figure.subplots(2, sharex=True)
    hourly = fleet.profile == "rssi"
    axis = fleet.centroids.columns.to_numpy() + (0.5 if hourly else 0)
    for axes, centroids in ((upper, fleet.centroids), (lower, fleet.centroids_db)):
        for number, (label, row) in enumerate(centroids.iterrows()):
            size, finding = fleet.clusters.loc[label]
            # Each stretch's extremes, so that thinning loses no narrow notch.
            stretches = np.array_split(np.arange(len(axis)), min(len(axis), _MOST_POINTS // 2))
            values = row.fillna(0).to_numpy()
            drawn = np.unique([s[[values[s].argmin(), values[s].argmax()]] for s in stretches])
            axes.plot(
                axis[drawn],
                row.to_numpy()[drawn],
                ".-" if hourly else "-",
                color=f"C{(number - 1) % 10}" if finding else "black",
                linewidth=1,
                zorder=2 if finding else 3,
                label=f"{label} ({_aps(size)})" if axes is upper else None,
            )
        axes.grid()
    low, high = lower.get_ylim()
    upper.set(ylabel="Standardised level")
    lower.set(
        ylabel="dB from the usual shape",
        xlabel="Hours from the window's start" if hourly else "MHz",
        ylim=(min(low, -_LEAST_RANGE_DB / 2), max(high, _LEAST_RANGE_DB / 2)),
    )
    figure.legend(loc="outside right upper", title="Cluster", frameon=False)


@chart("The within-cluster sum of squares against K")
def _curve(figure: Figure, fleet: SignalClusters) -> None:
    figure.set_size_inches(HALF_IN, 3.4)
    axes = figure.subplots()
    wcss = fleet.curve["wcss"]
    axes.plot(wcss.index, wcss, ".-", color=BLUE)
    marks = (("o", RED, 9), ("s", DARK_GREY, 13), ("D", "black", 15))
    for (rule, k), (marker, colour, size) in zip(fleet.k.items(), marks, strict=True):
        at = wcss.get(k, wcss.iloc[-1])
        axes.plot(k, at, marker, color=colour, markersize=size, fillstyle="none", label=rule)
    axes.set(xlabel="K", ylabel="WCSS", ylim=(0, wcss.max() * 1.1 or 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False, labelspacing=1.2)
    axes.grid()


@chart("Cross-table of the clusters from two random starts")
def _cross_table(figure: Figure, fleet: SignalClusters) -> None:
    figure.set_size_inches(HALF_IN, 3.4)
    axes = figure.subplots()
    counts = fleet.cross_table.to_numpy()
    shares = counts / counts.sum()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=2 * shares.max(), aspect="auto")
    for row, column in zip(*counts.nonzero(), strict=True):
        stable = counts[row, column] >= STABLE_SHARE * counts.sum()
        share, weight = f"{100 * shares[row, column]:.1f}", "bold" if stable else "normal"
        axes.text(column, row, share, ha="center", va="center", fontsize=7.5, fontweight=weight)
    ticks = range(len(counts))
    axes.set(xlabel="Second start", ylabel="First start", xticks=ticks, yticks=ticks)
