"""The `signals` analysis, from a window's signals to its table and the arrays behind the report."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mobstream.analysis import Analysis, AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.observations import MeanSpectrum
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, HOUR_MS
from mobstream.model.inventory import AccessPoint
from mobstream.model.state import State
from mobstream.results.tables import table, text
from mobstream.signals.diagnosis import Diagnosis, Findings, diagnose, findings
from mobstream.signals.fleet import LEAST_READINGS, RSSI, Fleet, rssi_fleet, spectrum_fleets
from mobstream.signals.reception import Reception, reception_of

KEPT_CENTROIDS = 10  # Of each fleet, for the report to draw. Set by hand.


def gather(inputs: WindowInputs) -> tuple[list[MeanSpectrum], list[AccessPoint], Reception]:
    """The spectra, and the APs with their clients' signal."""
    seen = inputs.observations
    events, ap = seen.events["assoc"], seen.ap_of_events()
    return inputs.spectra, seen.aps, reception_of(events, ap, len(seen.aps), seen.window)


def analyse(context: WindowContext, state: State) -> AnalysisResult:
    """Nothing is carried over from `state`. Cluster numbers run on from one fleet to the next."""
    rows: list[tuple[str, str, float, str | None]] = []
    kept: State = {}
    first = diagnosed = 0
    for fleet in _fleets(context):
        if (diagnosis := diagnose(fleet)) is None:
            rows += [(ap.name, fleet.profile.name, np.nan, None) for ap in fleet.sources]
            continue
        span = partial(_hours, context) if fleet.profile == RSSI else None
        found = findings(fleet, diagnosis, span)
        numbers = np.where(diagnosis.clusters < 0, np.nan, diagnosis.clusters + first)
        rows += [
            (ap.name, fleet.profile.name, number, finding)
            for ap, number, finding in zip(fleet.sources, numbers, found.sources, strict=True)
        ]
        arrays = _for_report(fleet, diagnosis, found, first)
        kept |= {f"{diagnosed}.{key}": array for key, array in arrays.items()}
        first, diagnosed = first + len(found.clusters), diagnosed + 1
    rows.sort(key=lambda row: row[0])
    each = np.arange(len(rows))
    made = table(
        "signals",
        window=context.window.start,
        ap=text(each, [row[0] for row in rows]),
        profile=text(each, [row[1] for row in rows]),
        cluster=np.array([row[2] for row in rows], float),
        finding=text(each, [row[3] for row in rows]),
    )
    return AnalysisResult({"signals": made}, kept)


def _fleets(context: WindowContext) -> Iterator[Fleet]:
    """Spectra band by band, then the client RSSI of the APs that sent none."""
    spectra, aps, reception = context.gathered
    yield from spectrum_fleets((s.ap, s.mhz, s.mean_dbm) for s in spectra)
    captured = {spectrum.ap.name for spectrum in spectra}
    least = max(LEAST_READINGS, context.settings.min_count)
    # A row goes out on a site topic, and would tell that an AP's only user had come.
    busy = np.flatnonzero(
        (reception.readings.sum(1) >= least) & (reception.devices >= context.settings.min_count)
    )
    if rest := [row for row in busy if aps[row].name not in captured]:
        sources = [aps[row] for row in rest]
        yield rssi_fleet(sources, reception.readings[rest], reception.mean_dbm[rest], least)


def _hours(context: WindowContext, first: int, stop: int) -> str:
    """By the local clock, which on two days a year is not the count of hours since midnight."""
    calendar = Calendar(context.settings.zone, context.settings.window_ms)
    start, end = (
        calendar.local(min(context.window.start + hour * HOUR_MS, context.window.end))
        for hour in (first, stop)
    )
    if calendar.length_ms > DAY_MS:
        return f"{start:%Y-%m-%d %H:%M}–{end:%Y-%m-%d %H:%M}"
    return f"{start:%H:%M}–{end:%H:%M}".replace("–00:00", "–24:00")


def _for_report(fleet: Fleet, diagnosis: Diagnosis, found: Findings, first: int) -> State:
    choice = diagnosis.choice
    return {
        "profile": np.array([fleet.profile.name]),
        "axis": fleet.axis,
        "wcss": choice.wcss,
        "f": choice.f,
        "k": np.array([choice.elbow, choice.stable, choice.f_rule]),
        "cross_table": choice.cross_table,
        "clusters": first + np.arange(len(found.clusters)),
        "sizes": np.bincount(diagnosis.clusters[diagnosis.clusters >= 0]),
        "findings": np.array([finding or "" for finding in found.clusters]),
        "centroids": diagnosis.centroids[:KEPT_CENTROIDS].astype(np.float32),
        "centroids_db": diagnosis.centroids_db[:KEPT_CENTROIDS].astype(np.float32),
    }


ANALYSIS = Analysis("signals", analyse, gather)
