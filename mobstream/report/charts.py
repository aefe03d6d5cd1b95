"""Charts, each a function from data to inline SVG."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from html import escape
from typing import Concatenate, ParamSpec

import matplotlib
import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, PercentFormatter
from scipy.cluster import hierarchy

from mobstream.report import plots
from mobstream.report.markup import Html, grid, joined, tag
from mobstream.report.markup import figure as captioned

Data = ParamSpec("Data")

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mobstream",
    "text.parse_math": False,  # A device may be called $x^2$.
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#6b7280",
    "axes.formatter.useoffset": False,
    "grid.color": "#e5e7eb",
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# matplotlib's settings are global, and a server may draw from several threads.
_ONE_AT_A_TIME = threading.Lock()

WIDE_IN, HALF_IN = 9.6, 4.7
BLUE, RED, GREY, DARK_GREY = "#2166ac", "#b2182b", "#c3c8d0", "#8a8a8a"
NAMED_ROWS = 60
_Z_LIMIT = 3  # The z-score at which the colours end.
_CDF_STEPS = 400
_NAME_LENGTH = 22
_LEGEND_ROW_IN = 0.2


class Chart(Html):
    """One SVG element."""

    narrow: Html | None = None
    """A wide chart laid out again for a phone, where its text would shrink past reading."""


def fitted(drawn: Chart, *caption: str) -> Html:
    """A figure that has both layouts of a wide chart, of which page.css shows one."""
    if drawn.narrow is None:
        return captioned(drawn, *caption)
    both = tag("div", drawn, class_="wide"), tag("div", drawn.narrow, class_="narrow")
    return captioned(joined(*both), *caption)


def chart(
    description: str,
) -> Callable[[Callable[Concatenate[Figure, Data], None]], Callable[Data, Chart]]:
    """The decorated function is called without its first argument, the figure."""

    def decorate(draw: Callable[Concatenate[Figure, Data], None]) -> Callable[Data, Chart]:
        @wraps(draw)
        def svg(*data: Data.args, **more: Data.kwargs) -> Chart:
            style = matplotlib.style.context(_STYLE, after_reset=True)
            with _ONE_AT_A_TIME, style, warnings.catch_warnings():
                # The browser draws the text, with its own fonts.
                warnings.filterwarnings("ignore", "Glyph .* missing")
                figure = Figure(layout="constrained")
                draw(figure, *data, **more)
                drawn = Chart(_element(figure, description))
                if figure.get_figwidth() > HALF_IN:
                    _make_narrow(figure)
                    # A hidden chart's definitions must not stand in for those of a shown one.
                    matplotlib.rcParams["svg.hashsalt"] = "narrow"
                    drawn.narrow = _element(figure, description)
            return drawn

        return svg

    return decorate


def _element(figure: Figure, description: str) -> Html:
    out = io.StringIO()
    figure.savefig(out, format="svg", dpi=150, metadata=_NO_METADATA)
    _, _, element = out.getvalue().partition("<svg")
    # Every chart numbers its groups from 1, and ids must not repeat in a page.
    element = re.sub(r'<g id="[\w.]+"', "<g", element)
    return Html(f'<svg role="img" aria-label="{escape(description)}"{element}')


def _make_narrow(figure: Figure) -> None:
    """A legend moves from beside the axes to below them, and long labels turn."""
    figure.set_figwidth(HALF_IN)
    for legend in list(figure.legends):
        labels, title = [text.get_text() for text in legend.texts], legend.get_title().get_text()
        legend.remove()
        place = {"loc": "outside lower center", "ncols": 2, "frameon": False, "title": title}
        figure.legend(filter(None, legend.legend_handles), labels, **place)
        figure.set_figheight(figure.get_figheight() + _LEGEND_ROW_IN * (len(labels) + 3) / 2)
    for axes in figure.axes:
        if isinstance(axes.xaxis.get_major_locator(), FixedLocator):
            axes.tick_params("x", labelrotation=90)


def window_labels(starts: pd.Index) -> list[str]:
    """A short label for each window's start, with the time unless the windows are days."""
    daily = (starts.hour == 0).all() and starts.normalize().is_unique
    return list(starts.strftime("%b %d" if daily else "%b %d %H:%M"))


def counts(values: pd.DataFrame) -> Html:
    """A panel of bars for each column. The rows are windows."""
    labels = window_labels(values.index)
    return grid(
        captioned(plots.bars(name, labels, values[name].fillna(0).to_numpy(int)), name)
        for name in values
    )


