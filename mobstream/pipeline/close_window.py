"""Closing one window: a pure function of a journal range and the previous window's folder.

To compute something more from each window, add its analysis to `ANALYSES`.
"""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mobstream import strangers
from mobstream.alerts import analysis as alerts
from mobstream.alerts.store import AlertStore
from mobstream.analysis import AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.analysis import (
    DeviceTimelines,
    account_tokens,
    build_timelines,
    graph_of,
    nodes_of,
)
from mobstream.contacts.graph import Graph
from mobstream.contacts.observations import MeanSpectrum, Observations
from mobstream.contacts.stays import ENDINGS
from mobstream.contacts.store import carry_of, known_of, observe, spectra_of
from mobstream.embedding import analysis as embedding
from mobstream.errors import DamagedFile
from mobstream.groups import analysis as groups
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import Commit, Journal
from mobstream.model.calendar import Window
from mobstream.model.events import HOUR_MS, SECOND_MS
from mobstream.model.inventory import AccessPoint
from mobstream.model.state import State
from mobstream.occupancy import analysis as occupancy
from mobstream.occupancy.counting import hourly_counts
from mobstream.occupancy.store import LiveOccupancy
from mobstream.processes import LARGE_WORKER_MIB, give_back_memory
from mobstream.results.archive import Archive
from mobstream.results.parquet import WindowDraft, write_summary
from mobstream.results.store import StoredWindow, WindowStore
from mobstream.results.tables import SCHEMAS, table, text
from mobstream.routing import analysis as routing
from mobstream.settings.declarations import OPTIONAL_ANALYSES
from mobstream.signals import analysis as signals

log = logging.getLogger(__name__)


ANALYSES = {
    analysis.name: analysis
    for analysis in [
        strangers.ANALYSIS,
        occupancy.ANALYSIS,
        embedding.ANALYSIS,
        groups.ANALYSIS,
        signals.ANALYSIS,
        routing.ANALYSIS,
        alerts.ANALYSIS,
    ]
}
"""In the order in which they run. The `analyses` setting can turn off all but the first three."""


Result = TypeVar("Result")

TOO_MANY_DEVICES = "device left out of a window: over limits.new_devices"
# These are set by hand.
_TRIES = 2  # Of an analysis, before it counts as failed.
_ENTRIES_A_PART = 1 << 21  # Graph entries that are made into rows at once, which bounds memory.
_UNKNOWN_APS_LISTED = 50


def close_window(archive: Archive, window: Window, seq: int, *, revising: bool = False) -> None:
    """Commit the window with the events up to journal position `seq`.

    Its alerts and its occupancy then take the place of earlier ones. When `revising`, a stored
    window keeps the settings, inventory and survey that it was closed with.
    """
    journal, current = archive.journal, archive.store.at(window.start)
    stored = current.manifest if current else {}
    # After a restart a close may be asked for again, and must not undo a revision.
    seq, set_up = max(seq, stored.get("seq", 0)), max(seq, stored.get("set_up", 0))
    if revising and journal.latest("settings", stored.get("set_up", 0)):
        set_up = stored["set_up"]
    _commit(journal, archive.store, window, seq, set_up)
    if closed := archive.store.at(window.start):
        outlets = ConfigSnapshot.at(journal, seq, ("settings",)).outlets
        archive.of(AlertStore).post(closed, outlets)
    archive.of(LiveOccupancy).drop_before(window.end)


