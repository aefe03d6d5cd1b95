"""Where a device was and whom it met: from a closed window's tables, or else from the journal."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import FOR_EVER
from mobstream.model.calendar import Window
from mobstream.model.events import (
    ABOUT_DEVICES,
    ASSOC,
    Array,
    distinct,
    ends,
    involving,
    reaching,
    select,
)
from mobstream.model.ids import pseudonym
from mobstream.report import plots
from mobstream.results.export import ACTIONS
from mobstream.results.query import Device
from mobstream.web.pages.charts import Chart
from mobstream.web.pages.context import PageContext, Row, duration

_COLOURS = 8
_MOST_DRAWN = 300  # Stays in one lane. The longest are drawn.
_HASH_BITS = 20
_NOWHERE: Row = dict.fromkeys(("ap", "other_aps", "start", "end"))


def reports(page: PageContext, device: Device, span: Window) -> list[Row]:
    """What APs said of a device in a span, the oldest first. A whole stay counts while it lasts."""
    rows = associations(page, span, lambda rows: rows["device"] == (device.id or -1))
    names = _ap_names(page, distinct(rows["ap"]).tolist())
    columns = rows["ts"], rows["action"], rows["ap"], ends(rows)
    found = sorted(set(zip(*(column.tolist() for column in columns), strict=True)))
    return [
        {"ts": ts, "ap": names[ap], "event": ACTIONS[action] or "stay", "end": end}
        for ts, action, ap, end in found
    ]


def associations(page: PageContext, span: Window, wanted: Callable[[Array], Array]) -> Array:
    """The journal's rows in a span that `wanted` marks."""
    batches = page.view.archive.journal.batches(*span, FOR_EVER, ["assoc"])
    rows = np.concatenate(
        [np.empty(0, ASSOC), *(select(rows, wanted(rows)) for _, rows in batches)]
    )
    return select(rows, (rows["ts"] < span.end) & reaching(rows, span.start))


def _ap_names(page: PageContext, radios: list[int]) -> dict[int, str]:
    names, find = page.view.archive.journal.names(radios), page.view.inventory().find
    return {radio: ap.name if (ap := find(name)) else name for radio, name in names.items()}


def radios_of(page: PageContext, aps: set[str]) -> Array:
    """The ids under which the journal knows some APs."""
    radios = list(map(int, json.loads(page.view.archive.journal.all_names().body)))
    return np.array([r for r, name in _ap_names(page, radios).items() if name in aps], np.int64)


def among(column: str, ids: Array) -> Callable[[Array], Array]:
    """Marks the rows that have one of the ids. Those are hashes, so a few bits sift out most."""
    low, hit = (1 << _HASH_BITS) - 1, np.zeros(1 << _HASH_BITS, bool)
    hit[ids & low] = True

    def wanted(rows: Array) -> Array:
        marks = hit.take(rows[column] & low)
        marks[marks] = np.isin(rows[column][marks], ids)
        return np.asarray(marks)

    return wanted


