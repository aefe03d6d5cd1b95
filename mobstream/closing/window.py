"""Closing one window: a pure function of a journal range and the previous window's folder."""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mobstream.closing.analyses import ANALYSES, Scene, State
from mobstream.closing.conditions import Conditions
from mobstream.closing.observations import Observations, observe
from mobstream.closing.placing import place
from mobstream.events import SECOND_MS, Array
from mobstream.journal import Journal
from mobstream.presence.graph import Graph, Rules, contact_graph
from mobstream.presence.stays import CARRY, ENDINGS
from mobstream.results import parquet
from mobstream.results.store import MANIFEST, Store, StoredWindow
from mobstream.results.tables import SCHEMAS, table, text
from mobstream.windows import Window

log = logging.getLogger(__name__)

_TRIES = 2
_ENTRIES_A_PART = 1 << 21
_UNKNOWN_APS_LISTED = 50


def close_window(journal: Journal, store: Store, window: Window, seq: int) -> None:
    """Commit the window's next revision, unless the stored one was made from the same input."""
    conditions = Conditions.at(journal, seq)
    settings = conditions.settings
    previous, current = store.before(window.start), store.at(window.start)
    carried = (previous.state("stays") if previous else {}).get("carry", np.empty(0, CARRY))
    seen = observe(journal, window, seq, settings.hold_ms, conditions.inventory, carried)
    digest = _digest(seen, conditions, previous)
    if current and current.manifest["digest"] == digest and not current.manifest["failed"]:
        return
    summary: dict[str, object] = dict.fromkeys(SCHEMAS["windows"].names) | {
        "window": window.start,
        "end": window.end,
        "events": seen.count(),
        "coverage": seen.coverage(),
        "method": settings.method,
        "revision": (revision := current.revision + 1 if current else 1),
        "unknown_aps": _unknown_aps(seen, conditions),
    }
    placed = place(seen, conditions)
    ids, present, labels = seen.roll.ids, placed.present, pa.array(seen.labels, pa.string())
    aps = [ap.name for ap in seen.aps]
    del seen  # Events, stays and graph are each large; only one is kept at a time.
    with store.committing(window.start, revision) as folder:
        _save(folder, "stays", {"carry": placed.carry})
        _write(folder, "stays", _stays(placed.presence.stays, window, labels, aps))
        rules = Rules(
            settings.radius_m,
            settings.indoor_radius_m,
            settings.min_duration_ms,
            settings.max_neighbours,
        )
        graph = contact_graph(placed.presence, rules)
        del placed
        _write(folder, "edges", _edges(graph, window, labels))
        summary |= {"nodes": int(present.sum()), "edges": graph.adjacency.nnz // 2}
        summary |= {"capped": graph.capped}
        summary |= _analyse(Scene(window, settings, ids, labels, present, graph, previous), folder)
        _write(folder, "windows", [pa.Table.from_pylist([summary], SCHEMAS["windows"])])
        (folder / MANIFEST).write_text(json.dumps(summary | {"digest": digest}, indent=2) + "\n")


def _digest(seen: Observations, conditions: Conditions, previous: StoredWindow | None) -> str:
    settings = conditions.settings.for_journal()
    for name in ("site", "timezone", "grace_ms"):
        del settings[name]
    lineage = [previous.manifest["digest"], previous.manifest["failed"]] if previous else None
    return seen.digest(
        json.dumps([settings, seen.window, lineage]).encode(),
        conditions.inventory.to_bytes(),
        conditions.survey if len(seen.events["scan"]) else b"",
    )


def _unknown_aps(seen: Observations, conditions: Conditions) -> str | None:
    if not conditions.inventory.aps:
        return None
    names = [ap.name for ap in seen.aps if not conditions.inventory.find(ap.name)]
    if (more := len(names) - _UNKNOWN_APS_LISTED) > 0:
        names[_UNKNOWN_APS_LISTED:] = [f"and {more} more"]
    return ", ".join(names) or None


def _analyse(scene: Scene, folder: Path) -> dict[str, object]:
    """An analysis that fails keeps its previous state, is named in `failed`, and stops no other."""
    summary: dict[str, object] = {}
    failed = []
    for name, analysis in ANALYSES.items():
        state = scene.previous.state(name) if scene.previous else {}
        for _ in range(_TRIES):
            try:
                outcome = analysis(scene, state)
            except Exception:
                log.exception("the %s analysis failed", name)
                continue
            for table_name, rows in outcome.tables.items():
                _write(folder, table_name, [rows])
            state = outcome.state
            summary |= outcome.summary
            break
        else:
            failed.append(name)
        _save(folder, name, state)
    return summary | {"failed": ", ".join(failed) or None}


def _stays(stays: Array, window: Window, labels: pa.Array, aps: list[str]) -> Iterator[pa.Table]:
    for first in range(0, len(stays), _ENTRIES_A_PART // 2):
        part = stays[first : first + _ENTRIES_A_PART // 2]
        yield table(
            "stays",
            device=text(part["device"], labels),
            ap=text(part["ap"], aps),
            start=part["start"].astype(np.int64) + window.start,
            end=part["end"].astype(np.int64) + window.start,
            ended_by=text(part["ended_by"], list(ENDINGS)),
        )


def _edges(graph: Graph, window: Window, labels: pa.Array) -> Iterator[pa.Table]:
    """One row a pair, with `a` before `b`."""
    offsets, peers, weights_ms = (
        graph.adjacency.indptr,
        graph.adjacency.indices,
        graph.adjacency.data,
    )
    for first in range(0, len(peers), _ENTRIES_A_PART):
        part = slice(first, first + _ENTRIES_A_PART)
        sizes = np.diff(offsets.clip(part.start, part.stop))
        a = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        upper = a < peers[part]
        yield table(
            "edges",
            window=window.start,
            a=text(a[upper], labels),
            b=text(peers[part][upper], labels),
            seconds=weights_ms[part][upper] / SECOND_MS,
        )


def _write(folder: Path, name: str, parts: Iterable[pa.Table]) -> None:
    parquet.write(folder / f"{name}.parquet", name, parts)


def _save(folder: Path, name: str, state: State) -> None:
    np.savez(folder / f"{name}.state.npz", allow_pickle=False, **state)
