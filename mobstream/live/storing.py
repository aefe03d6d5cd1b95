"""Storing live positions, less those that repeat stored ones."""

from pathlib import Path

from mobstream.events import concatenate
from mobstream.journal import Journal
from mobstream.results.progress import POSITION, Located, Progress


def store(batches: list[Located], progress: Progress, journal: Journal, folder: Path) -> None:
    waiting: list[Located] = []
    for found in batches:
        if len(found.doubtful.rows):
            from mobstream.results.positions import Positions

            progress.add_positions(waiting)
            waiting = []
            older = Positions(folder, progress, journal).not_stored(found.doubtful)
            found = found._replace(rows=concatenate([older, found.rows], POSITION))
        waiting.append(found)
    progress.add_positions(waiting)
