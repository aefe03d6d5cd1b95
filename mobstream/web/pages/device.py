"""One device's history."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from mobstream.journal.records import FOR_EVER
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS
from mobstream.positioning.store import PositionStore
from mobstream.report import plots
from mobstream.report.markup import Html, joined
from mobstream.results.export import ACTIONS
from mobstream.results.query import Device
from mobstream.web.pages import alerts
from mobstream.web.pages.context import (
    NO_WINDOW,
    UNKNOWN,
    PageContext,
    Row,
    card,
    duration,
    empty,
    heading,
    listing,
    number,
    search_box,
    tiles,
    window_bars,
    window_picker,
)
from mobstream.web.pages.windows import leaders
from mobstream.web.requests import need_devices

_ROWS, _MAX_STAYS, _MAX_WINDOWS = 8, 200, 90


def sections(page: PageContext) -> Iterator[Html]:
    """The `device` asked for, or the leaders. Raises HttpError without the device token."""
    need_devices(page.request.access, "this page")
    box = search_box(page, "device", "MAC, name or pseudonym")
    if "device" not in page.asked:
        yield heading("Devices", box)
        if page.windows:
            yield from leaders(page, page.table("nodes", page.span(page.windows[-1])))
        else:
            yield card("Nothing yet", empty(NO_WINDOW), wide=True)
        return
    device = page.view.device(page.asked["device"])
    recent = page.windows[-_MAX_WINDOWS:]
    scores = page.rows("nodes", Window(recent[0].start, FOR_EVER), device) if recent else []
    positions = _positions(page, device)
    name = next((row["device"] for row in (*scores[::-1], *positions)), device.labels[0])
    by_start = {row["window"]: row for row in scores}
    if scores or "window" in page.asked:
        window = page.chosen_window(page.calendar.iso(max(by_start, default=0)))
        yield heading(name, window_picker(page, window, device=name), box)
        yield from _window(page, device, page.span(window))
        rows = [by_start.get(w.start, {"window": w.start}) for w in recent]
        for score in ("mobility", "importance"):
            bars = window_bars(page, [{score: None} | r for r in rows], score, 2, device=name)
            yield card(f"{score.capitalize()} in each window", bars)
    else:
        yield heading(name, box)
        unknown = f"None of the latest {len(recent):,} closed windows has this device."
        yield card("No history", empty(unknown if recent else NO_WINDOW), wide=True)
    yield card("In the last hour", _associations(page, device))
    yield card("Latest positions", _position_listing(page, positions))
    none = f"None in the last {alerts.DAYS} days."
    yield card("Alerts", alerts.listed(page, alerts.recent(page, device), _ROWS, none), wide=True)


def _window(page: PageContext, device: Device, span: Window) -> Iterator[Html]:
    for node in page.rows("nodes", span, device):
        group = [
            row["group"] for row in page.rows("groups", span, device) if row["group"] is not None
        ]
        rank = node["importance_pct"]
        yield tiles(
            ("Mobility", number(node["mobility"], 2), "0 is no change in its contacts"),
            ("Importance", number(node["importance"], 2), f"Percentile {number(rank)}"),
            ("Peers", number(node["degree"]), f"Bridging {number(node['bridging'], 2)}"),
            ("Distance, m", number(node["distance_m"]), f"Radius {number(node['gyration_m'])} m"),
            ("Places", number(node["places"]), f"Entropy {number(node['entropy'], 1)} bits"),
            ("Group", str(group[0]) if group else UNKNOWN, node["role"] or ""),
        )
    stays = page.rows("stays", span, device)
    yield card("Where it was", _timeline(page, stays, span), wide=True)
    cells = [
        [
            page.place_link("ap", row["ap"]),
            f"{page.calendar.local(row['start']):%H:%M:%S}",
            duration((row["end"] - row["start"]) / 1000),
            row["ended_by"],
        ]
        for row in stays[::-1][:_ROWS]
    ]
    header = ["AP", "From", "For", "Ended by"]
    yield card("Last stays", listing(header, cells, "None in this window.", of=len(stays)))
    edges = sorted(page.rows("edges", span, device), key=lambda row: -row["seconds"])
    cells = [
        [
            page.device_link(row["b" if row["a"] in device.labels else "a"]),
            duration(row["seconds"]),
        ]
        for row in edges[:_ROWS]
    ]
    shown = listing(["Device", "Together"], cells, "None in this window.", of=len(edges))
    yield card("Longest contacts", shown)


def _timeline(page: PageContext, stays: list[Row], span: Window) -> Html:
    if not stays:
        return empty("It was at no AP in this window.")
    lengths = Counter[str]()
    for row in stays:
        lengths[row["ap"]] += row["end"] - row["start"]
    main = [ap for ap, _ in lengths.most_common(_ROWS)]
    shown = sorted(stays, key=lambda row: row["start"] - row["end"])[:_MAX_STAYS]
    tips = [
        plots.Tip(
            f"{row['ap']} from {page.when(row['start'])}",
            page.href("/place", level="ap", name=row["ap"]),
        )
        for row in shown
    ]
    spans = np.array([(row["start"], row["end"]) for row in shown])
    colours = [main.index(row["ap"]) + 1 if row["ap"] in main else 0 for row in shown]
    keys = [(f"c{n}", f"{ap}, {duration(lengths[ap] / 1000)}") for n, ap in enumerate(main, 1)]
    return joined(
        plots.strip("Its stays", plots.times(*span, page.calendar), spans, tips, colours),
        plots.legend(*keys, *[("c0", "Others")] * (len(lengths) > len(main))),
    )


def _associations(page: PageContext, device: Device) -> Html:
    """From the journal, since stays are stored only when their window closes."""
    journal = page.view.archive.journal
    start, theirs = journal.horizon() - HOUR_MS, list[tuple[int, int, int]]()
    for _, rows in journal.batches(start, start + 2 * HOUR_MS, FOR_EVER, ["assoc"]):
        theirs += rows[rows["device"] == (device.id or -1)][["ts", "ap", "action"]].tolist()
    latest = sorted(set(theirs), reverse=True)
    names = journal.names(ap for _, ap, _ in latest)
    cells = [
        [page.place_link("ap", names.get(ap, "")), page.when(ts), ACTIONS[action] or "stay"]
        for ts, ap, action in latest[:_ROWS]
    ]
    return listing(["AP", "Time", "Event"], cells, "No AP has reported it.", of=len(latest))


def _positions(page: PageContext, device: Device) -> list[Row]:
    """Of the last UTC day that has any positions; the newest first."""
    days = list(page.view.archive.of(PositionStore).days())
    return page.rows("positions", Window(days[-1] * DAY_MS, FOR_EVER), device)[::-1] if days else []


def _position_listing(page: PageContext, positions: list[Row]) -> Html:
    cells = []
    for row in positions[:_ROWS]:
        where = [row["building"], row["floor"] and f"floor {row['floor']}"]
        if row["x"] is not None:
            where.append(f"x {row['x']:.0f}, y {row['y']:.0f}")
        elif row["lat"] is not None:
            where.append(f"{row['lat']:.5f}, {row['lon']:.5f}")
        error = UNKNOWN if row["error_m"] is None else f"{row['error_m']:.0f} m"
        cells.append([page.when(row["ts"]), ", ".join(filter(None, where)), row["source"], error])
    none = "None on the latest day. Positions come from scans and GPS fixes."
    return listing(["Time", "Where", "From", "Within"], cells, none, words=[1], of=len(positions))
