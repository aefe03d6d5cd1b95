"""Spreading fixes and scans evenly over the processes of a cluster, by device."""

from functools import cache

import bytewax.operators as op
import numpy as np
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, TestingSource, cluster_main

from mobstream.journal.records import Record
from mobstream.pipeline.interruptions import reported
from mobstream.positioning.live import CONTEXT, LOCATABLE
from mobstream.positioning.queue import PositionBatch

_KEYS_TRIED_A_PROCESS = 20


@cache
def shard_keys(sites: tuple[str, ...], processes: int) -> dict[str, list[str]]:
    """For each site, a key that lands on each process.

    bytewax places keys by a hash that it does not expose, and a handful of keys fall unevenly.
    So a throwaway flow with as many workers shows where each would go.
    """
    if processes <= 1:
        return {site: [f"{site}/0"] for site in sites}
    keys = [f"{site}/{n}" for site in sites for n in range(_KEYS_TRIED_A_PROCESS * processes)]
    worker_of: dict[str, int] = {}
    flow = Dataflow("placement")
    keyed = op.input("keys", flow, TestingSource([(key, 0) for key in keys], len(keys)))
    placed = op.stateful_map("place", keyed, lambda _state, value: (None, value))
    op.inspect_debug(
        "note", placed, lambda _s, item, _e, worker: worker_of.update({item[0]: worker})
    )
    op.output("done", placed, TestingSink([]))
    cluster_main(flow, [], 0, worker_count_per_proc=processes)  # type: ignore[no-untyped-call]
    return {
        site: list({worker_of[key]: key for key in keys if key.startswith(f"{site}/")}.values())
        for site in sites
    }


@reported
def by_device(
    keys: dict[str, list[str]], item: tuple[str, Record]
) -> list[tuple[str, tuple[int, Record]]]:
    """Each shard gets its devices' rows, and every change of settings or radio map."""
    site, record = item
    shards, found = len(keys[site]), []
    for shard, key in enumerate(keys[site]):
        # The part's number differs with the count of shards, since its devices do.
        part = shards * (shards - 1) // 2 + shard
        if record.kind in CONTEXT or (record.kind in LOCATABLE and shards == 1):
            found.append((key, (part, record)))
        elif record.kind in LOCATABLE:
            rows = np.compress(record.rows["device"] % shards == shard, record.rows)
            if len(rows):
                found.append((key, (part, record._replace(body=rows.tobytes()))))
    return found


def by_site(item: tuple[str, PositionBatch]) -> tuple[str, PositionBatch]:
    return item[0].partition("/")[0], item[1]
