"""Drawing places and positions to scale. A spot is a complex number: metres east and north."""

import math
import re
import textwrap
from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple, TypeAlias

import numpy as np

from mobstream.model.events import DEGREE_M
from mobstream.report.markup import Html, tag
from mobstream.report.plots import MOST_POINTS, Tip, marked
from mobstream.web.pages.context import Row

# In the units of the picture, which are about pixels. All are set by hand.
_NARROW, _WIDE, _MARGIN = 380, 640, 30
_FEW_BUBBLES = 9  # They fit a narrow picture, which a phone shows whole.
_TALLEST = 0.8  # Times the width.
_LEAST_RADIUS, _MOST_RADIUS = 11, 34
_LETTER, _LINE = 6.8, 13  # The room that a label takes.
_LETTERS_A_LINE, _MOST_LINES = 16, 3
_MAX_PAD_M, _A_FULL_BUBBLE, _FEW_DOTS = 45, 20, 200
_LEAST_EXTENT_M = 10
_MOST_NAMED = 200

_Box: TypeAlias = tuple[complex, complex]
"""Its top left and its bottom right."""


class Bubble(NamedTuple):
    """A place, drawn as a circle that grows with `devices` and has the text `figure` in it."""

    spot: complex
    name: str
    devices: int
    figure: str
    colour: str
    tip: Tip


class Dot(NamedTuple):
    """One device's position."""

    spot: complex
    tip: Tip


class Backdrop(NamedTuple):
    """A floor plan's image, and the spots of its corners."""

    href: str
    top_left: complex
    bottom_right: complex


def on_the_plan(rows: Sequence[Row]) -> list[complex | None]:
    """By `x` and `y`. A row that lacks those has no spot."""
    return [None if row["x"] is None else complex(row["x"], row["y"]) for row in rows]


def on_the_globe(rows: Sequence[Row]) -> list[complex | None]:
    """By `lat` and `lon`, in the same way."""
    latitudes = [row["lat"] for row in rows if row["lat"] is not None]
    squeeze = math.cos(math.radians(np.median(latitudes or [0])))
    return [
        None if row["lat"] is None else complex(row["lon"] * squeeze, row["lat"]) * DEGREE_M
        for row in rows
    ]


class _Frame:
    """Fits the spots into the picture, at one scale for both directions."""

    def __init__(self, spots: Sequence[complex], width: int, *, y_down: bool) -> None:
        x, y = np.real(spots), np.imag(spots)
        wide_m, tall_m = (max(float(np.ptp(each)), _LEAST_EXTENT_M) for each in (x, y))
        self.scale = min((width - 2 * _MARGIN) / wide_m, (_TALLEST * width - 2 * _MARGIN) / tall_m)
        self.width, self.height = width, tall_m * self.scale + 2 * _MARGIN
        self._middle = complex(x.min() + x.max(), y.min() + y.max()) / 2
        self._y_down = y_down

    def place(self, spot: complex) -> complex:
        offset = (spot - self._middle) * self.scale
        return complex(self.width, self.height) / 2 + (
            offset if self._y_down else offset.conjugate()
        )


