"""Positions from Wi-Fi scans, by their nearest neighbours in a survey."""

from importlib import import_module
from typing import TYPE_CHECKING

from mobstream.positioning.survey import Level, Survey

if TYPE_CHECKING:
    from mobstream.positioning.estimator import Locator
    from mobstream.positioning.radio_map import Located, RadioMap
else:
    # Importing numba takes longer than most commands that only read or store a survey.
    _COMPILED = {"Located": "radio_map", "Locator": "estimator", "RadioMap": "radio_map"}

    def __getattr__(name: str) -> object:
        if name not in _COMPILED:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_COMPILED[name]}"), name)


__all__ = ["Level", "Located", "Locator", "RadioMap", "Survey"]
