"""Drawing places and positions to scale. A spot is a complex number: metres east and north."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobstream.model.events import DEGREE_M
from mobstream.report.markup import Html, tag
from mobstream.report.plots import MOST_POINTS, Tip, marked
from mobstream.web.pages.context import Row

_WIDTH, _MAX_HEIGHT, _MARGIN = 520, 420, 16
_MAX_PAD_M, _A_FULL_BUBBLE, _FEW_DOTS = 45, 20, 200
_LEAST_EXTENT_M = 10
_MAX_NAMED, _NAME_LENGTH = 24, 20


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


def flattened(rows: Sequence[Row], *, prefer_globe: bool) -> list[complex | None]:
    """All by `x` and `y`, or all by `lat` and `lon`. A row that lacks those has no spot."""
    latitudes = [row["lat"] for row in rows if row["lat"] is not None]
    if not latitudes or (not prefer_globe and any(row["x"] is not None for row in rows)):
        return [None if row["x"] is None else complex(row["x"], row["y"]) for row in rows]
    squeeze = math.cos(math.radians(np.median(latitudes)))
    return [
        None if row["lat"] is None else complex(row["lon"] * squeeze, row["lat"]) * DEGREE_M
        for row in rows
    ]


class _Frame:
    """Fits the spots into the picture, at one scale for both directions."""

    def __init__(self, spots: Sequence[complex], margin: float, *, y_down: bool) -> None:
        x, y = np.real(spots), np.imag(spots)
        wide_m, tall_m = (max(float(np.ptp(each)), _LEAST_EXTENT_M) for each in (x, y))
        self.scale = min((_WIDTH - 2 * margin) / wide_m, (_MAX_HEIGHT - 2 * margin) / tall_m)
        self.height = tall_m * self.scale + 2 * margin
        self._middle = complex(x.min() + x.max(), y.min() + y.max()) / 2
        self._y_down = y_down

    def place(self, spot: complex) -> complex:
        offset = (spot - self._middle) * self.scale
        return complex(_WIDTH, self.height) / 2 + (offset if self._y_down else offset.conjugate())


def drawn(
    description: str, bubbles: list[Bubble], dots: list[Dot], backdrop: Backdrop | None = None
) -> Html:
    """The map as SVG, with a scale bar. `description` is for screen readers."""
    dots = _near(dots, bubbles)[:: -(-len(dots) // MOST_POINTS) or 1]
    marks, spacing_m = [], _spacing(bubbles)
    if backdrop:
        frame = _Frame(backdrop[1:], 4, y_down=backdrop.top_left.imag < backdrop.bottom_right.imag)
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
        frame = _Frame(spots + [dot.spot for dot in dots], _MARGIN, y_down=False)
    largest = min(max(0.5 * spacing_m * frame.scale, 7), 34)
    most, circles = max([_A_FULL_BUBBLE, *(bubble.devices for bubble in bubbles)]), []
    for bubble in sorted(bubbles, key=lambda bubble: -bubble.devices):
        radius = largest * math.sqrt(0.12 + 0.88 * bubble.devices / most)
        named = len(bubbles) <= _MAX_NAMED
        circles.append(_bubble(bubble, frame.place(bubble.spot), radius, named))
    few = len(dots) <= _FEW_DOTS
    size = {"r": "4.5" if few else "1.5", "class_": "position"}
    points = [marked("circle", d.tip, **_at(frame.place(d.spot), "c"), **size) for d in dots]
    marks += circles + points if few else points + circles
    box = f"0 0 {_WIDTH} {frame.height + 22:.0f}"
    return tag("svg", *marks, *_ruler(frame), viewBox=box, class_="map", aria_label=description)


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


def _bubble(bubble: Bubble, centre: complex, radius: float, named: bool) -> Html:
    parts = [
        tag("title", bubble.tip.text),
        tag("circle", **_at(centre, "c"), r=f"{radius:.1f}", class_=f"bubble {bubble.colour}"),
    ]
    if named:
        name = bubble.name
        name = name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}…"
        parts.append(tag("text", bubble.figure, **_at(centre + 5j), class_="figure"))
        parts.append(tag("text", name, **_at(centre + (radius + 15) * 1j)))
    return tag("a", *parts, href=bubble.tip.href or "", tabindex="0" if named else "-1")


def _ruler(frame: _Frame) -> list[Html]:
    room_m = _WIDTH / 4 / frame.scale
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