def _commit(journal: Journal, store: WindowStore, window: Window, seq: int, set_up: int) -> None:
    """Commit the window's next revision, unless the stored one was made from the same input.

    `set_up` is the journal position of the settings, inventory and survey to use.
    Events, stays and graph are each large, so each is released as soon as the next is made.
    """
    config = ConfigSnapshot.at(journal, set_up)
    settings, previous, current = (
        config.settings,
        store.before(window.start),
        store.at(window.start),
    )
    if _is_off_calendar(journal, window):
        return
    if current and journal.has_expired(window.start - settings.hold_ms, window.end):
        return  # Retention has taken some of its events, so it stays as it is.

    give_back_memory(LARGE_WORKER_MIB)
    observations = observe(journal, window, seq, config, carry_of(previous), known_of(previous))
    spectra = spectra_of(journal, window, seq, config.inventory)
    digest = _digest(observations, spectra, config, previous)
    if current and current.manifest["digest"] == digest and not current.manifest["failed"]:
        return
    if observations.refused:
        journal.commit(Commit(rejects=Counter({TOO_MANY_DEVICES: observations.refused})))
    revision = current.revision + 1 if current else 1
    summary = _summary(observations, spectra, config) | {"revision": revision}
    arrived = _first_arrival(current, summary["events"], revising=set_up < seq) or journal.now()

    timelines = build_timelines(observations, config, _state_of(previous, "roles"))
    present, aps = timelines.present, observations.aps
    if not (current or summary["events"] or present.any()):
        return  # It was within reach of an event, but nobody stayed that long.
    ids, labels, roles = nodes_of(observations, timelines)
    gathered = _gather(WindowInputs(observations, timelines, config, spectra, previous))
    nodes = {"devices": ids, "accounts": account_tokens(observations, timelines)}
    del observations
    give_back_memory(LARGE_WORKER_MIB)

    with store.committing(window.start, revision) as folder, WindowDraft(folder) as files:
        files.state("stays", {"carry": timelines.carry})
        files.state("roles", timelines.stored_roles())
        files.state("nodes", nodes)
        files.table("building_hours", [_building_hours(timelines, window, aps, settings.min_count)])
        files.table("stays", _stays(timelines, window, labels, [ap.name for ap in aps]))

        # What needs no graph is written first, and so is gone by the time that there is one.
        outcomes = {
            name: _store(name, _finished(name, gathered.pop(name)), previous, files)
            for name in list(gathered)
            if not ANALYSES[name].analyse
        }

        graph = graph_of(timelines, config)
        del timelines
        graph = graph.subgraph(present)
        files.table("edges", _edges(graph, window, labels))
        summary |= {"nodes": len(ids), "edges": graph.adjacency.nnz // 2, "capped": graph.capped}

        coverage = summary["coverage"]
        context = WindowContext(window, settings, ids, labels, roles, graph, previous, coverage)
        outcomes |= _analyse(context, gathered, files)
        for columns in outcomes.values():
            summary |= columns or {}
        summary["failed"] = ", ".join(n for n in ANALYSES if outcomes.get(n, {}) is None) or None
        origin = {"digest": digest, "arrived": arrived, "seq": seq, "set_up": set_up}
        write_summary(folder, summary | origin | {"files": files.names})


def _is_off_calendar(journal: Journal, window: Window) -> bool:
    """Whether a rebuild has changed the calendar since the window was queued."""
    return ConfigSnapshot.latest(journal).calendar.window_at(window.start) != window


def _summary(
    observations: Observations, spectra: list[MeanSpectrum], config: ConfigSnapshot
) -> dict[str, Any]:
    """The window's row of the `windows` table, as far as its events alone fill it."""
    return dict.fromkeys(SCHEMAS["windows"].names) | {
        "window": observations.window.start,
        "end": observations.window.end,
        "events": observations.count() + sum(spectrum.captures for spectrum in spectra),
        "coverage": observations.coverage(),
        "method": config.settings.method,
        "unknown_aps": _unknown_aps(observations, config),
        "refused": observations.refused,
    }


def _first_arrival(current: StoredWindow | None, events: int, *, revising: bool) -> int | None:
    """When the stored window's events arrived, or None if new ones were replayed into it.

    Retention counts from then, however often the window is revised or rebuilt.
    """
    if current and (revising or current.manifest["events"] >= events):
        return int(current.manifest["arrived"])
    return None


def _digest(
    observations: Observations,
    spectra: list[MeanSpectrum],
    config: ConfigSnapshot,
    previous: StoredWindow | None,
) -> str:
    settings = config.settings.for_digest()
    lineage = [previous.manifest["digest"], previous.manifest["failed"]] if previous else None
    return observations.digest(
        json.dumps([settings, observations.window, lineage]).encode(),
        config.inventory.to_bytes(),
        config.periods.known_by(config.calendar.local(observations.window.end).date()),
        config.survey if len(observations.events["scan"]) else b"",
        *(
            f"{s.ap.name} {s.captures}".encode() + s.mhz.tobytes() + s.mean_dbm.tobytes()
            for s in spectra
        ),
    )


def _unknown_aps(observations: Observations, config: ConfigSnapshot) -> str | None:
    if not config.inventory.aps:
        return None
    names = [ap.name for ap in observations.aps if not config.inventory.find(ap.name)]
    if (more := len(names) - _UNKNOWN_APS_LISTED) > 0:
        names[_UNKNOWN_APS_LISTED:] = [f"and {more} more"]
    return ", ".join(names) or None


def _tried(name: str, work: Callable[[], Result]) -> Result | Exception:
    for _ in range(_TRIES):
        try:
            return work()
        except DamagedFile:
            raise  # The file is repaired, and the whole window closed again.
        except Exception as error:
            log.exception("the %s analysis failed", name)
            failure = error
    return failure.with_traceback(None)


def _gather(inputs: WindowInputs) -> dict[str, Any]:
    """What each analysis that is on needs from the events, or the error that it met."""
    gathered = {}
    for name, analysis in ANALYSES.items():
        if name not in OPTIONAL_ANALYSES or name in inputs.config.settings.analyses:
            give_back_memory(LARGE_WORKER_MIB)
            gathered[name] = _tried(name, partial(analysis.gather, inputs))
    return gathered


def _finished(
    name: str, finish: Callable[[], AnalysisResult] | Exception
) -> AnalysisResult | Exception:
    return finish if isinstance(finish, Exception) else _tried(name, finish)


def _analyse(
    context: WindowContext, gathered: dict[str, Any], files: WindowDraft
) -> dict[str, dict[str, object] | None]:
    """What `_store` gives for each analysis."""
    outcomes = {}
    for name in list(gathered):
        result = gathered.pop(name)
        if (analyse := ANALYSES[name].analyse) and not isinstance(result, Exception):
            own = replace(context, gathered=result)
            result = _tried(name, partial(analyse, own, _state_of(context.previous, name)))
        if not isinstance(result, Exception):
            context.results[name] = result
        outcomes[name] = _store(name, result, context.previous, files)
        give_back_memory(LARGE_WORKER_MIB)
    return outcomes


def _store(
    name: str, result: AnalysisResult | Exception, previous: StoredWindow | None, files: WindowDraft
) -> dict[str, object] | None:
    """Queue an analysis's files, and return its columns of the summary.

    One that has failed gives None, keeps its previous state, and stops no other.
    """
    if isinstance(result, Exception):
        files.state(name, _state_of(previous, name))
        return None
    for table_name, parts in result.large_tables.items():
        files.table(table_name, parts)
    for table_name, rows in result.tables.items():
        files.table(table_name, [rows])
    files.state(name, result.state)
    return result.summary


def _state_of(window: StoredWindow | None, step: str) -> State:
    return window.state(step) if window else {}


def _stays(
    timelines: DeviceTimelines, window: Window, labels: pa.Array, aps: list[str]
) -> Iterator[pa.Table]:
    stays, node = timelines.presence.stays, timelines.present.cumsum() - 1
    for first in range(0, len(stays), _ENTRIES_A_PART // 2):
        part = stays[first : first + _ENTRIES_A_PART // 2]
        yield table(
            "stays",
            device=text(node[part["device"]], labels),
            ap=text(part["ap"], aps),
            start=part["start"].astype(np.int64) + window.start,
            end=part["end"].astype(np.int64) + window.start,
            ended_by=text(part["ended_by"], list(ENDINGS)),
        )


def _building_hours(
    timelines: DeviceTimelines, window: Window, aps: list[AccessPoint], min_count: int
) -> pa.Table:
    names = sorted({ap.building for ap in aps}, key=lambda name: name or "")
    numbers = {name: number for number, name in enumerate(names)}
    building_of_ap = np.array([numbers[ap.building] for ap in aps], np.int32)
    hour, building, devices = hourly_counts(timelines.presence.stays, building_of_ap)
    return table(
        "building_hours",
        ts=window.start + hour * HOUR_MS,
        building=text(building, names),
        devices=np.where(devices < min_count, np.nan, devices),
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
