"""Opening a site's files at its start. The worker checks the stored results afterwards."""

from collections.abc import Callable

from mobstream.alerts.store import AlertStore
from mobstream.datadir import DataDir, set_aside
from mobstream.errors import DamagedFile
from mobstream.journal.database import ShouldRetry, is_intact
from mobstream.journal.records import FOR_EVER, RESTORE
from mobstream.positioning.queue import FILED
from mobstream.results.archive import Archive
from mobstream.results.progress import DELIVERED, IN_STEP, LIVE_STATE_AT, LOCATED
from mobstream.results.store import read_state


def open_checked(data: DataDir, should_retry: ShouldRetry, now: Callable[[], int]) -> Archive:
    """Set aside what is damaged, so that the dataflow derives it again from the journal.

    Raises `DamagedFile` if the journal itself is lost.
    """
    for folder in (data.windows, data.positions):
        folder.mkdir(mode=0o700, exist_ok=True)
    if not (data.progress_file.exists() and is_intact(data.progress_file)):
        consequence = "it is derived again from the journal, except for its silences"
        set_aside(data.progress_file, data.damaged, consequence)
        for companion in data.path.glob(f"{data.progress_file.name}-*"):
            companion.unlink()
        data.progress_file.touch(mode=0o600)
    archive = Archive(data, should_retry, now)
    if not archive.journal.last_seq() and archive.store.windows():
        archive.close()
        raise DamagedFile(data.journal_file, RESTORE)
    if not archive.progress.counter(LOCATED) and any(data.positions.iterdir()):
        archive.progress.set_counter(FILED, archive.journal.last_seq())
    _check_live_state(archive)
    return archive


def _check_live_state(archive: Archive) -> None:
    data, journal, progress = archive.data, archive.journal, archive.progress
    stored_at, all_events = progress.counter(LIVE_STATE_AT), not journal.has_expired(0, FOR_EVER)
    try:
        state = read_state(data.watch_file)
    except DamagedFile:
        state = {}
    if state and stored_at is None and all_events and not progress.counter(IN_STEP):
        # The alerts that it had found are lost with progress.db, and can all be found again.
        progress.set_counter(DELIVERED, int(state["seq"]))
        data.watch_file.unlink()
    elif not state and (stored_at or data.watch_file.exists()):
        progress.set_counter(DELIVERED, stored_at or 0)
        progress.set_counter(LIVE_STATE_AT, 0)
        set_aside(data.watch_file, data.damaged, "it is derived again from the journal")
        if not all_events:
            # From fewer events they may not be found again, and so would never end.
            archive.of(AlertStore).end_live(journal.clock_at(FOR_EVER))
