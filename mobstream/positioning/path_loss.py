"""Placing a scan by how signals fade with distance from APs whose places are known.

A device at distance d from an AP, f floors away, is expected to read

    P + gain − n log₁₀ d − F f^0.7 + b + e log₁₀(d / 10 m)

where the loudness b and the extra slope e belong to the scan, and are integrated out. The answer is
the centre of the posterior over candidate places round the strongest AP of the likeliest floor.
Where that is wide, the model knows little, and the answer is drawn to the APs that were heard.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mobstream.kernels import inner, kernel
from mobstream.kernels.fast_math import decay, log
from mobstream.model.events import Array
from mobstream.positioning.ap_layout import NO_AP, SAME_PLACE_M, ApLayout, Heard
from mobstream.positioning.neighbours import centre


class Constants(NamedTuple):
    """Chosen on the sites of benchmarks/unsurveyed.py."""

    at_one_metre_dbm: float = -36.0
    decade_db: float = 26.5
    floor_db: float = 18.0
    height_m: float = 2.4
    noise_db: float = 6.3
    """Of a reading 10 dB under the scan's strongest. It grows by `noise_growth` a dB below."""
    noise_growth: float = 0.024
    loudness_db: float = 3.5
    slope_db: float = 8.0
    unheard_cost: float = 1.7
    """The most that log L loses for an AP that should have been heard."""
    stray: float = 0.15
    """How far people are from the lines between neighbouring APs, in spacings."""
    doubt_m: float = 22.0
    """At this spread, the answer is halfway to the weighted mean of the APs heard."""


_CANDIDATES = 256
_REACH_SPACINGS, _LEAST_REACH_M = 2.0, 30.0
_STOREY_M, _OTHER_FLOOR_NOISE = 3.5, 1.2
_FREEDOM = 4.0
_UNHEARD_FROM_DB, _UNHEARD_OVER_DB = 5.0, 15.0
_LINK_SPACINGS = 1.3
_NEAR_AP_POWER, _NEAR_AP_M = 0.4, 3.0
_VOTE_DB, _MEAN_DB = 20.0, 15.0  # So much stronger, an AP has ten times the weight.
_FARTHEST_M = 150.0  # An AP farther from the strongest one is taken to be listed wrongly.
_USUAL_APS, _HEAT_POWER = 6, 0.3  # Errors of many APs are not independent, so L is tempered.
# error = scale · spread^power · exp(rival · the second level's share of the first one's vote)
_ERROR_SCALE, _ERROR_POWER, _RIVAL = 2.42, 0.52, 1.15
_ONE_PLACE_FACTOR = 1.18  # On the error of a scan whose APs are all in one place.
_HALF_LOG10_E = 0.5 / math.log(10)

# A sunflower on the unit disc that is densest at its middle, and the log of each seed's area.
_RANK = np.arange(_CANDIDATES) + 0.5
SUNFLOWER = (_RANK / _CANDIDATES) ** 0.75 * np.exp(1j * _RANK * math.pi * (3 - 5**0.5))
_LOG_AREA = np.log(_RANK) / 2


class Placed(NamedTuple):
    """Where each scan was taken. One that hears no AP of the layout has `NO_AP` and NaN."""

    ap: Array
    """The strongest AP on its level."""
    place: Array
    """On that AP's plane."""
    spread_m: Array
    """The RMS distance of the posterior from its mean."""
    error_m: Array
    """About 70% of true positions lie within it."""


class _Site(NamedTuple):
    place: Array
    plane: Array
    level: Array
    storey: Array
    neighbours: Array
    reach_m: Array
    prior: Array
    east: Array
    north: Array
    constants: Constants


class PathLoss:
    """The candidate places round each AP of a layout, with their prior."""

    def __init__(self, layout: ApLayout, constants: Constants = Constants()) -> None:  # noqa: B008
        self.layout, self.constants = layout, constants
        self.reach_m = np.maximum(_REACH_SPACINGS * layout.spacing_m, _LEAST_REACH_M)
        self.prior = np.empty((len(layout), _CANDIDATES), np.float32)
        """The log weight of the place `reach_m[ap] * SUNFLOWER[c]` from each AP."""
        around = (layout.place, layout.neighbours, layout.spacing_m, self.reach_m)
        _fill_prior(around, SUNFLOWER, constants.stray, self.prior)
        self.prior += _LOG_AREA.astype(np.float32)
        where = (layout.place, layout.plane, layout.level, layout.storey, layout.neighbours)
        pattern = (SUNFLOWER.real.copy(), SUNFLOWER.imag.copy())
        self._site = (*where, self.reach_m, self.prior, *pattern, constants)

    def expected_dbm(self, distance_m: Array) -> Array:
        """At this distance over the floor from an AP of no gain."""
        c = self.constants
        slant_m = np.hypot(distance_m, c.height_m)
        return np.asarray(c.at_one_metre_dbm - c.decade_db * np.log10(slant_m))

    def place(self, heard: Heard, gain_db: Array | float = 0.0) -> Placed:
        """Place each scan by itself. `gain_db` is that of each reading's AP."""
        scans = len(heard.starts) - 1
        found = (
            np.full(scans, NO_AP),
            np.full(scans, np.nan, complex),
            *np.full((2, scans), np.nan),
        )
        _place(self._site, (heard.starts, heard.ap, heard.rssi_dbm - gain_db), found)
        return Placed(*found)


