"""A new detector needs only its class and its declaration, and starts with empty state."""

from mobstream.alerts import declarations
from mobstream.alerts.crowds import PlaceDetector
from mobstream.alerts.declarations import Detector
from mobstream.alerts.detectors import Finding, WindowDetector
from tests.support.field import at, join, leave, stay


class Declared(Detector):
    def load(self):
        return globals()[self.code]


class LongDay(WindowDetector):
    def score(self, evidence):
        return evidence.history.places.total(evidence.history.places.hours)

    def explain(self, evidence, device):
        return Finding(f"stayed for {self.score(evidence)[device]:.0f} hours")


class Full(PlaceDetector):
    lasts_min = 1

    def score(self, minutes):
        return minutes.occupancy.devices * (minutes.occupancy.level == 0)

    def explain(self, minutes, row, place):
        return self.declared.severity, "is full"


def test_a_window_detector_can_be_added_to_a_site_that_has_history(field, monkeypatch):
    site = field().replay([stay("01:00", name, "A", 3600) for name in "ab"])
    added = Declared("long_day", "long_day", "info", 0.02, 12.0, "LongDay")
    detectors = (*declarations.WINDOW_DETECTORS, added)
    monkeypatch.setattr("mobstream.alerts.analysis.WINDOW_DETECTORS", detectors)
    site.replay([stay(at("01:00", 1), "a", "A", 15 * 3600), stay(at("01:00", 1), "b", "A", 3600)])
    [alert] = site.rows("alerts")
    assert (alert["kind"], alert["subject"]) == ("long_day", "a")
    assert alert["reason"].endswith("stayed for 15 hours.")


def test_a_place_detectors_alert_lasts_through_a_restart_until_its_score_falls(field, monkeypatch):
    added = Declared("full", "full", "warning", 1.0, 5.5, "Full")
    monkeypatch.setattr("mobstream.alerts.live.PLACE_DETECTORS", (added,))
    site = field(live=True).publish(*(join("09:00", n, "A") for n in range(6)))
    site.publish(join("09:05", "x", "B")).checkpoint().restart()
    assert [(row["reason"], row["end"]) for row in site.rows("alerts")] == [("A is full.", None)]
    site.publish(*(leave("09:10", n, "A") for n in range(3)), join("09:20", "x", "B"))
    assert [row["end"][11:16] for row in site.rows("alerts")] == ["09:10"]
