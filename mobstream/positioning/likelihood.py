"""How well a scan fits each cell of a tile of the signal field.

With residuals r = read − expected over the radios heard, and an offset b for the scan,

    log L = Σ_heard log p + Σ_unheard log(1 − p) + λ − (n + a) log(λ + a)
            − (ν + 1)/2 Σ log(1 + (r − b)² / νσ²) − b²/2τ²

The first line is for which radios are heard: n of them, where λ = Σp are expected. Its last two
terms integrate out the device's keenness, or one that hears little would be drawn to quiet cells.
The second is Student's t, with ν = 4 and σ = 4 dB. b takes two reweighted steps towards its best.
"""

import numpy as np

from mobstream.kernels import inner
from mobstream.kernels.fast_math import log
from mobstream.model.events import Array
from mobstream.positioning.field import STEPS_A_DB, STEPS_A_LOGIT, Field

FREEDOM = 4.0
SIGMA_DB = 4.0
_OFFSET_STEPS = 2
# A product of this many terms cannot overflow, so one logarithm serves them all.
_TERMS_A_LOG = 64


@inner
def score_tile(
    field: Field,
    tile: int,
    radio: Array,
    rssi_dbm: Array,
    tau_db: float,
    scratch: tuple[Array, Array, Array],
    score: Array,
    offset_db: Array,
) -> None:
    """Fill in log L, up to a constant, and b for each cell. `radio` ascends."""
    residual, sums, product = scratch
    cells, heard = len(score), len(radio)
    one, width = np.float32(1), np.float32(1 / (FREEDOM * SIGMA_DB**2))
    for c in range(cells):
        score[c] = field.silence[tile, c] - np.float32(heard) * field.crowding[tile, c]
        offset_db[c], product[c] = 0, 1

    row, stop = field.starts[tile], field.starts[tile + 1]
    for i in range(heard):
        while row < stop and field.radio[row] < radio[i]:
            row += 1
        read_dbm = np.float32(rssi_dbm[i])
        if row < stop and field.radio[row] == radio[i]:
            for c in range(cells):
                residual[i, c] = read_dbm + np.float32(field.loss[row, c]) / np.float32(STEPS_A_DB)
            for c in range(cells):
                score[c] += np.float32(field.odds[row, c]) / np.float32(STEPS_A_LOGIT)
        else:
            above_faint_db = read_dbm - np.float32(field.faint_dbm[0])
            for c in range(cells):
                residual[i, c] = above_faint_db

    for _ in range(_OFFSET_STEPS):
        for c in range(cells):
            sums[0, c], sums[1, c] = 0, FREEDOM / (FREEDOM + 1) * (SIGMA_DB / tau_db) ** 2
        for i in range(heard):
            for c in range(cells):
                miss = residual[i, c] - offset_db[c]
                weight = one / (one + miss * miss * width)
                sums[0, c] += weight * residual[i, c]
                sums[1, c] += weight
        for c in range(cells):
            offset_db[c] = sums[0, c] / sums[1, c]

    for i in range(heard):
        for c in range(cells):
            miss = residual[i, c] - offset_db[c]
            product[c] *= one + miss * miss * width
        if i % _TERMS_A_LOG == _TERMS_A_LOG - 1 or i == heard - 1:
            for c in range(cells):
                score[c] -= (FREEDOM + 1) / 2 * log(product[c])
                product[c] = 1
    for c in range(cells):
        score[c] -= offset_db[c] * offset_db[c] * np.float32(0.5 / tau_db**2)
