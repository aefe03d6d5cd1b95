"""How well each place was used in a window, from its counts of people."""

import numpy as np
import pyarrow as pa

from mobstream.model.events import HOUR_MS, Array

_SMALL_ROOM = 10  # Seats. In a larger place, one person may be the cleaner, or next door.


def figures(instants: range, people: Array, capacity: Array) -> dict[str, Array | pa.Array]:
    """Columns of `utilisation`. `people` has a row for each instant.

    >>> found = figures(range(0, 2 * HOUR_MS, HOUR_MS), np.array([[1], [12]]), np.array([10.0]))
    >>> [found[name].item() for name in ("peak_people", "mean_people", "hours_used", "hours_over")]
    [12, 6.5, 1.0, 1.0]
    """
    ts, step_h = np.array(instants), instants.step / HOUR_MS
    peak = people.max(axis=0)
    used = np.count_nonzero(people > (capacity >= _SMALL_ROOM), axis=0)
    over = np.count_nonzero(people > capacity, axis=0)
    return {
        "peak_people": peak,
        "peak_ts": pa.array(ts[people.argmax(axis=0)], mask=peak == 0),
        "mean_people": people.mean(axis=0, dtype=float).round(2),
        "hours_used": (used * step_h).round(2),
        "hours_over": np.where(np.isnan(capacity), np.nan, over * step_h).round(2),
    }
