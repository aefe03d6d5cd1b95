"""The page of a closed window: its scores, embedding, groups and signal findings."""

from collections import defaultdict
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.calendar import Window
from mobstream.occupancy.suppression import shown_group_size
from mobstream.report import plots
from mobstream.results.store import StoredWindow
from mobstream.web.pages import charts, device
from mobstream.web.pages.charts import Chart
from mobstream.web.pages.context import PageContext, Row, Values
from mobstream.web.pages.listing import ROWS_IN_A_CARD, Column, Listing

_MOST_BARS, _COLOURED_GROUPS = 120, 8
_RANKINGS = {
    "Most mobile": ("mobility", "importance", "degree"),
    "Most important": ("importance", "mobility", "degree"),
    "Went furthest": ("distance_m", "places"),
    "Bridges between groups": ("bridging", "degree"),
}
"""The columns of each, with the one to rank by first."""


def values(page: PageContext) -> Values:
    """The window of the moment, or else the last before it, beside those around it."""
    if not (window := page.last_closed):
        return {"template": "windows.html", "summary": None}
    span, at = page.span(window), page.windows.index(window)
    near = page.windows[: at + _MOST_BARS // 2][-_MOST_BARS:]
    summaries = page.rows("windows", Window(near[0].start, page.span(near[-1]).end))
    groups = _groups(page, window)
    columns = [Column("group", "Group"), Column("devices", "Devices here", "count")]
    findings = page.table("signals", span)
    found = {
        "template": "windows.html",
        "summary": next(row for row in summaries if row["window"] == window.start),
        "neighbours": [
            page.at_in(page.span(page.windows[n])) if 0 <= n < len(page.windows) else None
            for n in (at - 1, at + 1)
        ],
        "groups": Listing(
            page,
            "groups",
            groups,
            [*columns, Column("places", "Main places", "text")],
            per_page=ROWS_IN_A_CARD,
        ),
        "profiled": len(pc.unique(findings["ap"])),
        "findings": Listing(
            page,
            "signal-findings",
            findings.filter(pc.is_valid(findings["finding"])),
            [Column("ap", "AP", "place"), Column("finding", "Finding", "text")],
            per_page=ROWS_IN_A_CARD,
        ),
        "bars": {name: charts.by_window(page, summaries, name) for name in ("nodes", "edges")},
    }
    if page.sees_devices:
        nodes = page.table("nodes", span).filter(pc.field("role") == "personal")
        # Retention takes a window's files without making a new revision.
        key = (window, window.folder.stat().st_mtime_ns, page.href("/"))
        labels = [row["group"] for row in groups[:_COLOURED_GROUPS]]
        found["scores"] = page.view.remembered(("scores", key), partial(_scores, page, nodes))
        draw = partial(_embedding, page, span, nodes["device"], labels)
        found["embedding"] = page.view.remembered(("embedding", key), draw)
        found["rankings"] = {title: _ranking(page, title, nodes) for title in _RANKINGS}
    return found


def _scores(page: PageContext, nodes: pa.Table) -> Chart | None:
    mobility, importance = (nodes[name].to_numpy() for name in ("mobility", "importance"))
    if not len(drawn := plots.worth_drawing(mobility, importance)):
        return None
    remark = (
        "Mobility is the change in a device's company; importance is how much contact it has."
        f" Drawn: {len(drawn):,} of {len(nodes):,} personal devices."
    )
    plot = plots.scores(mobility[drawn], importance[drawn], _tips(page, nodes.take(drawn)))
    return Chart(plot, [], [remark])


def _ranking(page: PageContext, title: str, nodes: pa.Table) -> Listing:
    scores, known = _RANKINGS[title], {column.key: column for column in device.SCORES}
    rows = nodes.select(["device", *scores]).filter(pc.is_valid(nodes[scores[0]]))
    columns = [Column("device", "Device", "device"), *(known[name] for name in scores)]
    columns[1] = columns[1]._replace(minor=False)
    name, rows = title.lower().replace(" ", "-"), rows.sort_by([(scores[0], "descending")])
    return Listing(page, name, rows, columns, per_page=ROWS_IN_A_CARD)


def _tips(page: PageContext, rows: pa.Table) -> list[plots.Tip]:
    return [plots.Tip(n, page.href("/device", device=n)) for n in rows["device"].to_pylist()]


def _embedding(
    page: PageContext, span: Window, devices: pa.ChunkedArray, groups: list[int]
) -> Chart | None:
    """Half of the points go to the largest groups, which a large site would otherwise drown."""
    rows = page.table("embeddings", span)
    rows = rows.filter(pc.is_in(rows["device"], devices))
    if (total := len(rows)) < 3:
        return None
    members = page.table("groups", span)
    group = members["group"].take(pc.index_in(rows["device"], members["device"]))
    colours = pc.index_in(group, pa.array(groups, pa.int64())).fill_null(-1).to_numpy() + 1
    drawn = np.concatenate(
        [
            each[:: -(-len(each) // (plots.MOST_POINTS // 2)) or 1]
            for each in (np.flatnonzero(colours == 0), np.flatnonzero(colours))
        ]
    )
    rows = rows.take(drawn)
    vectors = pc.list_flatten(rows["vector"]).to_numpy().reshape(len(rows), -1)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    vectors = np.pad(vectors - vectors.mean(axis=0), ((0, 0), (0, 1)))
    points = vectors @ np.linalg.svd(vectors, full_matrices=False)[2][:2].T
    x, y = (plots.Axis(float(each.min()), float(each.max())) for each in points.T)
    keys = [(f"c{colour}", f"Group {label}") for colour, label in enumerate(groups, 1)]
    return Chart(
        plots.scatter("The embedding", (x, y), points, _tips(page, rows), colours[drawn].tolist()),
        [*keys, ("c0", "Others")],
        [f"The vectors' first two principal components. Drawn: {len(rows):,} of {total:,}."],
    )


def _groups(page: PageContext, window: StoredWindow) -> list[Row]:
    """The largest first, by the members that were there in the window."""
    places = defaultdict(list)
    rows = page.table("group_places", page.span(window), rank=(1, 2, 3))
    for row in rows.sort_by("rank").to_pylist():
        places[row["group"]].append(f"{row['place']} {row['weight']:.0%}")
    # Only the count is taken from this table of devices, and a small one is withheld.
    members = (part["group"].drop_null().to_numpy() for part in window.parts("groups", ["group"]))
    groups, sizes = np.unique(np.concatenate([np.empty(0, np.int64), *members]), return_counts=True)
    sizes = shown_group_size(sizes, 1 if page.sees_devices else page.settings.min_count)
    present = zip(groups.tolist(), sizes.tolist(), strict=True)
    return [
        {"group": group, "devices": count, "places": ", ".join(places[group])}
        for group, count in sorted(present, key=lambda item: (-item[1], item[0]))
        if count and group in places
    ]