@kernel
def _fill_prior(around: Any, pattern: Array, stray: float, prior: Array) -> None:
    """APs hang where people go, so a place is likely near the line between two neighbours."""
    place, neighbours, spacing_m, reach_m = around
    for ap in range(len(place)):
        near = neighbours[ap][neighbours[ap] != NO_AP]
        candidates = place[ap] + reach_m[ap] * pattern
        to_line, to_ap = np.full((2, len(pattern)), np.inf)
        for i, a in enumerate(near):
            for b in near[: i + 1]:
                line = place[b] - place[a]
                if abs(line) > _LINK_SPACINGS * max(spacing_m[a], spacing_m[b]):
                    continue
                length = max(line.real**2 + line.imag**2, 1e-9)
                for c in range(len(pattern)):
                    step = candidates[c] - place[a]
                    off = step - line * min(max((step * line.conjugate()).real / length, 0), 1)
                    to_line[c] = min(to_line[c], off.real**2 + off.imag**2)
                    to_ap[c] = min(to_ap[c], step.real**2 + step.imag**2)
        # Student's t with three degrees of freedom.
        prior[ap] = -2 * np.log1p(to_line / (3 * (stray * spacing_m[ap]) ** 2))
        prior[ap] -= _NEAR_AP_POWER * np.log(np.sqrt(to_ap) + _NEAR_AP_M)


@kernel
def _place(columns: Any, heard: Any, found: Any) -> None:
    site = _Site(*columns)
    starts, aps, rssi_dbm = heard
    anchor, place, spread_m, error_m = found
    votes = np.zeros(len(site.level))
    sums, fit = np.empty((5, _CANDIDATES)), np.empty((3, _CANDIDATES))
    for scan in range(len(anchor)):
        ap, dbm = aps[starts[scan] : starts[scan + 1]], rssi_dbm[starts[scan] : starts[scan + 1]]
        if not len(ap):
            continue
        top, rival = _elect(site.level, ap, dbm, votes)
        count, weakest_dbm, farthest_m = _score_heard(site, ap, dbm, top, sums, fit)
        _score_unheard(site, ap, ap[top], weakest_dbm, fit)
        _normalise(fit[0], site.prior[ap[top]], (count / _USUAL_APS) ** _HEAT_POWER)
        east, north, spread = centre(site.east, site.north, fit[0])
        step, spread = site.reach_m[ap[top]] * complex(east, north), site.reach_m[ap[top]] * spread
        scale = _ERROR_SCALE * math.exp(_RIVAL * rival)
        if farthest_m < SAME_PLACE_M:  # Nothing shows a direction, so the answer is the AP.
            step, spread, scale = 0j, math.hypot(spread, abs(step)), scale * _ONE_PLACE_FACTOR
        doubt = spread**2 / (spread**2 + site.constants.doubt_m**2)
        step += doubt * (_mean_step(site, ap, dbm, top) - step)
        anchor[scan], place[scan] = ap[top], site.place[ap[top]] + step
        spread_m[scan], error_m[scan] = spread, scale * max(spread, SAME_PLACE_M) ** _ERROR_POWER


@inner
def _mean_step(site: _Site, ap: Array, rssi_dbm: Array, top: int) -> complex:
    """From the strongest AP to the weighted mean of those heard on its level."""
    step, total = 0j, 0.0
    for i in range(len(ap)):
        away = site.place[ap[i]] - site.place[ap[top]]
        if site.level[ap[i]] == site.level[ap[top]] and abs(away) <= _FARTHEST_M:
            weight = 10 ** (rssi_dbm[i] / _MEAN_DB)
            step, total = step + weight * away, total + weight
    return step / total


@inner
def _elect(level: Array, ap: Array, rssi_dbm: Array, votes: Array) -> tuple[int, float]:
    """The strongest reading of the level with most amplitude, and the next level's share of that.

    `votes` is left all zero.
    """
    for i in range(len(ap)):
        votes[level[ap[i]]] += 10 ** (rssi_dbm[i] / _VOTE_DB)
    top = 0
    for i in range(len(ap)):
        if (votes[level[ap[i]]], rssi_dbm[i]) > (votes[level[ap[top]]], rssi_dbm[top]):
            top = i
    won, second = votes[level[ap[top]]], 0.0
    votes[level[ap[top]]] = 0
    for i in range(len(ap)):
        second, votes[level[ap[i]]] = max(second, votes[level[ap[i]]]), 0
    return top, second / won


