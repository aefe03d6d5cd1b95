"""`mobstream export`: one table to stdout."""

import logging
import sys
from argparse import Namespace

from mobstream.cli.options import site_data
from mobstream.errors import UserError
from mobstream.results.export import EVERYTHING, export, span_of
from mobstream.windows import Calendar

log = logging.getLogger(__name__)


def main(options: Namespace) -> None:
    data, settings = site_data(options, create=False)
    if options.format == "parquet" and sys.stdout.isatty():
        raise UserError("Parquet is binary; redirect it to a file with >")
    if options.window and options.table == "rejects":
        raise UserError("rejects are not counted by window; leave out --window")
    calendar = Calendar(settings.zone, settings.window_ms)
    span = span_of(options.window, calendar) if options.window else EVERYTHING
    if not export(data, options.table.lower(), span, options.format, calendar, sys.stdout.buffer):
        log.info(
            "%s has no rows%s", options.table, f" for {options.window}" if options.window else ""
        )
