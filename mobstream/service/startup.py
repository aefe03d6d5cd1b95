"""The files that must be in order before a site starts. The worker checks the stored results."""

from contextlib import closing

from mobstream.database import is_intact
from mobstream.datadir import DataDir, set_aside
from mobstream.errors import DamagedFile
from mobstream.journal import FOR_EVER, RESTORE, Journal
from mobstream.results.progress import IN_STEP, TOLD, WATCHED, Progress
from mobstream.results.state import read_state
from mobstream.results.store import Store


def check_at_start(data: DataDir) -> None:
    """Set aside what is damaged, so that the dataflow derives it again from the journal.

    Raises `DamagedFile` if the journal itself is lost.
    """
    for folder in (data.windows, data.positions):
        folder.mkdir(mode=0o700, exist_ok=True)
    with closing(Journal(data.journal_file)) as journal:
        if not journal.last_seq() and Store(data.windows).windows():
            raise DamagedFile(data.journal_file, RESTORE)
        if not (data.progress_file.exists() and is_intact(data.progress_file)):
            outcome = "it is derived again from the journal, except for its silences"
            set_aside(data.progress_file, data.damaged, outcome)
            for companion in data.path.glob(f"{data.progress_file.name}-*"):
                companion.unlink()
            data.progress_file.touch(mode=0o600)
        with closing(Progress(data.progress_file)) as progress:
            _check_live_state(data, journal, progress)


def _check_live_state(data: DataDir, journal: Journal, progress: Progress) -> None:
    stored_at, all_events = progress.counter(WATCHED), not journal.has_expired(0, FOR_EVER)
    try:
        state = read_state(data.watch_file)
    except DamagedFile:
        state = {}
    if state and stored_at is None and all_events and not progress.counter(IN_STEP):
        # The alerts that it had found are lost with progress.db, and can all be found again.
        progress.set_counter(TOLD, int(state["seq"]))
        data.watch_file.unlink()
    elif not state and (stored_at or data.watch_file.exists()):
        progress.set_counter(TOLD, stored_at or 0)
        progress.set_counter(WATCHED, 0)
        set_aside(data.watch_file, data.damaged, "it is derived again from the journal")
        if not all_events:
            # From fewer events they may not be found again, and so would never end.
            sql = "UPDATE alerts SET end = max(ts, ?) WHERE end IS NULL AND window IS NULL"
            progress.db.change(sql, (journal.clock_at(FOR_EVER),))