def drawn(
    description: str, bubbles: list[Bubble], dots: list[Dot], backdrop: Backdrop | None = None
) -> Html:
    """The map as SVG, with a scale bar. `description` is for screen readers."""
    dots = _near(dots, bubbles)[:: -(-len(dots) // MOST_POINTS) or 1]
    marks, spacing_m = [], _spacing(bubbles)
    width = _NARROW if len(bubbles) <= _FEW_BUBBLES else _WIDE
    if backdrop:
        y_down = backdrop.top_left.imag < backdrop.bottom_right.imag
        frame = _Frame([*backdrop[1:], *(b.spot for b in bubbles)], width, y_down=y_down)
        corner, opposite = map(frame.place, backdrop[1:])
        size = {
            "width": f"{(opposite - corner).real:.1f}",
            "height": f"{(opposite - corner).imag:.1f}",
        }
        marks.append(
            tag("image", href=backdrop.href, preserveAspectRatio="none", **_at(corner), **size)
        )
    else:
        # Room around the outermost places, so that the picture stays still as devices move.
        pad = min(spacing_m / 2, _MAX_PAD_M) * (1 + 1j)
        spots = [bubble.spot + side * pad for bubble in bubbles for side in (-1, 1)]
        frame = _Frame(spots + [dot.spot for dot in dots], width, y_down=False)
    largest = min(max(0.4 * spacing_m * frame.scale, _LEAST_RADIUS), _MOST_RADIUS)
    least = largest / 2 if len(bubbles) > _MOST_NAMED else _LEAST_RADIUS
    most = max([_A_FULL_BUBBLE, *(bubble.devices for bubble in bubbles)])
    bubbles = sorted(bubbles, key=lambda bubble: -bubble.devices)
    radii = [max(largest * math.sqrt(bubble.devices / most), least) for bubble in bubbles]
    centres = [frame.place(bubble.spot) for bubble in bubbles]
    labels = _labels([bubble.name for bubble in bubbles], centres, radii, frame)
    size = {"r": "4.5" if len(dots) <= _FEW_DOTS else "1.5", "class_": "position"}
    # The places lie on top, since a device that is placed at its AP would hide that AP's count.
    marks += [marked("circle", d.tip, **_at(frame.place(d.spot), "c"), **size) for d in dots]
    marks += map(_bubble, bubbles, centres, radii, labels)
    box = f"0 0 {width} {frame.height + 22:.0f}"
    style = "map" + " plan" * bool(backdrop) + " dense" * (width == _WIDE)
    return tag("svg", *marks, *_ruler(frame), viewBox=box, class_=style, aria_label=description)


def without_common_start(names: list[str]) -> list[str]:
    """Leave out the words that all begin with, where that leaves each a name.

    >>> without_common_start(["heron-2f-01", "heron-2f-10"]), without_common_start(["ab", "ac"])
    (['01', '10'], ['ab', 'ac'])
    """
    shared = re.sub(r"[^\W_]*$", "", commonprefix(names)) if names[1:] else ""  # noqa: RUF071
    short = [name.removeprefix(shared) for name in names]
    return short if all(short) else names


def _labels(
    names: list[str], centres: list[complex], radii: list[float], frame: _Frame
) -> list[list[Html]]:
    """Each name beside its circle, where it covers nothing else. Without room, it has no label.

    Names are shortened only where the whole ones would not all fit on a line.
    """
    if len(names) > _MOST_NAMED:
        return [[] for _ in names]
    attempts = [names] * all(len(name) <= _LETTERS_A_LINE for name in names)
    for texts in [*attempts, without_common_start(names)]:
        taken = [
            (c - r * (0.8 + 0.8j), c + r * (0.8 + 0.8j))
            for c, r in zip(centres, radii, strict=True)
        ]
        found = [_label(*each, taken, frame) for each in zip(texts, centres, radii, strict=True)]
        if all(found):
            break
    return found


def _label(
    text: str, centre: complex, radius: float, taken: list[_Box], frame: _Frame
) -> list[Html]:
    lines = textwrap.wrap(text, _LETTERS_A_LINE) or [text]
    if len(lines) > _MOST_LINES:  # Names that are alike most often differ at their ends.
        lines = [f"{lines[0]}…", *lines[1 - _MOST_LINES :]]
    half = complex(max(map(len, lines)) * _LETTER, len(lines) * _LINE) / 2
    down, across = (radius + 1 + half.imag) * 1j, radius + 2 + half.real
    for offset in (down, -down, across, -across, down + across / 2, down - across / 2):
        middle = centre + offset
        middle = complex(min(max(middle.real, half.real), frame.width - half.real), middle.imag)
        low, high = middle - half, middle + half
        if (
            low.imag >= 0
            and high.imag <= frame.height + _LINE
            and not any(_overlap((low, high), box) for box in taken)
        ):
            taken.append((low, high))
            first = complex(middle.real, low.imag + _LINE - 3)
            return [
                tag("text", line, **_at(first + n * _LINE * 1j), class_="name")
                for n, line in enumerate(lines)
            ]
    return []


def _overlap(one: _Box, other: _Box) -> bool:
    gaps = (one[0] - other[1], other[0] - one[1])
    return all(gap.real < 0 and gap.imag < 0 for gap in gaps)


def _near(dots: list[Dot], bubbles: list[Bubble]) -> list[Dot]:
    """A device that is far from the site would shrink the site to a point."""
    if not bubbles:
        return dots
    middle = sum(bubble.spot for bubble in bubbles) / len(bubbles)
    reach_m = 2 * max(abs(bubble.spot - middle) for bubble in bubbles) + 300
    return [dot for dot in dots if abs(dot.spot - middle) <= reach_m]


def _spacing(bubbles: list[Bubble]) -> float:
    """The usual distance from a bubble to its nearest, in metres."""
    spots = np.array([bubble.spot for bubble in bubbles], complex)
    apart = np.abs(spots[:200, None] - spots)
    nearest = np.where(apart > 0, apart, 1e9).min(axis=1, initial=1e9)
    return min(float(np.median(nearest)), 1e4) if bubbles else 0


def _bubble(bubble: Bubble, centre: complex, radius: float, label: list[Html]) -> Html:
    circle = tag("circle", **_at(centre, "c"), r=f"{radius:.1f}", class_=f"bubble {bubble.colour}")
    figure = tag("text", bubble.figure.replace(" ", ""), **_at(centre + 4j), class_="figure")
    parts = [tag("title", bubble.tip.text), circle, *[figure] * (radius >= _LEAST_RADIUS), *label]
    return tag("a", *parts, href=bubble.tip.href or "", tabindex="0" if label else "-1")


def _ruler(frame: _Frame) -> list[Html]:
    room_m = frame.width / 4 / frame.scale
    power = 10.0 ** math.floor(math.log10(room_m))
    length_m = max(power * factor for factor in (1, 2, 5) if power * factor <= room_m)
    length, level = length_m * frame.scale, frame.height + 8
    label = _at(complex(length + 16, level + 6))
    return [
        tag("path", d=f"M10 {level:.0f}v5h{length:.1f}v-5", class_="ruler"),
        tag("text", f"{length_m:,.0f} m", **label, class_="scale"),
    ]


def _at(point: complex, prefix: str = "") -> dict[str, str]:
    return {f"{prefix}x": f"{point.real:.1f}", f"{prefix}y": f"{point.imag:.1f}"}