def has_open_events(page: PageContext, device: Device) -> bool:
    """Whether an event of any kind names a device since the last closed window."""
    since = page.span(page.windows[-1]).end if page.windows else 0
    batches = page.view.archive.journal.batches(since, FOR_EVER // 2, FOR_EVER, ABOUT_DEVICES)
    return any(involving(rows, [device.id or -1]).any() for _, rows in batches)


def _reported(page: PageContext, device: Device, span: Window) -> dict[str, Row]:
    """As `_overlaps`, from `contact` events. Time that was reported twice counts once."""
    archive, own, spans = page.view.archive, device.id or -1, defaultdict(list)
    for _, batch in archive.journal.batches(*span, FOR_EVER, ["contact"]):
        rows = select(batch, involving(batch, [own]))
        peers = np.where(rows["device"] == own, rows["peer"], rows["device"])
        first, last = rows["ts"].clip(min=span.start), ends(rows).clip(max=span.end)
        for peer, start, end in zip(peers.tolist(), first.tolist(), last.tolist(), strict=True):
            if start < end:
                spans[peer].append((start, end))
    found, in_clear = {}, archive.journal.names(list(spans))
    for peer, times in spans.items():
        together_ms = reached = 0
        for start, end in sorted(times):
            together_ms += max(end - max(start, reached), 0)
            reached = max(reached, end)
        name = in_clear.get(peer) or pseudonym(peer)
        found[name] = _NOWHERE | {"device": name, "seconds": together_ms / 1000}
        found[name] |= {"start": min(times)[0], "end": reached}
    return found


def in_open_window(page: PageContext, device: Device, span: Window) -> tuple[list[Row], list[Row]]:
    """A device's stays so far, and whom it has shared an AP or a report with, the longest first.

    Each takes a search of the day's events, so it is remembered for the minute.
    """
    key, own, met = (device, span.start, page.newest), list[Row](), list[Row]()
    stays = partial(_stays_so_far, page, span, np.array([device.id or -1]))
    for _ in page.in_time([span]):
        own = page.view.remembered(("stays", key), stays).to_pylist()
    for _ in page.in_time([span] if own else []):
        met = page.view.remembered(("met", key), partial(_met_so_far, page, span, own)).to_pylist()
    shared = {row["device"]: row for row in met}
    for peer, row in _reported(page, device, span).items():
        if row["seconds"] > shared.get(peer, {"seconds": 0})["seconds"]:
            shared[peer] = row
    return own, sorted(shared.values(), key=lambda row: -row["seconds"])


def _met_so_far(page: PageContext, span: Window, own: list[Row]) -> pa.Table:
    radios, carried = radios_of(page, {stay["ap"] for stay in own}), _carried(page, span)
    peers = associations(page, span, among("ap", radios))["device"]
    peers = np.append(peers, carried["device"][np.isin(carried["radio"], radios)])
    met = _overlaps(own, _stays_so_far(page, span, distinct(peers)))
    least_s = page.settings.min_duration_ms / 1000
    rows = [row for row in met.values() if row["seconds"] >= least_s]
    return pa.Table.from_pylist(sorted(rows, key=lambda row: -row["seconds"]))


def _carried(page: PageContext, span: Window) -> Array:
    from mobstream.contacts.store import carry_of

    return carry_of(page.view.archive.store.before(span.start))


def _stays_so_far(page: PageContext, span: Window, devices: Array) -> pa.Table:
    """As the table `stays` would have them if the window closed at the span's end."""
    # These load the compiled kernels, which no other page needs.
    from mobstream.contacts.analysis import stays_of
    from mobstream.contacts.stays import ENDINGS
    from mobstream.contacts.store import observations_of

    journal, theirs = page.view.archive.journal, among("device", devices)
    events = {kind: np.empty(0, dtype) for kind, dtype in ABOUT_DEVICES.items()}
    events["assoc"], carried = associations(page, span, theirs), _carried(page, span)
    config, carried = ConfigSnapshot.latest(journal), select(carried, theirs(carried))
    observed = observations_of(events, journal, span, config, carried, devices)
    stays = stays_of(observed, config)[0]
    endings = [ending.replace("window", "still there") for ending in ENDINGS]
    return pa.table(
        {
            "device": pa.array(observed.labels, pa.string()).take(stays["device"].copy()),
            "ap": pa.array([ap.name for ap in observed.aps], pa.string()).take(stays["ap"].copy()),
            **{edge: stays[edge].astype(np.int64) + span.start for edge in ("start", "end")},
            "ended_by": pa.array(endings).take(stays["ended_by"].copy()),
        }
    )


def in_closed_window(
    page: PageContext, device: Device, span: Window
) -> tuple[list[Row], list[Row]]:
    """A device's stays, and its edges with where they met, the longest first."""
    own = page.rows("stays", span, device)
    aps = tuple(sorted({stay["ap"] for stay in own}))
    met = _overlaps(own, page.table("stays", span, ap=aps)) if own else {}
    contacts, reported = [], _reported(page, device, span)
    for edge in page.rows("edges", span, device):
        peer = edge["b" if edge["a"] in device.labels else "a"]
        at_aps = peer in met and met[peer]["seconds"] >= edge["seconds"] / 2
        where = met[peer] if at_aps else reported.get(peer, _NOWHERE)
        contacts.append(where | {"device": peer, "seconds": edge["seconds"]})
    return own, sorted(contacts, key=lambda row: -row["seconds"])


def _overlaps(own: list[Row], others: pa.Table) -> dict[str, Row]:
    """For each other device: the time at one AP together, its first and last moment, and where."""
    by_ap = defaultdict(list)
    for stay in own:
        by_ap[stay["ap"]].append((stay["start"], stay["end"]))
    together_ms, spans = defaultdict[str, Counter[str]](Counter), defaultdict[str, list[int]](list)
    for ap, mine in by_ap.items():
        theirs = others.filter(pc.field("ap") == ap)
        peers, starts, stops = (theirs[name].to_numpy() for name in ("device", "start", "end"))
        for start, end in mine:
            first, last = np.maximum(starts, start), np.minimum(stops, end)
            for n in np.flatnonzero(last > first).tolist():
                together_ms[peers[n]][ap] += int(last[n] - first[n])
                spans[peers[n]] += int(first[n]), int(last[n])
    together_ms.pop(own[0]["device"], None)
    return {
        peer: {"device": peer, "seconds": by_place.total() / 1000}
        | {"ap": by_place.most_common(1)[0][0], "other_aps": len(by_place) - 1}
        | {"start": min(spans[peer]), "end": max(spans[peer])}
        for peer, by_place in together_ms.items()
    }


def timeline(page: PageContext, lanes: dict[str, list[Row]], span: Window) -> Chart:
    """Stays as bars in named lanes, coloured by AP.

    A stay with a `shift_ms` is drawn that much later, so that days can lie under one another.
    """
    lengths = Counter[str]()
    for stay in (stay for stays in lanes.values() for stay in stays):
        lengths[stay["ap"]] += stay["end"] - stay["start"]
    colours = {ap: n for n, (ap, _) in enumerate(lengths.most_common(_COLOURS), 1)}

    def bar(stay: Row) -> plots.Stretch:
        start, end, shift_ms = stay["start"], stay["end"], stay.get("shift_ms", 0)
        text = f"{stay['ap']}, {page.when(start)} to {page.when(end, '%H:%M')}"
        tip = plots.Tip(text, page.href("/place", level="ap", name=stay["ap"]))
        return plots.Stretch(start + shift_ms, end + shift_ms, colours.get(stay["ap"], 0), tip)

    drawn = {
        name: list(map(bar, sorted(stays, key=lambda s: s["start"] - s["end"])[:_MOST_DRAWN]))
        for name, stays in lanes.items()
    }
    keys = [(f"c{n}", f"{ap}, {duration(lengths[ap] / 1000)}") for ap, n in colours.items()]
    plot = plots.lanes("Stays at APs", plots.times(*span, page.calendar), drawn, page.moment.ts)
    return Chart(plot, keys + [("c0", "Others")] * (len(lengths) > len(colours)), [])