@inner
def _score_heard(
    site: _Site, ap: Array, rssi_dbm: Array, top: int, sums: Array, fit: Array
) -> tuple[int, float, float]:
    """Fill `fit` with log L, b and e, by candidate.

    b and e are a ridge regression of the residuals r on x = log₁₀(d / 10 m), with the normal matrix
    M and the weighted sum of squares q. Integrating them out, and the scale of the noise too, gives
    for m readings

        log L = −(ν + m)/2 · log(1 + q/ν) − ½ log det M

    Return m, the weakest reading, and the distance from the strongest AP to the farthest.
    """
    k, anchor = site.constants, ap[top]
    reach_m, total, count, weakest_dbm = site.reach_m[anchor], k.loudness_db**-2, 0, math.inf
    farthest_m = 0.0
    for row in range(len(sums)):
        for c in range(_CANDIDATES):
            sums[row, c] = 0
    for i in range(len(ap)):
        away = site.place[ap[i]] - site.place[anchor]
        if site.plane[ap[i]] != site.plane[anchor] or abs(away) > _FARTHEST_M:
            continue
        floors = abs(site.storey[ap[i]] - site.storey[anchor])
        noise_db = k.noise_db * math.exp(k.noise_growth * (rssi_dbm[top] - rssi_dbm[i] - 10))
        w = (noise_db * (_OTHER_FLOOR_NOISE if floors else 1.0)) ** -2
        total, count, weakest_dbm = total + w, count + 1, min(weakest_dbm, rssi_dbm[i])
        farthest_m = max(farthest_m, abs(away))
        up = k.height_m**2 + (_STOREY_M * floors) ** 2
        excess_db = rssi_dbm[i] - k.at_one_metre_dbm + k.decade_db + k.floor_db * floors**0.7
        for c in range(_CANDIDATES):
            dx, dy = reach_m * site.east[c] - away.real, reach_m * site.north[c] - away.imag
            square = dx * dx + dy * dy + up
            x = log(square) * _HALF_LOG10_E - 1
            r = excess_db + k.decade_db * x
            sums[0, c] += w * r
            sums[1, c] += w * r * r
            sums[2, c] += w * x
            sums[3, c] += w * x * x
            sums[4, c] += w * x * r
    slope_precision = k.slope_db**-2
    for c in range(_CANDIDATES):
        r, rr, x, xx, xr = sums[0, c], sums[1, c], sums[2, c], sums[3, c], sums[4, c]
        xx += slope_precision
        det = total * xx - x * x
        b, e = (xx * r - x * xr) / det, (total * xr - x * r) / det
        q = rr - b * r - e * xr
        fit[0, c] = -(_FREEDOM + count) / 2 * log(1 + q / _FREEDOM) - log(det) / 2
        fit[1, c], fit[2, c] = b, e
    return count, weakest_dbm, farthest_m


@inner
def _score_unheard(site: _Site, ap: Array, anchor: int, weakest_dbm: float, fit: Array) -> None:
    """Charge for each neighbour that is missing, where it would beat the weakest reading.

    The charge is bounded, since APs die and scans skip them.
    """
    k, reach_m = site.constants, site.reach_m[anchor]
    margin_db = k.at_one_metre_dbm - k.decade_db - weakest_dbm - _UNHEARD_FROM_DB
    for other in site.neighbours[anchor]:
        missing = other != NO_AP
        for i in range(len(ap)):
            missing &= ap[i] != other
        if not missing:
            continue
        away = site.place[other] - site.place[anchor]
        for c in range(_CANDIDATES):
            dx, dy = reach_m * site.east[c] - away.real, reach_m * site.north[c] - away.imag
            square = dx * dx + dy * dy + k.height_m * k.height_m
            x = log(square) * _HALF_LOG10_E - 1
            over_db = margin_db + fit[1, c] + (fit[2, c] - k.decade_db) * x
            fit[0, c] -= k.unheard_cost * min(max(over_db * (1 / _UNHEARD_OVER_DB), 0.0), 1.0)


@inner
def _normalise(score: Array, prior: Array, heat: float) -> None:
    """Turn log L into the posterior."""
    best, total = -math.inf, 0.0
    for c in range(_CANDIDATES):
        score[c] = score[c] / heat + prior[c]
        best = max(best, score[c])
    for c in range(_CANDIDATES):
        score[c] = decay(best - score[c])
    for c in range(_CANDIDATES):
        total += score[c]
    for c in range(_CANDIDATES):
        score[c] /= total
