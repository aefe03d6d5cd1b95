"""The commands that run the dataflow to its end: `replay` and `rebuild`."""

import logging
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mobstream.broker import Broker
from mobstream.cli.main import INTERRUPTED
from mobstream.cli.options import site_data
from mobstream.cli.output import count_lines, counted, window_line, window_name
from mobstream.errors import UserError
from mobstream.intake.feed_config import NATIVE, feed_named
from mobstream.intake.parallel_reader import STDIN
from mobstream.intake.replay import Replay
from mobstream.journal.records import Journal
from mobstream.pipeline import running
from mobstream.pipeline.site import Site
from mobstream.results.store import StoredWindow

log = logging.getLogger(__name__)

_WINDOWS_LISTED = 7
_TRY_CHECK = ". `mobstream check` suggests how to read a file"


def replay_files(options: Namespace) -> int:
    """Take files through the dataflow, with a progress bar and a summary."""
    began = time.monotonic()
    total_bytes = sum(map(_size, options.files))
    if options.broker and not options.publish:
        raise UserError("--broker is used only with --publish")
    data, settings = site_data(options, create=True)
    broker = Broker.from_settings(settings) if options.publish else None
    replay = Replay(
        options.files,
        feed_named(options.feed or NATIVE, settings),
        settings,
        data.path,
        options.leave_open,
        lambda: data.warn_of_default_zone(settings),
    )
    site = Site(data, settings, replay, broker)
    closed: dict[int, StoredWindow] = {}
    with _progress_bar(replay, total_bytes, closed):
        running.run_site(site, lambda window: closed.update({window.start: window}))
    if site.supervisor.aborted:
        log.warning("interrupted; replay the same files again to finish")
        return INTERRUPTED
    tally = replay.tally
    for fault in tally.faults:
        log.error("%s%s", fault, "" if tally.events.total() or "--set" in fault else _TRY_CHECK)
    if tally.events.total():
        first = min(tally.windows or [0])
        ours = [window for start, window in sorted(closed.items()) if start >= first]
        _summarise(site, replay, ours, time.monotonic() - began)
        where = f" --data {shlex.quote(str(options.data))}" if options.data else ""
        print(f"Next: mobstream export nodes{where}")
    elif reasons := (+tally.rejects).most_common(3):
        counts = "; ".join(f"{reason} ({count:,})" for reason, count in reasons)
        raise UserError(f"no event was accepted: {counts}{_TRY_CHECK}")
    return 1 if tally.faults else 0


def _size(path: Path) -> int:
    if path.is_dir():
        raise UserError(f"{path} is a directory; name the files in it")
    return 0 if path == STDIN else path.stat().st_size


@contextmanager
def _progress_bar(
    replay: Replay, total_bytes: int, closed: dict[int, StoredWindow]
) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress
    from rich.console import Console, RenderableType

    class Bar(progress.Progress):
        def get_renderables(self) -> Iterator[RenderableType]:
            """Reads the counters when it draws, so that the work never waits for it."""
            if len(self.task_ids) == 2:
                reading, closes = self.task_ids
                tally = replay.tally
                events = counted(tally.events.total(), "event")
                self.update(reading, completed=tally.bytes_read * tally.readers, note=events)
                windows = len(tally.windows) if tally.windows else None
                note = counted(len(closed), "window")
                self.update(closes, total=windows, completed=len(closed), note=note)
            yield self.make_tasks_table(self.tasks)

    bar = Bar(
        "{task.description}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        "{task.fields[note]}",
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
    )
    bar.add_task("Reading", total=total_bytes or None, note="")
    bar.add_task("Closing", total=None, note="")
    with bar:
        yield


def _summarise(site: Site, replay: Replay, closed: list[StoredWindow], took_s: float) -> None:
    tally = replay.tally
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in (+tally.events).most_common())
    print(f"Read {counted(tally.events.total(), 'event')} ({kinds}) in {took_s:.1f} s.")
    for line in count_lines(tally.rejects):
        print(line)
    summaries = [window.manifest for window in closed]
    print(
        f"Closed {counted(len(closed), 'window')} in {site.calendar.zone}{':' if closed else '.'}"
    )
    if earlier := summaries[:-_WINDOWS_LISTED]:
        first = window_name(earlier[0]["window"], site.calendar)
        print(f"  ({counted(len(earlier), 'earlier window')} not listed, starting with {first})")
    for summary in summaries[-_WINDOWS_LISTED:]:
        print(f"  {window_line(summary, site.calendar)}")
    last = closed[-1].start if closed else 0
    still_open = sorted(start for start in tally.windows or () if start > last)
    if still_open:
        why = "" if replay.leave_open else ", which has not ended"
        print(f"Left open from {window_name(still_open[0], site.calendar)}{why}.")
    if unknown := [summary["unknown_aps"] for summary in summaries if summary["unknown_aps"]]:
        names = dict.fromkeys(name for listed in unknown for name in listed.split(", "))
        print(f"APs not in the inventory, used as they are named: {', '.join(list(names)[:50])}")
    with closing(Journal(site.data.journal_file)) as journal:
        hold_ms = site.settings.hold_ms
        if old := sum(journal.has_expired(s["window"] - hold_ms, s["end"]) for s in summaries):
            print(f"{counted(old, 'window')} kept unchanged: retention has taken earlier events.")
        if tally.events["scan"] and not journal.latest("survey"):
            print("Scans need a radio map to make contacts: `mobstream survey`, then `rebuild`.")


def rebuild_windows(options: Namespace) -> int:
    """Compute the closed windows again from the stored events."""
    from mobstream.pipeline.rebuild import Rebuild

    data, settings = site_data(options, rebuilding=True)
    broker = Broker.from_settings(settings) if options.publish else None
    rebuild = Rebuild(settings, data)
    site = Site(data, settings, rebuild, broker)
    before = {window.manifest["digest"] for window in site.store.windows()}
    shown = set(before)

    def announce(window: StoredWindow) -> None:
        if (summary := window.manifest)["digest"] not in shown:
            shown.add(summary["digest"])
            print(window_line(summary, site.calendar), flush=True)

    running.run_site(site, announce)
    after = {window.manifest["digest"] for window in site.store.windows()}
    print(f"{counted(len(after - before), 'window')} changed, {len(after & before):,} unchanged.")
    if rebuild.incomplete:
        print(f"{rebuild.incomplete:,} of those cannot change: retention has taken their events.")
    return INTERRUPTED if site.supervisor.aborted else 0
