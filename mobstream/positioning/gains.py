"""Learning how loud each AP is, from scans whose places nobody knows.

APs differ by 5 dB and more in power, antenna and the walls round them, which a path-loss model
takes for distance. Scans are summed by their two strongest APs, and no device or time is kept. Each
such mean scan stands for a patch of floor however long people sit there, so a busy desk counts no
more than a corridor. The gains are fitted to these by expectation-maximisation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mobstream.model.events import MINUTE_MS, Array
from mobstream.positioning.ap_layout import NEIGHBOURS, NO_AP, Heard
from mobstream.positioning.path_loss import PathLoss

MIN_APS = 3
"""A scan that hears fewer APs of its level says nothing about their gains."""
_PATCHES = 8  # For each strongest AP: by which neighbour is second, with the far ones as one.
_STEPS_A_DB = 4  # Sums are whole numbers, so that their order does not matter.
# A level is fitted again when its scans have grown by a share, within these limits. Set by hand.
_GROWTH, _LEAST_SCANS, _MOST_SCANS_AN_AP = 0.3, 20, 200
_REMEMBERED_SCANS = 400  # A fuller patch is halved, so that a replaced AP is learned anew.
# Chosen on the sites of benchmarks/unsurveyed.py.
_ROUNDS = 6
_HEARD_SHARE = 0.4  # Of a patch's scans, for an AP to be in its mean scan.
_HALF_WEIGHT_SCANS = 1.5
_SPREAD_SHARE = 0.75  # Of a posterior's variance, added to the squared distance from its centre.
_PRIOR_READINGS, _PRIOR_PATCHES = 1.3, 1.0  # That show no loudness, and no gain.

# An AP's gain, the minute from which it holds, and the gain before, for scans that were under way.
_GAIN = np.dtype([("gain_db", "<f8"), ("since", "<i8"), ("earlier_db", "<f8")])
_AP = np.dtype(
    [
        ("neighbours", "<i8", NEIGHBOURS),  # Their ids. With other neighbours, the rest is void.
        ("total", "<i4", (_PATCHES, NEIGHBOURS)),
        ("count", "<i4", (_PATCHES, NEIGHBOURS)),
        ("scans", "<i8"),
        ("fitted_scans", "<i8"),
        ("gain", _GAIN),
    ]
)
_MINUTE_KEY = -1


class GainHistory(NamedTuple):
    """The gains during a batch: `gains[p]` holds before `ends[p]`, and the last from then on."""

    ends: Array
    gains: Array

    def periods(self, ts: Array, most: int) -> Iterator[tuple[Array, Array]]:
        """Groups of up to `most` scans that share a period, with every AP's gain in it."""
        period = self.ends.searchsorted(ts, "right")
        for number in np.unique(period).tolist():
            scans = np.flatnonzero(period == number)
            for first in range(0, len(scans), most):
                yield scans[first : first + most], self.gains["gain_db"][number]

    def at(self, heard: Heard, ts: Array) -> Array:
        """The gain of each reading's AP at its scan's time."""
        scan = heard.scan
        gains = self.gains[self.ends.searchsorted(ts, "right")[scan], heard.ap]
        current = ts[scan] // MINUTE_MS >= gains["since"]
        return np.where(current, gains["gain_db"], gains["earlier_db"])


