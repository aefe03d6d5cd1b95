"""The plain plots that the report and the dashboard share, as SVG that plots.css styles.

They take milliseconds, where a matplotlib figure takes a tenth of a second. Positions are
percentages, so a plot fills any width and its text keeps its size.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mobstream.model.calendar import Calendar
from mobstream.model.events import MINUTE_MS, Array
from mobstream.report.markup import Html, tag

MOST_POINTS = 1500  # In a scatter plot. Set by hand, to keep the page small.
LIMIT_IN_VIEW = 3
"""A limit is worth drawing if it is at most so many times the highest value. Set by hand."""
_NAME_PX, _LANE_PX = 22, 22
_STEPS_MIN = (1, 5, 15, 30, 60, 180, 360, 720, 1440)
_MOST_TIME_TICKS = 6
_LEAST_RANGE = 0.1  # Of an axis of numbers that need not be whole.


class Axis(NamedTuple):
    """The range of an axis, and its ticks as values with labels."""

    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()
    title: str = ""

    def share(self, value: float) -> float:
        """How far along the axis a value lies, in percent."""
        return 100 * (value - self.low) / (self.high - self.low or 1)


class Tip(NamedTuple):
    """What a mark says when it is pointed at, and where it leads."""

    text: str
    href: str | None = None


class Marks(NamedTuple):
    """A moment to point out across a plot, and a limit to draw along it."""

    x: float | None = None
    y: float | None = None


class Stretch(NamedTuple):
    """A bar in a lane. Colours run from 1 to 8, and 0 is grey."""

    start: float
    end: float
    colour: int
    tip: Tip


NO_MARKS = Marks()


def numbers(values: Array, title: str = "", *, whole: bool = False) -> Axis:
    """From 0 to a round number.

    >>> [label for _, label in numbers(np.array([30, 2700])).ticks]
    ['0', '1k', '2k', '3k']
    """
    most = float(np.nanmax(values, initial=1 if whole else _LEAST_RANGE))
    power = 10.0 ** math.floor(math.log10(max(most / 4, whole)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= most)
    ticks = [step * number for number in range(math.ceil(most / step - 1e-9) + 1)]
    size, unit = (1e6, "M") if most >= 2e6 else (1e3, "k") if most >= 2e3 else (1, "")
    labels = [f"{tick / size:g}{unit}" if tick else "0" for tick in ticks]
    return Axis(0, ticks[-1], list(zip(ticks, labels, strict=True)), title)


def times(start: int, end: int, calendar: Calendar) -> Axis:
    """Ticks at round times of the local clock."""
    minutes = (end - start) / MINUTE_MS
    step = next((s for s in _STEPS_MIN if minutes / s <= _MOST_TIME_TICKS), _STEPS_MIN[-1])
    beat_ms, ticks = min(step, 15) * MINUTE_MS, []
    for ts in range(-(-start // beat_ms) * beat_ms, end + 1, beat_ms):
        local = calendar.local(ts)
        if not (minute := local.hour * 60 + local.minute) % step:
            ticks.append((ts, f"{local:%H:%M}" if minute else f"{local:%a} {local.day}"))
    return Axis(start, end, ticks[:: -(-len(ticks) // _MOST_TIME_TICKS) or 1])


def lines(
    description: str,
    x: Axis,
    y: Axis,
    at: Array,
    curves: dict[str, Array],
    tips: Sequence[Tip],
    marks: Marks = NO_MARKS,
) -> Html:
    """`curves` by their classes in plots.css; `area` is filled. NaN leaves a gap."""
    across, paths = [x.share(value) for value in at.tolist()], []
    for style, values in curves.items():
        known = np.flatnonzero(~np.isnan(values))
        runs = [run for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(run)]
        drawn = [
            " ".join(f"{across[n]:.2f},{100 - y.share(values[n]):.2f}" for n in r) for r in runs
        ]
        if style == "area":
            closed = (
                f"M{across[run[0]]:.2f},100 {points} V100Z"
                for run, points in zip(runs, drawn, strict=True)
            )
            paths.append(tag("path", d="".join(closed), class_="fill"))
        paths.append(tag("path", d="".join(f"M{p}h0.01" for p in drawn), class_=f"line {style}"))
    stretched = tag("svg", *paths, viewBox="0 0 100 100", preserveAspectRatio="none")
    edges = np.clip([0, *np.convolve(across or [0], [0.5, 0.5])[1:-1], 100], 0, 100)
    return _plot(description, x, y, stretched, *_marks(x, y, marks), *_columns(edges, tips))


def bars(
    description: str,
    names: Sequence[str],
    values: Array,
    tips: Sequence[Tip] = (),
    limit: float | None = None,
) -> Html:
    """A bar for each name, of which a few are written. The limit is drawn if it is in view."""
    x = Axis(-0.5, len(names) - 0.5, list(enumerate(names))[:: -(-len(names) // 4) or 1])
    near = [limit] if limit and limit <= LIMIT_IN_VIEW * values.max(initial=0) else []
    y = numbers(np.append(values, near), whole=values.dtype.kind == "i")
    width = 100 / max(len(names), 1)
    marks = [
        tag(
            "rect",
            x=f"{(number + 0.12) * width:.2f}%",
            y=f"{100 - y.share(value):.2f}%",
            width=f"{0.76 * width:.2f}%",
            height=f"{y.share(value):.2f}%",
            class_="bar c1",
        )
        for number, value in enumerate(values.tolist())
        if value > 0
    ]
    marks += _marks(x, y, Marks(y=limit))
    return _plot(description, x, y, *marks, *_columns(np.arange(len(names) + 1) * width, tips))


def scatter(
    description: str,
    axes: tuple[Axis, Axis],
    points: Array,
    tips: Sequence[Tip] = (),
    colours: Sequence[int] = (),
) -> Html:
    """A row of x and y for each point. Colours run from 1 to 8, and 0 is grey."""
    (x, y), marks = axes, []
    for number, (across, up) in enumerate(points.tolist()):
        marks.append(
            marked(
                "circle",
                tips[number] if tips else None,
                cx=f"{x.share(across):.1f}%",
                cy=f"{100 - y.share(up):.1f}%",
                r="2.5" if len(points) > 300 else "4.5",
                class_=f"dot c{colours[number] if colours else 1}",
            )
        )
    return _plot(description, x, y, *marks, style="tall" if x.ticks else "bare")


def lanes(description: str, x: Axis, named: dict[str, list[Stretch]], moment: float) -> Html:
    """Bars along one axis, in a lane under each name. A name may be empty."""
    marks, top = [], 0
    for name, stretches in named.items():
        if name:
            marks.append(tag("text", name, y=str((top := top + _NAME_PX) - 5)))
        band = {"y": str(top), "height": str(_LANE_PX)}
        marks.append(tag("rect", width="100%", class_="ground", **band))
        for start, end, colour, tip in stretches:
            left, right = np.clip([x.share(start), x.share(end)], 0, 100)
            size = {"x": f"{left:.2f}%", "width": f"{max(right - left, 0.2):.2f}%"}
            marks.append(marked("rect", tip, class_=f"bar c{colour}", **size, **band))
        top += _LANE_PX
    marks += _marks(x, Axis(0, 1), Marks(x=moment))
    return _plot(description, x, Axis(0, 1), *marks, style="lanes", height=str(top))


def scores(mobility: Array, importance: Array, tips: Sequence[Tip] = ()) -> Html:
    """A scatter plot of devices, with mobility across and importance up."""
    axes = numbers(mobility, "Mobility"), numbers(importance, "Importance")
    points = np.column_stack([mobility, importance])
    return scatter("Each device's mobility against its importance", axes, points, tips)


def worth_drawing(mobility: Array, importance: Array) -> Array:
    """Up to `MOST_POINTS` of the rows that have both scores: the extremes, and an even sample."""
    rows = np.flatnonzero(~np.isnan(mobility + importance))
    if len(rows) <= MOST_POINTS:
        return rows
    extremes = [rows[score[rows].argsort()[-10:]] for score in (mobility, importance)]
    even = rows[np.linspace(0, len(rows) - 1, MOST_POINTS - 20).astype(int)]
    return np.unique(np.concatenate([even, *extremes]))


def marked(shape: str, tip: Tip | None, **attributes: str) -> Html:
    """Marks are left out of the tab order, since the tables beside a plot have their links."""
    mark = tag(shape, *([tag("title", tip.text)] if tip else []), **attributes)
    return tag("a", mark, href=tip.href, tabindex="-1") if tip and tip.href else mark


def legend(*entries: tuple[str, str]) -> Html:
    """Each is a class of plots.css, and what it stands for."""
    keys = (tag("li", tag("i", class_=style), text) for style, text in entries)
    return tag("ul", *keys, class_="legend")


def _marks(x: Axis, y: Axis, marks: Marks) -> Iterator[Html]:
    if marks.x is not None and x.low <= marks.x <= x.high:
        across = f"{x.share(marks.x):.2f}%"
        yield tag("line", x1=across, x2=across, y2="100%", class_="moment")
    if marks.y and marks.y <= y.high:
        level = f"{100 - y.share(marks.y):.2f}%"
        yield tag("line", x2="100%", y1=level, y2=level, class_="limit")


def _columns(edges: Array, tips: Sequence[Tip]) -> Iterator[Html]:
    for tip, left, right in zip(tips, edges, edges[1:], strict=False):
        size = {"x": f"{left:.2f}%", "width": f"{right - left:.2f}%", "height": "100%"}
        yield marked("rect", tip, class_="column", **size)


def _plot(description: str, x: Axis, y: Axis, *marks: Html, style: str = "", **size: str) -> Html:
    frame = []
    for value, label in y.ticks:
        level = f"{100 - y.share(value):.2f}%"
        frame.append(tag("line", x2="100%", y1=level, y2=level, class_="rule"))
        frame.append(tag("text", label, x="-7", y=level, dy="4", text_anchor="end"))
    for value, label in x.ticks:
        across = f"{x.share(value):.2f}%"
        frame.append(tag("text", label, x=across, y="100%", dy="18", text_anchor="middle"))
    if x.title:
        frame.append(tag("text", f"{x.title} →", x="100%", y="100%", dy="36", text_anchor="end"))
    if y.title:
        frame.append(tag("text", f"↑ {y.title}", x="-30", y="-12"))
    drawing = tag("svg", *frame, *marks, role="img", aria_label=description, **size)
    return tag("div", drawing, class_=f"plot {style}")
