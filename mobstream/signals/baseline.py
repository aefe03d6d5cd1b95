"""A fleet's usual shape, what each source has left over from it, and how noisy that is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mobstream.events import Array

LEAST_SOURCES = 3
"""Of two that differ, neither is the odd one."""
MAD_TO_SIGMA = 1.4826
_MOST_TYPICAL = 128
_LEAST_NOISE_DB = 0.1
_HOURLY_DRIFT_DB = 1.0


@dataclass(frozen=True)
class Baseline:
    """Arrays of sources by bins, but for `offsets_db`."""

    filled_db: Array
    """The levels, with the usual shape at the source's own level in place of unknown ones."""
    offsets_db: Array
    """Each source's level above the fleet's."""
    residuals_db: Array
    weights: Array
    """1 / variance. Both this and the residual are 0 where there is nothing to compare."""
    typical_db: Array
    """The residuals of the spectra nearest to the usual shape. No rows for client RSSI."""

    @cached_property
    def offset_spread_db(self) -> float:
        return float(MAD_TO_SIGMA * np.median(np.abs(self.offsets_db)))

    @cached_property
    def persistence(self) -> float:
        """The correlation of neighbouring bins' residuals, from their signs: sin(π τ / 2)."""
        agreeing = np.sign(self.residuals_db[:, 1:] * self.residuals_db[:, :-1])
        return float(np.sin(np.pi / 2 * agreeing.sum() / max(1, np.count_nonzero(agreeing))))


def baseline(levels_db: Array, readings: Array | None) -> Baseline:
    """level = usual shape + offset + residual, by medians, so that faults do not move the shape."""
    centred = levels_db - median(levels_db, 1)[:, None]
    usual = median(centred, 0)
    typical = np.empty(0, np.intp)
    if readings is None:
        # The nearer half gives the healthy shape even where most sources have some fault.
        nearest = np.nanmean(np.abs(centred - usual), 1).argsort(kind="stable")
        nearer = median(centred[nearest[: max(LEAST_SOURCES, len(nearest) // 2)]], 0)
        usual = np.where(np.isnan(nearer), usual, nearer)
        typical = nearest[: max(2, len(nearest) // 2) : 1 + len(nearest) // 2 // _MOST_TYPICAL]
    offsets = median(levels_db - usual, 1)
    expected = offsets[:, None] + np.nan_to_num(usual)
    known = ~np.isnan(levels_db)
    residuals = np.where(known.sum(0) >= LEAST_SOURCES, levels_db - expected, np.nan)
    if readings is None:
        variances = _spectrum_variances(residuals, typical)
    else:
        variances = _rssi_variances(residuals, readings)
    weights = np.where(np.isnan(residuals), 0, 1 / variances)
    residuals = np.nan_to_num(residuals)
    filled = np.where(known, levels_db, expected)
    return Baseline(filled, offsets - np.median(offsets), residuals, weights, residuals[typical])


def median(values: Array, axis: int) -> Array:
    """As `nanmedian`, but faster, and NaN without a warning where nothing is known."""
    count = (~np.isnan(values)).sum(axis, keepdims=True)
    middle = np.concatenate([(count - 1) // 2, count // 2], axis)
    return np.asarray(np.take_along_axis(np.sort(values, axis), middle, axis).mean(axis))


def _spectrum_variances(residuals: Array, typical: Array) -> Array:
    """From the steps between bins, which a fault hardly changes; more if the tails are heavy."""
    sigma = MAD_TO_SIGMA * median(np.abs(np.diff(residuals)), 1) / np.sqrt(2)
    sigma = np.fmax(sigma, _LEAST_NOISE_DB)
    peaks = np.nan_to_num(np.abs(residuals[typical])).max(1) / sigma[typical]
    heaviness = max(1, np.median(peaks) / np.sqrt(2 * np.log(residuals.shape[1])))
    return np.asarray((sigma[:, None] * heaviness) ** 2)


def _rssi_variances(residuals: Array, readings: Array) -> Array:
    """c / readings + drift². The fleet gives c, since feeds differ in readings per client."""
    scaled = np.abs(residuals) * np.sqrt(readings)
    scaled = scaled[scaled > 0]  # Leaves out each AP's median hour too, which fits by design.
    per_reading = (MAD_TO_SIGMA * np.median(scaled)) ** 2 if len(scaled) > len(residuals) else 0
    return np.asarray(per_reading / np.maximum(readings, 1) + _HOURLY_DRIFT_DB**2)
