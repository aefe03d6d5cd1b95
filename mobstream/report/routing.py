"""The section on DTN routing: the site's own contacts replayed under each policy."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mobstream.errors import UserError
from mobstream.events import DAY_MS
from mobstream.report.charts import BLUE, RED, WIDE_IN
from mobstream.report.drawing import chart
from mobstream.report.markup import Html, figure, note, table
from mobstream.study import Study
from mobstream.study.routing import OURS, PROPHET, shown

_MESSAGES = 1000
_SLACKS = (0.97, 0.9, 0.8, 0.7, 0.55, 0.4)
_DAYS, _LEAST_DAYS = 14, 3
_MOST_EVENTS, _MOST_EDGES = 2_000_000, 200_000
_MOST_RELAYS = 10
_GREY = "#6b7280"
_MARKS = {"s": "#111827", "^": "#d97706", "v": "#059669", "D": _GREY, "P": _GREY, "X": _GREY}


def content(study: Study) -> Iterator[Html]:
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
    yield figure(_trade(scores, pd.DataFrame([trial.ours(slack) for slack in _SLACKS])))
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
    span = f"{OURS}, slack {_SLACKS[0]:g} to {_SLACKS[-1]:g}"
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
