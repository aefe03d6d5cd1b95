"""Clusters of signal profiles by shape, and what sets each apart from the rest of its fleet."""

from mobstream.signals.baseline import LEAST_SOURCES
from mobstream.signals.diagnosis import Diagnosis, diagnose
from mobstream.signals.fleet import LEAST_READINGS, RSSI, SPECTRUM, Fleet, rssi_fleet
from mobstream.signals.grids import spectrum_fleets
from mobstream.signals.wording import Findings, findings, frequency_span

__all__ = [
    "LEAST_READINGS",
    "LEAST_SOURCES",
    "RSSI",
    "SPECTRUM",
    "Diagnosis",
    "Findings",
    "Fleet",
    "diagnose",
    "findings",
    "frequency_span",
    "rssi_fleet",
    "spectrum_fleets",
]
