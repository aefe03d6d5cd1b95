"""The section on behavioural groups, as of the latest window."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from mobstream.events import Array
from mobstream.groups.sizes import PowerLaw, power_law
from mobstream.report.charts import BLUE, RED, WIDE_IN
from mobstream.report.drawing import chart
from mobstream.report.markup import Html, figure, note, table
from mobstream.study import Study

_MOST_GROUPS = 20
_MOST_PLACES = 5
_LARGEST = 10


def content(study: Study) -> Iterator[Html]:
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
    yield figure(_sizes(sizes.to_numpy(), law))
    yield note(_fit(law))
    yield table(
        ["Group", "Devices", "Places, by weight"],
        (
            [str(group), f"{size:,}", _places(rows[rows["group"] == group])]
            for group, size in sizes.head(_MOST_GROUPS).items()
        ),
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
