"""Positions from Wi-Fi scans, by their nearest neighbours in a survey."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mobstream.positioning.estimator import Locator
    from mobstream.positioning.radio_map import Located, RadioMap
    from mobstream.positioning.survey import Level, Survey
else:
    # Each loads at its first use, so that a command which only lists tables loads no library.
    _HOMES = {
        "Level": "survey",
        "Survey": "survey",
        "Located": "radio_map",
        "RadioMap": "radio_map",
        "Locator": "estimator",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


__all__ = ["Level", "Located", "Locator", "RadioMap", "Survey"]
