"""The section on signal clusters."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mobstream.report.charts import BLUE, DARK_GREY, HALF_IN, RED, WIDE_IN
from mobstream.report.drawing import chart
from mobstream.report.markup import Html, figure, grid, note, tag
from mobstream.signals import LEAST_SOURCES, frequency_span
from mobstream.signals.choice import STABLE_SHARE
from mobstream.study import Study
from mobstream.study.signals import SignalClusters, signal_clusters

_MOST_FINDINGS = 30
_MOST_POINTS = 600
_LEAST_RANGE_DB = 10


def content(study: Study) -> Iterator[Html]:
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
    yield figure(_centroids(fleet), "Centroids")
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
