"""`mobstream export`: write a table, or some of its rows, to stdout.

What only some options need is imported where they are read, so that the rest start no slower.
"""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing

from mobstream.cli.data import shared_account
from mobstream.cli.options import site_data
from mobstream.errors import UserError
from mobstream.model.calendar import Calendar, Window
from mobstream.model.tables import table_names
from mobstream.processes import keep_pandas_out
from mobstream.results.archive import Archive
from mobstream.results.erasure import labels_of, signed_in_with
from mobstream.results.export import ALL, check_table, export, write_parts
from mobstream.results.parquet import LazyChunk
from mobstream.results.query import (
    EVERYTHING,
    Device,
    RowFilter,
    latest_window,
    passing_chunks,
    read_table,
    span_of,
)
from mobstream.results.tables import SCHEMAS, device_columns
from mobstream.settings.declarations import Settings

log = logging.getLogger(__name__)

_OF_TIME = {"window": "--window", "start": "--from", "until": "--until"}
_OF_ONE_TABLE = {name: f"--{name}" for name in ("place", "level", "newest", "latest")}


def main(options: Namespace) -> None:
    """Raises `UserError`, before anything is written, for a filter that makes no sense."""
    keep_pandas_out()
    data, settings = site_data(options)
    name, form = options.table.lower(), options.format or "csv"
    _check_options(name, options)
    calendar = Calendar(settings.zone, settings.window_ms)
    with closing(Archive(data)) as archive:
        span = _span(options, archive, calendar)
        wanted = RowFilter(name, span, _device(name, options.device, archive, settings))
        if options.place or options.level:
            wanted = _at_places(wanted, options, archive, settings.site, calendar)
        if options.newest or options.latest:
            count = _export_newest(wanted, options, archive, calendar)
        else:
            count = export(archive, wanted, form, calendar, sys.stdout.buffer)
        if not count:
            log.info("%s has no rows%s", name, "" if wanted == RowFilter(name) else " that match")


def _check_options(name: str, options: Namespace) -> None:
    def refuse(flags: dict[str, str], reason: str) -> None:
        if given := [flag for option, flag in flags.items() if getattr(options, option)]:
            raise UserError(f"{reason}; leave out {given[0]}")

    if options.newest is not None and options.newest < 1:
        raise UserError("--newest takes a number of rows, from 1")
    if options.format == "parquet" and sys.stdout.isatty():
        raise UserError("Parquet is binary; redirect it to a file with >")
    if name == ALL:
        if not options.device or options.format not in (None, "jsonl"):
            raise UserError("`export all` takes --device, and writes JSON lines")
        refuse(_OF_ONE_TABLE, "`export all` covers many tables")
        return
    check_table(name)
    if name == "rejects":
        refuse(_OF_TIME | _OF_ONE_TABLE, "rejects are not counted by window, time or place")
    if not device_columns(name):
        refuse({"device": "--device"}, f"{name} says nothing about single devices")
    if "level" not in SCHEMAS[name].names:
        others = ", ".join(each for each in table_names() if "level" in SCHEMAS[each].names)
        refuse({"level": "--level"}, f"{name} has no levels, unlike {others}")


def _span(options: Namespace, archive: Archive, calendar: Calendar) -> Window:
    start = calendar.parse_span(options.start, "--from").start if options.start else 0
    end = calendar.parse_span(options.until, "--until").end if options.until else EVERYTHING.end
    if end <= start:
        raise UserError("--until must come after --from")
    if not options.window:
        return Window(start, end)
    latest = options.window == "latest"
    window = latest_window(archive, calendar) if latest else span_of(options.window, calendar)
    start, end = max(start, window.start), min(end, window.end)
    if start >= end and window.end:
        raise UserError("--window lies outside --from and --until")
    return Window(start, end) if start < end else window


def _device(table: str, text: str | None, archive: Archive, settings: Settings) -> Device | None:
    """For `all`, an account stands for its devices."""
    if text is None:
        return None
    device = Device.of(archive, archive.data.device(text, settings))
    if table == ALL and (account := archive.data.account(text, settings)):
        if (found := signed_in_with(archive, account)).shared:
            raise UserError(f"{shared_account(found.most_a_day)}; export its devices one by one")
        if labels := [label for each in found.devices for label in labels_of(archive, each)]:
            return Device(None, (*device.labels, *labels))
    return device


def _at_places(
    wanted: RowFilter, options: Namespace, archive: Archive, site: str, calendar: Calendar
) -> RowFilter:
    from mobstream.occupancy.places import LEVELS
    from mobstream.selection.places import SitePlaces, has_places

    if not has_places(table := wanted.table):
        others = ", ".join(filter(has_places, table_names()))
        raise UserError(f"{table} has no places, unlike {others}; leave out --place")
    known = LEVELS[1:] if table == "utilisation" else LEVELS
    if wrong := [level for level in options.level if level not in known]:
        raise UserError(f"{table} has no level {wrong[0]!r}; its levels are {', '.join(known)}")
    if options.level:
        wanted = wanted._replace(values=(("level", tuple(options.level)),))
    places = SitePlaces(archive, site)

    def is_a_cell(name: str) -> bool:
        """The cells of a GPS grid are listed nowhere but in the table."""
        named = RowFilter(table, values=(("place", (name,)),))
        return table == "group_places" and any(read_table(archive, named, calendar))

    names = [name for name in options.place if places.knows(name) or not is_a_cell(name)]
    places.check(names, options.level)
    return places.narrowed(wanted, options.place, exact=True) if options.place else wanted


def _export_newest(
    wanted: RowFilter, options: Namespace, archive: Archive, calendar: Calendar
) -> int:
    from mobstream.selection.newest import has_instants, latest_instant, newest_rows

    def read(some: RowFilter) -> Iterator[LazyChunk]:
        return passing_chunks(archive, some, calendar)

    if options.latest:
        if not has_instants(wanted.table):
            raise UserError(f"{wanted.table} has no latest instant; use --newest N or --from")
        wanted = wanted._replace(span=latest_instant(archive, wanted, read))
    if options.newest:
        parts = iter([newest_rows(archive, wanted, options.newest, read).rows])
    else:
        parts = read_table(archive, wanted, calendar)
    form = options.format or "csv"
    return write_parts(wanted.table, filter(len, parts), form, calendar, sys.stdout.buffer)
