"""From a function that draws on a matplotlib figure to one that returns inline SVG."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from functools import wraps
from html import escape
from typing import Concatenate, ParamSpec

import matplotlib.style
from matplotlib.figure import Figure

from mobstream.report.markup import Html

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


def chart(
    description: str,
) -> Callable[[Callable[Concatenate[Figure, Data], None]], Callable[Data, Html]]:
    """The decorated function is called without its first argument, the figure."""

    def decorate(draw: Callable[Concatenate[Figure, Data], None]) -> Callable[Data, Html]:
        @wraps(draw)
        def svg(*data: Data.args, **more: Data.kwargs) -> Html:
            out = io.StringIO()
            style = matplotlib.style.context(_STYLE, after_reset=True)
            with _ONE_AT_A_TIME, style, warnings.catch_warnings():
                # The browser draws the text, with its own fonts.
                warnings.filterwarnings("ignore", "Glyph .* missing")
                figure = Figure(layout="constrained")
                draw(figure, *data, **more)
                figure.savefig(out, format="svg", dpi=150, metadata=_NO_METADATA)
            _, _, element = out.getvalue().partition("<svg")
            # Every chart numbers its groups from 1, and ids must not repeat in a page.
            element = re.sub(r'<g id="[\w.]+"', "<g", element)
            return Html(f'<svg role="img" aria-label="{escape(description)}"{element}')

        return svg

    return decorate
