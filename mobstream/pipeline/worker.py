"""The process that closes windows, so that seconds of computing never stall the intake.

It reads one JSON job a line, and answers each with a line: null, or why it failed.
"""

import gc
import json
import logging
import os
import queue
import sqlite3
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mobstream.errors import DamagedFile
from mobstream.pipeline.process_memory import give_back_memory, keep_pandas_out

if TYPE_CHECKING:
    from mobstream.results.archive import Archive


def _listen(jobs: "queue.SimpleQueue[dict[str, Any]]") -> None:
    for line in sys.stdin:
        jobs.put(json.loads(line))
    # The service is gone, and its successor must not find this process still writing.
    os._exit(0)


def main(data_path: Path, niceness: int) -> None:
    jobs: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    os.nice(niceness)
    logging.basicConfig(format="mobstream: %(message)s")
    keep_pandas_out()

    import numpy as np

    from mobstream.contacts.deduplicate import DeviceIndex
    from mobstream.datadir import DataDir
    from mobstream.pipeline.repair import Repair
    from mobstream.results.archive import Archive

    data = DataDir(data_path)
    archive = Archive(data)
    with data.rewriting():
        archive.store.sweep()
    DeviceIndex(np.arange(1))  # numba's own start-up is then over before the first job.
    gc.freeze()
    while True:
        job, failure = jobs.get(), None
        try:
            with data.rewriting():
                while True:
                    try:
                        _do(job, archive)
                        break
                    except DamagedFile as damaged:
                        Repair(archive).file(damaged.path)
        except (OSError, sqlite3.Error, MemoryError, DamagedFile) as error:
            failure = str(error) or "out of memory"
        print(json.dumps(failure), flush=True)
        give_back_memory()


def _do(job: dict[str, Any], archive: "Archive") -> None:
    from mobstream.model.calendar import Window
    from mobstream.pipeline.close_window import close_window, score_provisionally
    from mobstream.pipeline.repair import Repair
    from mobstream.pipeline.retention import Cutoffs, expire

    if "repair" in job:
        Repair(archive).everything()
    if "damaged" in job and (file := Path(job["damaged"])).exists():
        Repair(archive).file(file)
    if "close" in job:
        start, end, seq, revising = job["close"]
        Repair(archive).before(start, seq)
        close_window(archive, Window(start, end), seq, revising=revising)
    if "score" in job:
        start, end, seq = job["score"]
        Repair(archive).before(end, seq)
        score_provisionally(archive, Window(start, end), seq)
    if "fold_before" in job:
        archive.positions.fold(job["fold_before"])
    if "expire" in job:
        expire(archive, Cutoffs.now(archive.journal, *job["expire"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
