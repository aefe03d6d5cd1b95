"""Every detector, declared once. A command that needs only the kinds of alert imports just this.

Shares and floors were set by hand; benchmarks/alerts.py and live_alerts.py measure what they give.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from mobstream.model.alert import CRITICAL, INFO, OTHER_KINDS, WARNING


class Detector(NamedTuple):
    """A detector's declaration: what it raises, how readily, and where its code is."""

    name: str
    """The key of its stored state. A detector with a new name starts empty."""
    kind: str
    severity: str
    budget_share: float
    """Its part of the false alarms that window detectors, or live ones, may raise."""
    floor: float
    """Its lowest threshold at the default budget, in the unit of its score."""
    code: str
    """The class that scores, explains and learns, as `module:Class` within this package."""

    def load(self) -> Any:
        """Import its class."""
        return resolve_name(f"{__package__}.{self.code}")


WINDOW_DETECTORS = (
    Detector("clone", "clone", WARNING, 0.15, 4.0, "detectors:Clone"),
    Detector("swapped_places", "identity_swap", WARNING, 0.15, 0.75, "detectors:SwappedPlaces"),
    Detector("swapped_contacts", "identity_swap", WARNING, 0.75, 1.0, "detectors:SwappedContacts"),
    Detector("new_place", "new_place", INFO, 0.28, 4.0, "detectors:NewPlace"),
    Detector("remote_place", "new_place", INFO, 0.3, 4.75, "detectors:RemotePlace"),
    Detector("importance", "importance_jump", INFO, 0.03, 7.0, "detectors:ImportanceJump"),
    Detector("mobility", "mobility_jump", INFO, 0.03, 7.0, "detectors:MobilityJump"),
)
"""Of those that fire for a device, the first raises the alert. A device is judged by places or by
contacts, and the shares of either way add up to less than 1. An alert has the severity that is
declared here only if its score is overwhelming, and is `info` otherwise."""

DEVICE_DETECTORS = {
    "assoc": (
        Detector("assoc_overlap", "clone", CRITICAL, 0.5, 1.0, "travel:Overlap"),
        Detector("assoc_returns", "clone", CRITICAL, 0.5, 4.0, "travel:Returns"),
        Detector("assoc_speed", "impossible_travel", WARNING, 0.5, 1.0, "travel:Speed"),
    ),
    "gps": (
        Detector("gps_returns", "clone", WARNING, 0.5, 8.0, "travel:Returns"),
        Detector("gps_speed", "impossible_travel", INFO, 0.5, 1.0, "travel:Speed"),
    ),
}
"""The live detectors of devices, by the kind of event, each with its worst severity."""

PLACE_DETECTORS = (
    Detector("surge", "surge", WARNING, 0, 1.0, "crowds:Surge"),
    Detector("over_capacity", "over_capacity", WARNING, 0, 1.0, "crowds:OverCapacity"),
    Detector("overload", "overload", INFO, 0, 1.0, "crowds:Overload"),
)
"""The live detectors of places. Their thresholds are their floors, whatever the budget."""

_ALL = (*WINDOW_DETECTORS, *sum(DEVICE_DETECTORS.values(), ()), *PLACE_DETECTORS)
_OF_SOURCES = ("ap_silent", "feed_silent", "flapping")
KINDS = tuple(sorted({*(detector.kind for detector in _ALL), *_OF_SOURCES, *OTHER_KINDS}))
"""Every kind of alert."""