@chart("Cumulative distributions over the devices")
def cdfs(figure: Figure, curves: Mapping[str, pd.DataFrame]) -> None:
    """A panel for each label, from columns `value` and `share`."""
    figure.set_size_inches(WIDE_IN, 2.9)
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for axes, (label, curve) in zip(panels, curves.items(), strict=True):
        axes.set(xlabel=label, ylabel="Devices at or below", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if curve.empty:
            axes.text(0.5, 0.5, "No device has a value", ha="center", transform=axes.transAxes)
            axes.set_xticks([])
            continue
        # Thinned by share and by value, so that a long tail keeps its shape.
        kept = [
            curve[name].searchsorted(np.linspace(curve[name].min(), curve[name].max(), _CDF_STEPS))
            for name in ("value", "share")
        ]
        steps = curve.iloc[np.unique(kept)]
        x, y = [steps["value"].iloc[0], *steps["value"]], [0, *steps["share"]]
        axes.step(x, y, where="post", color=BLUE, linewidth=1.8)
        axes.grid()


@chart("Heat map of cosine distance between pairs of windows")
def distance_map(figure: Figure, matrix: pd.DataFrame, highest: float) -> None:
    """Windows by windows, coloured from 0 to `highest`."""
    figure.set_size_inches(HALF_IN, 3.8)
    axes = figure.subplots()
    colours = matplotlib.colormaps["RdYlBu_r"].with_extremes(bad=GREY)
    image = axes.imshow(matrix, cmap=colours, vmin=0, vmax=highest or 1, interpolation="none")
    figure.colorbar(image, label="Cosine distance", shrink=0.85)
    _mark_windows(axes.xaxis, matrix.columns, 4)
    _mark_windows(axes.yaxis, matrix.index, 8)


@chart("Heat map of z-scored norms, with a dendrogram of the devices")
def clustered_map(figure: Figure, zscores: pd.DataFrame, linkage: pd.DataFrame) -> None:
    """Devices by windows, in the order of the tree. Up to `NAMED_ROWS` devices are named."""
    named = len(zscores) <= NAMED_ROWS
    figure.set_size_inches(WIDE_IN, 1.6 + (0.14 * len(zscores) if named else 6))
    tree, axes = figure.subplots(1, 2, width_ratios=(1, 5))
    order = _draw_tree(tree, linkage) if len(linkage) else list(range(len(zscores)))
    tree.set(ylim=(len(zscores) - 0.5, -0.5), yticks=[], xlabel="1 − r")
    tree.spines["left"].set_visible(False)
    rows = zscores.iloc[order]
    colours = matplotlib.colormaps["RdBu_r"].with_extremes(bad=DARK_GREY)
    image = axes.imshow(
        rows, cmap=colours, vmin=-_Z_LIMIT, vmax=_Z_LIMIT, aspect="auto", interpolation="none"
    )
    figure.colorbar(
        image, label="Norm, as a z-score", location="top", extend="both", shrink=0.4, pad=0.01
    )
    _mark_windows(axes.xaxis, rows.columns, 7)
    axes.yaxis.tick_right()
    axes.set_yticks(range(len(rows) * named), list(map(_short, rows.index)) * named, fontsize=7.5)


@chart("A device's path among the other devices, by t-SNE")
def path(figure: Figure, points: pd.DataFrame, device: str, colour: str) -> None:
    """From columns `device`, `window`, `x` and `y`. The stops are numbered by window."""
    figure.set_size_inches(HALF_IN, 3.8)
    axes = figure.subplots()
    axes.scatter(points["x"], points["y"], s=9, color=DARK_GREY, alpha=0.5, linewidths=0)
    stops = points.assign(number=points["window"].rank(method="dense").astype(int))
    stops = stops[stops["device"] == device]
    axes.plot(stops["x"], stops["y"], "o-", color=colour, markersize=5, linewidth=1.2)
    # Stops that would hide each other's number share a label.
    reach = 0.06 * max(np.ptp(points["x"]), np.ptp(points["y"]))
    huddles: dict[complex, list[int]] = {}
    for row, here in enumerate(stops["x"] + 1j * stops["y"]):
        place = next((other for other in huddles if abs(other - here) <= reach), here)
        huddles.setdefault(place, []).append(row)
    for huddle in (stops.iloc[rows] for rows in huddles.values()):
        axes.annotate(
            ", ".join(map(str, huddle["number"])),
            (huddle["x"].mean(), huddle["y"].max()),
            xytext=(0, 8),
            textcoords="offset points",
            ha="center",
            color=colour,
            fontweight="bold",
            bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1},
        )
    axes.set(xticks=[], yticks=[])
    axes.margins(0.1)
    axes.spines[:].set(visible=True, color=GREY)


def _draw_tree(axes: Axes, linkage: pd.DataFrame) -> list[int]:
    """Draws the root on the left and leaf k at height k. Returns the rows in that order."""
    tree = hierarchy.dendrogram(linkage.to_numpy(), no_plot=True)
    # SciPy puts leaf k at 10k + 5.
    heights = (np.transpose(tree["icoord"]) - 5) / 10
    axes.plot(np.transpose(tree["dcoord"]), heights, color="#374151", linewidth=0.6)
    axes.set_xlim(max(linkage["distance"].max(), 0.1) * 1.03, 0)
    return list(tree["leaves"] or ())


def _mark_windows(axis: Axis, starts: pd.Index, most: int) -> None:
    step = -(-len(starts) // most)
    axis.set_ticks(range(0, len(starts), step), window_labels(starts)[::step])


def _short(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"
