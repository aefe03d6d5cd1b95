"""log and exp to five digits, in plain arithmetic, so that a loop over them uses SIMD."""

import math

import numpy as np

from mobstream.kernels import inner

_LOG_2 = math.log(2)
_FRACTION_BITS, _BIAS = 52, 1023  # Of an IEEE 754 double.


@inner
def log(x: float) -> float:
    """For x = m · 2ᵉ with m from 1 to 2, this is e log 2 + 2 artanh((m − 1) / (m + 1))."""
    bits = np.float64(x).view(np.int64)
    e = (bits >> _FRACTION_BITS) - _BIAS
    m = np.int64(bits - (e << _FRACTION_BITS)).view(np.float64)
    z = (m - 1) / (m + 1)
    zz = z * z
    series = 1 + zz * (1 / 3 + zz * (1 / 5 + zz * (1 / 7 + zz * (1 / 9))))
    return np.int32(e) * _LOG_2 + 2 * z * series


@inner
def decay(x: float) -> float:
    """exp(−x) for x from 0 to 16, as exp(−x / 16)¹⁶. Past that it stays at exp(−16)."""
    z = min(x, 16.0) / 16
    y = 1 - z * (1 / 2 - z * (1 / 10 - z * (1 / 120)))
    y /= 1 + z * (1 / 2 + z * (1 / 10 + z * (1 / 120)))
    y *= y
    y *= y
    y *= y
    return y * y
