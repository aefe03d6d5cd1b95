"""Storing live positions, less those that repeat stored ones."""

from pathlib import Path

from mobstream.journal.records import Journal
from mobstream.model.events import concatenate
from mobstream.results.progress import POSITION, PositionBatch, Progress


def store(batches: list[PositionBatch], progress: Progress, journal: Journal, folder: Path) -> None:
    waiting: list[PositionBatch] = []
    for found in batches:
        if len(found.doubtful.rows):
            from mobstream.positioning.store import PositionStore

            progress.add_positions(waiting)
            waiting = []
            older = PositionStore(folder, progress, journal).not_stored(found.doubtful)
            found = found._replace(rows=concatenate([older, found.rows], POSITION))
        waiting.append(found)
    progress.add_positions(waiting)
