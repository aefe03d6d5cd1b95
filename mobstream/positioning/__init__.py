"""Positions from Wi-Fi scans, by their nearest neighbours in a survey."""

from typing import TYPE_CHECKING

from mobstream import lazy_exports

if TYPE_CHECKING:
    from mobstream.positioning.estimator import Locator
    from mobstream.positioning.radio_map import Located, RadioMap
    from mobstream.positioning.survey import Level, Survey
else:
    _HOMES = {
        "Level": "survey",
        "Survey": "survey",
        "Located": "radio_map",
        "RadioMap": "radio_map",
        "Locator": "estimator",
    }
    __getattr__ = lazy_exports(__name__, _HOMES)

__all__ = ["Level", "Located", "Locator", "RadioMap", "Survey"]
