"""The page of a closed window: its scores, embedding, groups and signal findings."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.calendar import Window
from mobstream.report import plots
from mobstream.report.markup import Html, joined, tag
from mobstream.web.pages.context import (
    NO_WINDOW,
    UNKNOWN,
    PageContext,
    Row,
    card,
    count,
    empty,
    heading,
    listing,
    number,
    remark,
    tiles,
    window_bars,
    window_picker,
)

_ROWS, _MAX_BARS, _MAX_NAMED = 8, 120, 6
_NO_SCORES = "No device has this score. It takes contacts, and mobility takes two windows of them."
_RANKINGS = (
    (
        "Most mobile",
        {"mobility": "Mobility", "importance": "Importance", "degree": "Peers"},
        _NO_SCORES,
    ),
    (
        "Most important",
        {"importance": "Importance", "mobility": "Mobility", "degree": "Peers"},
        _NO_SCORES,
    ),
    (
        "Went furthest",
        {"distance_m": "Distance, m", "gyration_m": "Radius, m", "places": "Places"},
        "No device has a distance. It takes GPS fixes, a survey, or APs with coordinates.",
    ),
    ("Bridges between groups", {"bridging": "Bridging", "degree": "Peers"}, "Nobody met."),
)
"""The title, the columns with the one to rank by first, and what to say if there is nobody."""
_DIGITS = dict.fromkeys(("degree", "distance_m", "gyration_m", "places"), 0)


def sections(page: PageContext) -> Iterator[Html]:
    """The chosen window, beside those around it."""
    if not page.windows:
        yield heading("Windows")
        yield card("Nothing yet", empty(NO_WINDOW), wide=True)
        return
    window = page.chosen_window()
    span, at = page.span(window), page.windows.index(window)
    near = page.windows[: at + _MAX_BARS // 2][-_MAX_BARS:]
    summaries = page.rows("windows", Window(near[0].start, page.span(near[-1]).end))
    yield heading(f"Window of {page.window_name(window.start)}", window_picker(page, window))
    yield from _summary(page, next(row for row in summaries if row["window"] == window.start))
    groups = _groups(page, span)
    if page.sees_devices:
        # Retention takes a window's files without making a new revision.
        key = (window, window.folder.stat().st_mtime_ns, page.request.sites)
        yield page.view.remembered(key, partial(_devices, page, span, list(groups)))
    yield card("Groups", _group_listing(groups))
    yield card("Signal findings", _findings(page, span))
    yield card("Devices in each window", window_bars(page, summaries, "nodes"))
    yield card("Pairs in contact", window_bars(page, summaries, "edges"))


def _summary(page: PageContext, row: Row) -> Iterator[Html]:
    new = "" if row["new_share"] is None else f"{row['new_share']:.0%} are new"
    observed = UNKNOWN if row["coverage"] is None else f"{row['coverage']:.0%}"
    yield tiles(
        ("Events", number(row["events"]), "Accepted and distinct"),
        ("Devices", count(page, row["nodes"]), new),
        (
            "Pairs in contact",
            number(row["edges"]),
            f"Devices capped: {count(page, row['capped'])}",
        ),
        ("Observed", observed, f"{row['method']}, revision {row['revision']}"),
    )
    labels = {"failed": "Failed: ", "unknown_aps": "Not in the inventory: ", "note": ""}
    if notes := [tag("p", label + row[name]) for name, label in labels.items() if row[name]]:
        yield tag("section", *notes, id="notes", class_="banner warn")


def _devices(page: PageContext, span: Window, groups: list[int]) -> Html:
    nodes = _personal(page.table("nodes", span))
    mobility, importance = (nodes[name].to_numpy() for name in ("mobility", "importance"))
    drawn, picture = plots.worth_drawing(mobility, importance), empty(_NO_SCORES)
    if len(drawn):
        picture = joined(
            plots.scores(mobility[drawn], importance[drawn], _tips(page, nodes.take(drawn))),
            remark(
                "Mobility is the change in a device's company; importance is how much contact it"
                f" has. Drawn: {len(drawn):,} of {len(nodes):,} personal devices."
            ),
        )
    return joined(
        card("Mobility against importance", picture),
        card("The embedding", _embedding(page, span, nodes["device"], groups[:_ROWS])),
        *leaders(page, nodes),
    )


def _personal(nodes: pa.Table) -> pa.Table:
    """Equipment and passers-by are in no ranking or plot."""
    return nodes.filter(pc.equal(nodes["role"].cast(pa.string()), "personal"))


def leaders(page: PageContext, nodes: pa.Table) -> Iterator[Html]:
    """A card for each ranking of the personal devices in `nodes`."""
    nodes = _personal(nodes)
    for title, columns, none in _RANKINGS:
        score = next(iter(columns))
        scored = nodes.filter(pc.is_valid(nodes[score])).sort_by([(score, "descending")])
        cells = [
            [page.device_link(row["device"]), *(number(row[n], _DIGITS.get(n, 2)) for n in columns)]
            for row in scored[:_ROWS].to_pylist()
        ]
        yield card(title, listing(["Device", *columns.values()], cells, none))


def _tips(page: PageContext, rows: pa.Table) -> list[plots.Tip]:
    return [plots.Tip(n, page.href("/device", device=n)) for n in rows["device"].to_pylist()]


def _embedding(
    page: PageContext, span: Window, devices: pa.ChunkedArray, groups: list[int]
) -> Html:
    """Half of the points go to the largest groups, which a large site would otherwise drown."""
    rows = page.table("embeddings", span)
    rows = rows.filter(pc.is_in(rows["device"], devices))
    if (total := len(rows)) < 3:
        return empty("It takes three devices with contacts.")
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
    return joined(
        plots.scatter("The embedding", (x, y), points, _tips(page, rows), colours[drawn].tolist()),
        plots.legend(*keys, ("c0", "Others")),
        remark(f"The vectors' first two principal components. Drawn: {len(rows):,} of {total:,}."),
    )


def _groups(page: PageContext, span: Window) -> dict[int, list[Row]]:
    """The places of each, the largest group first."""
    rows = page.table("group_places", span, rank=(1, 2, 3))
    groups = defaultdict(list)
    for row in sorted(rows.to_pylist(), key=lambda r: (-r["devices"], r["group"], r["rank"])):
        groups[row["group"]].append(row)
    return groups


def _group_listing(groups: dict[int, list[Row]]) -> Html:
    cells = [
        [
            str(group),
            f"{places[0]['devices']:,}",
            ", ".join(f"{row['place']} {row['weight']:.0%}" for row in places),
        ]
        for group, places in list(groups.items())[:_ROWS]
    ]
    none = "No groups to show. They take devices that divide their time alike among places."
    return listing(["Group", "Devices", "Main places"], cells, none, words=[2], of=len(groups))


def _findings(page: PageContext, span: Window) -> Html:
    rows, aps = page.rows("signals", span), defaultdict(list)
    for row in rows:
        if row["finding"]:
            aps[row["finding"]].append(row["ap"])
    cells = []
    for finding, names in sorted(aps.items(), key=lambda item: -len(item[1]))[:_ROWS]:
        links = [joined(page.place_link("ap", name), " ") for name in names[:_MAX_NAMED]]
        more = f"and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
        cells.append([finding, joined(*links, more)])
    none = "No AP has a signal profile. That takes spectrum events, or associations with an RSSI."
    if rows:
        none = f"None of {len({row['ap'] for row in rows}):,} APs departs from the others."
    return listing(["Finding", "APs"], cells, none, words=[0, 1], of=len(aps))
