"""Rows of `positions` for scans: by the radio map where it covers them, and else by the APs."""

import numpy as np

from mobstream.model.events import Array, Scans
from mobstream.model.ids import name_id
from mobstream.positioning.ap_layout import Heard
from mobstream.positioning.ap_places import AXES, ApPlaces
from mobstream.positioning.field import take
from mobstream.positioning.gains import Gains
from mobstream.positioning.memory import MemoryRows
from mobstream.positioning.path_loss import PathLoss, Placed
from mobstream.positioning.queue import POSITION, SOURCES, Positions
from mobstream.positioning.radio_map import RadioMap
from mobstream.positioning.thin_survey import ThinSurvey
from mobstream.positioning.tracking import Clouds, smooth

_NO_SOURCE = -1
# Of a path-loss position's `error_m`, the part that changes from scan to scan. The rest is the
# walls' doing, which no track removes, so a tracked position keeps its `error_m`.
_JITTER_SHARE = 0.5
_BLOCK_SCANS = 4096  # Compared with a thin survey's points at a time. Set by hand.


class ScanLocator:
    """For one inventory and radio map. `stored` is what `Gains.changes` has given.

    Without `mixing`, a radio map answers alone, as it does where it covers every AP.
    """

    def __init__(
        self, aps: ApPlaces, radio_map: RadioMap | None, stored: dict[int, bytes], mixing: bool
    ) -> None:
        self._aps, self._map = aps, radio_map
        self._thin: ThinSurvey | None = None
        self._gains: Gains | None = None
        if radio_map:
            ids = [[name_id(name) if name else -1 for name in level] for level in radio_map.levels]
            self._level_ids = np.array(ids, np.int64)
        if len(aps.layout) and (mixing or not radio_map):
            self._model = PathLoss(aps.layout)
            self._thin = ThinSurvey(radio_map.survey, self._model) if radio_map else None
            if not (self._thin and self._thin.covered.all()):
                self._gains = Gains(self._model, stored)
                self._history = self._gains.history()

    @property
    def learns(self) -> bool:
        return self._gains is not None

    def learn(self, scans: Scans, ts: Array, last_ts: int) -> dict[int, bytes]:
        """Learn from a batch, which ends at `last_ts`, before it is located; say what to store."""
        assert self._gains
        order = np.argsort(ts, kind="stable")
        self._history = self._gains.follow(
            self._aps.layout.heard(scans).take(order), ts[order], last_ts
        )
        return self._gains.changes()

    def locate(
        self, scans: Scans, ts: Array, memory: MemoryRows | None, device: Array
    ) -> tuple[Array, Positions]:
        """Which scans have a position, and their rows, with no time or device.

        With `memory`, scan `i` is tracked by the row `memory[device[i]]`, which is updated.
        """
        if not self._gains:
            rows = self._by_map(scans, ts, memory, device)
        else:
            heard, rows = self._aps.layout.heard(scans), np.empty(len(scans), POSITION)
            by_map = np.zeros(len(scans), bool)
            if self._thin:
                by_map = np.append(self._thin.covered, True)[heard.strongest()]
            for turn in _turns(device, by_map) if memory is not None else [np.arange(len(scans))]:
                if len(own := turn[by_map[turn]]):
                    rows[own] = self._by_map(take(scans, own), ts[own], memory, device[own])
                if len(own := turn[~by_map[turn]]):
                    part = (take(scans, own), heard.take(own), ts[own])
                    rows[own] = self._by_aps(*part, memory, device[own])
        known = np.flatnonzero(rows["source"] != _NO_SOURCE)
        return known, rows.take(known)

    def _by_map(
        self, scans: Scans, ts: Array, memory: MemoryRows | None, device: Array
    ) -> Positions:
        assert self._map
        if memory is None:
            found = self._map.locate(scans)
        else:
            offsets, tracks = memory["offset"].copy(), memory["track"].copy()
            found = self._map.follow(scans, ts, device, offsets, tracks)
            memory["offset"], memory["track"] = offsets, tracks
        rows = np.empty(len(scans), POSITION)
        rows["source"] = np.where(found.level >= 0, SOURCES.index("scan"), _NO_SOURCE)
        for axis, values in zip(
            AXES, self._map.survey.coordinates(found.x, found.y).T, strict=True
        ):
            rows[axis] = values.round(6 if axis in "xy" else 8)
        rows["error_m"] = found.error_m.round(6)
        rows["building"], rows["floor"] = self._level_ids[found.level].T
        return rows

    def _by_aps(
        self, scans: Scans, heard: Heard, ts: Array, memory: MemoryRows | None, device: Array
    ) -> Positions:
        rows, known = np.zeros(len(scans), POSITION), np.flatnonzero(heard.sizes)
        rows["source"] = _NO_SOURCE
        heard, ts = heard.take(known), ts[known]
        found = self._model.place(heard, self._history.at(heard, ts))
        surveyed = np.zeros(len(known), bool)
        if self._map and self._thin:
            for own, gain_db in self._history.periods(ts, _BLOCK_SCANS):
                mapped, distance = self._map.match(take(scans, known[own]))
                part = Placed(*(column[own] for column in found))
                part = self._thin.improve(part, mapped, distance, gain_db)
                found.place[own], found.error_m[own] = part.place, part.error_m
                surveyed[own] = mapped.level >= 0
        place = found.place
        if memory is not None:
            # Numbered after the radio map's levels, since a track cannot pass between their frames.
            level = self._aps.layout.level[found.ap] + (len(self._map.levels) if self._map else 0)
            x, y, tracks = place.real.copy(), place.imag.copy(), memory["track"].copy()
            clouds = Clouds.of_answers(len(x), 1)
            smooth(tracks, device[known], ts, clouds, level, x, y, _JITTER_SHARE * found.error_m)
            memory["track"], place = tracks, x + 1j * y
        rows[known] = self._aps.near(found.ap, place, found.error_m)
        rows["source"][known[surveyed]] = SOURCES.index("scan")
        return rows


def _turns(device: Array, by_map: Array) -> list[Array]:
    """Cut scans, by device and time, into groups in which each device keeps to one method."""
    changes = np.append(0, by_map[1:] != by_map[:-1]).cumsum()
    turn = changes - changes[device.searchsorted(device)]
    order = np.argsort(turn, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(turn[order])) + 1)