class Gains:
    """What a site's scans have shown. `stored` is what `changes` gave, by its negative keys.

    Gains change only between minutes of event time. So scans in time order meet the same gains
    however they are cut into batches.
    """

    def __init__(self, model: PathLoss, stored: dict[int, bytes] | None = None) -> None:
        self._model, self._layout, stored = model, model.layout, stored or {}
        layout = model.layout
        self._aps = np.zeros(len(layout), _AP)
        self._aps["neighbours"] = np.append(layout.ids, 0)[layout.neighbours]
        self._keys = (_MINUTE_KEY - 1 - layout.ids // 2).tolist()
        for ap, key in enumerate(self._keys):
            if stored.get(key, b"").startswith(self._aps["neighbours"][ap].tobytes()):
                self._aps[ap] = np.frombuffer(stored[key], _AP)[0]
        self._minute = int.from_bytes(stored.get(_MINUTE_KEY, b""), signed=True)
        self._changed = np.zeros(len(layout), bool)

    @property
    def gain_db(self) -> Array:
        return self._aps["gain"]["gain_db"]

    def history(self) -> GainHistory:
        """The gains as they stand."""
        return GainHistory(np.empty(0, np.int64), self._aps["gain"][None].copy())

    def learn(self, heard: Heard) -> None:
        """Take in scans all at once, with no regard to time."""
        self._add(*self._sorted(heard)[1:])
        for level in np.flatnonzero(self._new_scans()[0]).tolist():
            self._fit(level, 0, 3 * _ROUNDS)

    def follow(self, heard: Heard, ts: Array, last_ts: int) -> GainHistory:
        """Take in the scans, with ascending `ts`, of a batch that ends at `last_ts`."""
        ends, gains = [], [self._aps["gain"].copy()]
        scan, ap, patch, steps = self._sorted(heard)
        minute, level, first = ts[scan] // MINUTE_MS, self._layout.level[ap], 0
        while True:
            new, needed = self._new_scans()
            if (due := new >= needed).any():
                stop = max(int(minute.searchsorted(self._minute, "right")), first)
            else:
                stop = first + _enough(level[first:], needed - new)
                stop = int(minute.searchsorted(minute[stop - 1], "right")) if stop > first else stop
            if stop > first:
                self._add(ap[first:stop], patch[first:stop], steps[first:stop])
                self._minute, first = int(minute[stop - 1]), stop
            elif due.any() and last_ts // MINUTE_MS != self._minute:
                since = min(self._minute + 1, last_ts // MINUTE_MS)
                for each in np.flatnonzero(due).tolist():
                    self._fit(each, since, _ROUNDS)
                ends.append(since * MINUTE_MS)
                gains.append(self._aps["gain"].copy())
            else:
                return GainHistory(np.sort(np.array(ends, np.int64)), np.stack(gains))

    def changes(self) -> dict[int, bytes]:
        """What to store, of all that has changed since the last call."""
        aps = np.flatnonzero(self._changed).tolist()
        self._changed[:] = False
        changes = {self._keys[ap]: self._aps[ap].tobytes() for ap in aps}
        return changes and changes | {_MINUTE_KEY: self._minute.to_bytes(8, signed=True)}

    def _sorted(self, heard: Heard) -> tuple[Array, Array, Array, Array]:
        """The scans to learn from; their strongest AP and patch; and its neighbours' readings.

        A reading is in steps above −200 dBm, or 0 if there is none.
        """
        scan = np.flatnonzero(heard.sizes >= MIN_APS)
        heard = heard.take(scan)
        top, aps = heard.strongest(), len(self._layout)
        keys = np.append(heard.scan * aps + heard.ap, len(scan) * aps)
        near = self._layout.neighbours[top]
        wanted = np.arange(len(scan))[:, None] * aps + near
        slot = keys.searchsorted(wanted)
        steps = np.append((heard.rssi_dbm + 200) * _STEPS_A_DB, 0).round().astype(np.int32)[slot]
        steps *= (keys[slot] == wanted) & (near != NO_AP)
        patch = np.minimum(steps[:, 1:].argmax(axis=1), _PATCHES - 1)
        useful = np.count_nonzero(steps, axis=1) >= MIN_APS
        return scan[useful], top[useful], patch[useful], steps[useful]

    def _add(self, ap: Array, patch: Array, steps: Array) -> None:
        np.add.at(self._aps["total"], (ap, patch), steps)
        np.add.at(self._aps["count"], (ap, patch), (steps > 0).astype(np.int32))
        np.add.at(self._aps["scans"], ap, 1)
        self._changed[ap] = True

    def _new_scans(self) -> tuple[Array, Array]:
        """By level: the scans since its last fit, and how many call for the next."""
        level = self._layout.level
        scans, fitted = (np.bincount(level, self._aps[n]) for n in ("scans", "fitted_scans"))
        most = _MOST_SCANS_AN_AP * np.bincount(level)
        return scans - fitted, np.ceil(_GROWTH * fitted).clip(_LEAST_SCANS, most)

    def _fit(self, level: int, since: int, rounds: int) -> None:
        """Place the mean scans, take each AP's mean residual as its gain, and so on in turn."""
        model, own, aps = self._model, self._layout.on_level[level], self._aps
        heard, count = self._mean_scans(own)
        scan, ap, trust = heard.scan, heard.ap, count / (count + _HALF_WEIGHT_SCANS)
        number, gain_db = own.searchsorted(ap), self.gain_db[own]
        readings = heard.sizes + _PRIOR_READINGS
        patches = np.bincount(number, trust, len(own)) + _PRIOR_PATCHES
        for _ in range(rounds):
            found = model.place(heard, gain_db[number])
            square = np.abs(found.place[scan] - self._layout.place[ap]) ** 2
            square += _SPREAD_SHARE * found.spread_m[scan] ** 2
            excess_db = heard.rssi_dbm - model.expected_dbm(np.sqrt(square))
            loudness_db = np.bincount(scan, excess_db - gain_db[number]) / readings
            gain_db = (
                np.bincount(number, trust * (excess_db - loudness_db[scan]), len(own)) / patches
            )
        gain = aps["gain"]
        gain["earlier_db"][own], gain["gain_db"][own] = gain["gain_db"][own], gain_db.round(3)
        gain["since"][own], aps["fitted_scans"][own] = since, aps["scans"][own]
        total, count = aps["total"][own], aps["count"][own]
        kept = np.where(count[..., :1] > _REMEMBERED_SCANS, count // 2, count)
        aps["total"][own], aps["count"][own] = (total / count.clip(1) * kept).round(), kept
        self._changed[own] = True

    def _mean_scans(self, own: Array) -> tuple[Heard, Array]:
        """One for each patch of these APs that has scans, and the count behind each reading."""
        total, count = (self._aps[n][own].reshape(-1, NEIGHBOURS) for n in ("total", "count"))
        ap = self._layout.neighbours[own].repeat(_PATCHES, axis=0)
        total, count, ap = (table[count[:, 0] > 0] for table in (total, count, ap))
        patch, column = np.nonzero(count >= _HEARD_SHARE * count[:, :1])
        order = np.lexsort((ap[patch, column], patch))
        cells = patch[order], column[order]
        rssi_dbm = total[cells] / count[cells] / _STEPS_A_DB - 200
        starts = patch.searchsorted(np.arange(len(count) + 1))
        return Heard(starts, ap[cells], rssi_dbm), count[cells]


def _enough(level: Array, wanted: Array) -> int:
    """How many scans, on these levels, it takes until some level has `wanted`; or else all."""
    order = np.argsort(level, kind="stable")
    ranked = level[order]
    rank = np.arange(len(level)) - ranked.searchsorted(ranked) + 1
    return int(order[rank >= wanted[ranked]].min(initial=len(level) - 1)) + 1
