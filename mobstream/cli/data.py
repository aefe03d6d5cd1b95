"""The commands on stored data: `export`, `backup`, `forget` and `pseudonym`.

Each imports in its own body what the others do not need, so that none starts slower for them.
"""

import logging
import sys
from argparse import Namespace
from collections import Counter
from contextlib import closing
from typing import TYPE_CHECKING

from mobstream.cli.options import site_data
from mobstream.errors import DamagedFile, UserError
from mobstream.journal.records import Journal
from mobstream.model.ids import device_name, pseudonym

if TYPE_CHECKING:
    from mobstream.results.archive import Archive

log = logging.getLogger(__name__)


def export_table(options: Namespace) -> None:
    """Write one table to stdout."""
    from mobstream.model.calendar import Calendar
    from mobstream.processes import keep_pandas_out
    from mobstream.results.archive import Archive
    from mobstream.results.export import ALL, export
    from mobstream.results.query import EVERYTHING, Device, RowFilter, span_of

    keep_pandas_out()
    data, settings = site_data(options)
    name = options.table.lower()
    if name == ALL and (not options.device or options.format not in (None, "jsonl")):
        raise UserError("`export all` takes --device, and writes JSON lines")
    if options.format == "parquet" and sys.stdout.isatty():
        raise UserError("Parquet is binary; redirect it to a file with >")
    if options.window and name == "rejects":
        raise UserError("rejects are not counted by window; leave out --window")
    calendar = Calendar(settings.zone, settings.window_ms)
    span = span_of(options.window, calendar) if options.window else EVERYTHING
    device = None if options.device is None else data.device(options.device, settings)
    with closing(Archive(data)) as archive:
        wanted = RowFilter(name, span, None if device is None else Device.of(archive, device))
        if not export(archive, wanted, options.format or "csv", calendar, sys.stdout.buffer):
            log.info("%s has no rows%s", name, "" if wanted == RowFilter(name) else " that match")


def backup(options: Namespace) -> None:
    """Make a copy that can serve as a data directory."""
    from mobstream.results.archive import Archive, back_up

    data, settings = site_data(options)
    with closing(Archive(data)) as archive:
        back_up(archive, options.target)
    print(f"Copied to {options.target}.")
    if settings.pseudonymise:
        print("The pseudonym key is not in it. A restore needs the key, so keep a copy elsewhere.")


def forget_device(options: Namespace) -> None:
    """Erase a device, and keep it out or let it in again if asked."""
    from mobstream.processes import keep_pandas_out
    from mobstream.results.archive import Archive
    from mobstream.results.erasure import keep_out

    keep_pandas_out()
    if options.keep_out and options.let_in:
        raise UserError("give --keep-out or --let-in, not both")
    data, settings = site_data(options)
    device = data.device(options.device, settings)
    with closing(Archive(data)) as archive:
        if options.let_in:
            was_out = keep_out(archive, device, barred=False)
            print("The device's events are accepted again." if was_out else "It was not kept out.")
            return
        if options.keep_out:
            keep_out(archive, device, barred=True)
        removed = _forget_despite_damage(archive, device)
    rows = ", ".join(f"{count:,} from {table}" for table, count in removed.items())
    print(f"Removed {rows}." if removed else "Nothing is stored about that device.")
    if options.keep_out:
        print("Its events are rejected from now on.")


def _forget_despite_damage(archive: "Archive", device: int) -> Counter[str]:
    """A file that cannot be read is set aside, and the next try deletes it with the rest."""
    from mobstream.results.erasure import forget

    while True:
        try:
            return forget(archive, device)
        except DamagedFile as damaged:
            from mobstream.pipeline.worker import Repair

            with archive.data.rewriting():
                Repair(archive).file(damaged.path)


def show_pseudonym(options: Namespace) -> None:
    """Print how a device appears in the tables."""
    data, settings = site_data(options)
    device = data.device(options.device, settings)
    otherwise = pseudonym(device) if settings.pseudonymise else device_name(options.device)
    with closing(Journal(data.journal_file)) as journal:
        print(journal.names([device]).get(device, otherwise))
