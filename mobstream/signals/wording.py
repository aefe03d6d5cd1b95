"""A diagnosis as sentences that tell a technician what to look at, and where."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from mobstream.events import Array
from mobstream.inventory import AccessPoint
from mobstream.signals.departures import Departure
from mobstream.signals.diagnosis import Diagnosis
from mobstream.signals.fleet import RSSI, Fleet
from mobstream.signals.places import place_of, whereabouts

_MOST_NAMED = 5

SpanName: TypeAlias = Callable[[int, int], str]
"""Names the bins from a first to a stop, which is left out."""


@dataclass(frozen=True)
class Findings:
    """None stands for healthy."""

    sources: list[str | None]
    clusters: list[str | None]


def frequency_span(mhz: Array, first: int, stop: int) -> str:
    """
    >>> frequency_span(np.array([2400, 2400.5, 2401]), 0, 2)
    '2400–2400.5 MHz'
    """
    ends = (np.format_float_positional(float(mhz[i]), 3, trim="-") for i in (first, stop - 1))
    return "–".join(dict.fromkeys(ends)) + " MHz"


def findings(fleet: Fleet, diagnosis: Diagnosis, span: SpanName | None = None) -> Findings:
    """A source's finding has its own figures, and its cluster's members and whereabouts."""
    name = span or (lambda first, stop: frequency_span(fleet.axis, first, stop))
    subject = "client RSSI" if fleet.profile.name == RSSI.name else "level"
    sources: list[str | None] = [None] * len(fleet.sources)
    clusters: list[str | None] = []
    for label, shared in enumerate(diagnosis.cluster_departures):
        members = np.flatnonzero(diagnosis.clusters == label).tolist()
        faulty = [i for i in members if diagnosis.departures[i]]
        company = _company([fleet.sources[i] for i in faulty], fleet) if shared else ""
        clusters.append(f"{_what(shared, subject, name)}; {company}" if shared else None)
        for i in faulty:
            what = _what(diagnosis.departures[i], subject, name)
            if np.nanmax(fleet.levels_db[i]) == np.nanmin(fleet.levels_db[i]):
                what = f"flat at {np.nanmax(fleet.levels_db[i]):.1f} dB throughout, so {what}"
            sources[i] = f"{what}; {company or _company([fleet.sources[i]], fleet)}"
    return Findings(sources, clusters)


def _what(terms: list[Departure], subject: str, name: SpanName) -> str:
    phrases = []
    for term in terms:
        size, span = f"{abs(term.db):.1f} dB", name(term.first, term.stop)
        if term.tilt:
            phrases.append(f"tilted {'up' if term.db > 0 else 'down'} by {size} across {span}")
        else:
            phrases.append(f"{size} {'above' if term.db > 0 else 'below'} the rest at {span}")
    return f"{subject} {' and '.join(phrases)}"


def _company(members: list[AccessPoint], fleet: Fleet) -> str:
    if len(members) == 1:
        place = place_of(members[0])
        return f"only {members[0].name}" + (f", in {place}" if place else "")
    names = sorted(ap.name for ap in members)
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    listed = ", ".join(names[:_MOST_NAMED]) + more
    return f"{len(names):,} sources ({listed}), {whereabouts(members, fleet.sources)}"
