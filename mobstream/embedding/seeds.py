"""Random numbers that follow from a device's id, and not from its row or from the thread."""

import numpy as np

from mobstream.events import Array
from mobstream.kernels import inner

# The constants of SplitMix64, which unlike a NumPy generator can start a stream for each id.
STRIDE = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def seed_vectors(devices: Array, dimensions: int) -> Array:
    """For each device a vector, uniform in [−1, 1), that depends on its id alone."""
    steps = np.arange(1, dimensions + 1, dtype=np.uint64) * STRIDE
    bits = _scrambled(devices.astype(np.uint64)[:, None] + steps)
    return (bits.view(np.int64) >> 40).astype(np.float32) / np.float32(2**23)


def streams(devices: Array, window_ms: int) -> Array:
    """The starting counter of each device's stream in this window, for `draw`."""
    window = _scrambled(np.array([window_ms]).astype(np.uint64) + STRIDE)
    return _scrambled(devices.astype(np.uint64) ^ window)


@inner
def draw(counters: Array, stream: int) -> float:
    """The stream's next number, uniform in [0, 1). Its counter moves on."""
    counters[stream] += STRIDE
    bits = counters[stream]
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return float(bits >> np.uint64(11)) / 2.0**53


def _scrambled(bits: Array) -> Array:
    for shift, factor in ((30, _FIRST), (27, _SECOND)):
        bits ^= bits >> np.uint64(shift)
        bits *= factor
    return bits
