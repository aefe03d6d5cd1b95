"""Made-up results, written straight to a data directory, for the report at any size.

`python -m tests.report.large_site DIR` writes 50,000 devices and 90 days: about 1 GB.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from mobstream.datadir import DataDir
from mobstream.model.events import DAY_MS, SECOND_MS
from mobstream.model.ids import name_id, pseudonym
from mobstream.results import parquet
from mobstream.results.store import WindowStore
from mobstream.results.tables import table, text
from mobstream.settings.declarations import Settings
from tests.support.field import MONDAY

GROUP = 20


def write_site(path, devices=50_000, days=90, edges_a_device=250):
    """Devices change group, each at its own rate. Every day shares one file of edges."""
    data = DataDir.create(path)
    data.remember(Settings())
    store, rng = WindowStore(data.windows), np.random.default_rng(0)
    labels = pa.array([pseudonym(name_id(str(number))) for number in range(devices)])
    centres = rng.standard_normal((devices // GROUP, 50), np.float32)
    group = np.arange(devices) // GROUP
    restlessness, usual_norm = rng.beta(1, 60, devices), rng.lognormal(0, 0.3, devices)
    a, b = _edges(devices, edges_a_device, rng)
    degree = np.bincount(np.append(a, b), minlength=devices)
    for day in range(days):
        start = MONDAY * SECOND_MS + day * DAY_MS
        moving = rng.random(devices) < restlessness
        group[moving] = rng.integers(len(centres), size=moving.sum())
        norm = usual_norm * rng.lognormal(0, 0.2, devices)
        norm[rng.random(devices) < (0.5 if day % 7 > 4 else 0.05)] = np.nan
        vectors = centres[group] + 0.4 * rng.standard_normal((devices, 50), np.float32)
        device = text(np.arange(devices), labels)
        personal = text(np.zeros(devices, np.int32), ["personal"])
        tables = {
            "nodes": {"device": device, "importance": norm, "degree": degree, "role": personal},
            "embeddings": {"device": device, "vector": vectors},
        }
        with store.committing(start, 1) as folder:
            if day:
                (folder / "edges.parquet").hardlink_to(store.before(start).folder / "edges.parquet")
            else:
                tables["edges"] = {"a": text(a, labels), "b": text(b, labels), "seconds": 60.0}
            for name, columns in tables.items():
                rows = table(name, window=start, **columns)
                parquet.write(folder / f"{name}.parquet", name, [rows])
            counts = {"nodes": devices, "edges": len(a)}
            parquet.write_summary(folder, {"window": start, "method": "affinity", **counts})


def _edges(devices, each, rng):
    """Mostly to a near number, and at times to any."""
    a = np.repeat(np.arange(devices), each)
    reach = np.where(rng.random(len(a)) < 0.8, 8 * each, devices)
    b = (a + rng.integers(1, reach)) % devices
    pairs = np.sort(np.minimum(a, b) * devices + np.maximum(a, b))
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], devices)


if __name__ == "__main__":
    write_site(Path(sys.argv[1]))
