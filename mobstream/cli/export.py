"""`mobstream export`: one table to stdout."""

import logging
import sys
from argparse import Namespace
from contextlib import closing

from mobstream.cli.options import site_data
from mobstream.errors import UserError
from mobstream.model.calendar import Calendar
from mobstream.processes import keep_pandas_out
from mobstream.results.archive import Archive
from mobstream.results.export import ALL, export
from mobstream.results.query import EVERYTHING, Device, RowFilter, span_of

log = logging.getLogger(__name__)


def main(options: Namespace) -> None:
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
