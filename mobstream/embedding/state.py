"""What one window hands to the next: each device's latest vector."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mobstream.model.events import DAY_MS, Array

DIMENSIONS = 50  # As in the paper that `node2vec` follows.
KEEP_MS = 120 * DAY_MS
"""How long the vector of a device with no contact is kept."""


@dataclass(frozen=True)
class Embedding:
    """The vector of each device from the last window in which it had a contact.

    A row starts with the vector. Under `affinity` the rest is described in `memory`, and under
    dynamic node2vec it is the second factor, W.
    """

    devices: Array  # int64 ids, ascending
    vectors: Array  # float32, one row a device
    active_ms: Array  # int64: the time of the window that made the row

    @classmethod
    def empty(cls, width: int = DIMENSIONS) -> "Embedding":
        """The state before the first window."""
        return cls(np.empty(0, np.int64), np.empty((0, width), np.float32), np.empty(0, np.int64))

    @classmethod
    def restored(cls, arrays: Mapping[str, Array], name: str) -> "Embedding":
        """What `stored(name)` gave, or the empty state if `arrays` are anything else."""
        if name not in arrays:
            return cls.empty()
        return cls(arrays["devices"], arrays[name], arrays["active_ms"])

    def stored(self, name: str) -> dict[str, Array]:
        """Arrays for `np.savez`. Each method has its own `name` for the vectors."""
        return {"devices": self.devices, name: self.vectors, "active_ms": self.active_ms}

    def vectors_of(self, devices: Array) -> Array:
        """A copy of these devices' vectors, with a row of NaN for each that has none."""
        vectors = np.full((len(devices), self.vectors.shape[1]), np.nan, np.float32)
        if len(self.devices):
            rows = np.searchsorted(self.devices, devices).clip(max=len(self.devices) - 1)
            found = self.devices[rows] == devices
            vectors[found] = self.vectors[rows[found]]
        return vectors

    def advanced(self, devices: Array, vectors: Array, now_ms: int) -> "Embedding":
        """The state with these vectors put in, less the devices idle for `KEEP_MS` or longer."""
        kept = (now_ms - self.active_ms < KEEP_MS) & ~np.isin(self.devices, devices)
        ids = np.concatenate([self.devices[kept], devices], dtype=np.int64)
        order = np.argsort(ids)
        # Filled in place, since the rows of devices that have gone make the state large.
        old, earlier = np.flatnonzero(kept), order < np.count_nonzero(kept)
        rows = np.empty((len(ids), vectors.shape[1]), np.float32)
        if len(old):
            source = old.take(order, mode="clip")
            self.vectors.astype(np.float32, copy=False).take(source, axis=0, out=rows, mode="clip")
        rows[~earlier] = vectors[order[~earlier] - len(old)]
        active_ms = np.concatenate([self.active_ms[kept], np.full(len(devices), now_ms, np.int64)])
        return Embedding(ids[order], rows, active_ms[order])
