"""One site's results as a reader process sees them, and what it remembers between requests."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.model.alert import SITE
from mobstream.model.calendar import Calendar
from mobstream.model.ids import device_name
from mobstream.model.inventory import Inventory
from mobstream.model.tables import table_specs
from mobstream.occupancy.suppression import Suppression
from mobstream.results.archive import Archive
from mobstream.results.parquet import LazyChunk
from mobstream.results.progress import LAST_ERASURE
from mobstream.results.query import Device, RowFilter, chunks
from mobstream.results.tables import SCHEMAS, TEXT, TIME
from mobstream.web.access import Access
from mobstream.web.requests import SiteSource, need_devices

if TYPE_CHECKING:
    from mobstream.results.forwarding import Forwarder

Value = TypeVar("Value")

_MAX_BYTES, _BYTES_PER_ENTRY = 96 << 20, 4096
"""The size of a site's cache, and what an entry is taken to cost beyond its value."""


class View:
    """A site's tables, limited to what each request may see, with a cache of what was read."""

    def __init__(self, source: SiteSource) -> None:
        self.settings, self.plans = source.settings, source.plans
        self.archive = Archive(DataDir(source.path))
        self.calendar = Calendar(self.settings.zone, self.settings.window_ms)
        self._suppression = Suppression(self.settings.min_count, self.archive)
        self._memory: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes, self._erasure = 0, self.archive.progress.counter(LAST_ERASURE)

    @cached_property
    def forwarder(self) -> "Forwarder":
        from mobstream.results.forwarding import Forwarder

        return Forwarder(self.archive)

    def clear_if_erased(self) -> None:
        """Empty the cache if a device has been erased since the last call."""
        if (erasure := self.archive.progress.counter(LAST_ERASURE)) != self._erasure:
            self._erasure = erasure
            self.clear()

    def clear(self) -> None:
        self._memory.clear()
        self._bytes = 0
        vars(self).pop("forwarder", None)
        pa.default_memory_pool().release_unused()

    def remembered(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The key must change whenever the value would."""
        if key not in self._memory:
            made = make()
            size = len(made) if isinstance(made, str) else getattr(made, "nbytes", 0)
            self._memory[key] = (made, size + _BYTES_PER_ENTRY)
            self._bytes += size + _BYTES_PER_ENTRY
        self._memory.move_to_end(key)
        value: Value = self._memory[key][0]
        while self._bytes > _MAX_BYTES:
            self._bytes -= self._memory.popitem(last=False)[1][1]
        return value

    def inventory(self) -> Inventory:
        record = self.archive.journal.latest("inventory")
        body = record.body if record else b"[]"
        return self.remembered(("inventory", body), partial(Inventory.from_bytes, body))

    def device(self, text: str) -> Device:
        """By its own name or its pseudonym. Without the key, only as the tables show it."""
        try:
            name = device_name(text)
        except ValueError as error:
            raise UserError(f"the device {error}") from None
        try:
            number = self.archive.data.device(name, self.settings)
        except (UserError, OSError):
            return Device(None, (name,))
        return Device.of(self.archive, number)

    def chunks(self, row_filter: RowFilter, access: Access, at: int = 0) -> Iterator[LazyChunk]:
        """Every read of a table passes here, and gets only what `access` allows."""
        if table_specs()[row_filter.table].audience not in ("site", "by row"):
            need_devices(access, f"the table {row_filter.table}")
        found = chunks(self.archive, self.to_read(row_filter, access), self.calendar, at)
        if access is not Access.DEVICES and row_filter.table == "occupancy":
            found = _whole_instants(found)
        for chunk in found:
            yield chunk._replace(read=partial(self._read, chunk, row_filter, access))

    def to_read(self, row_filter: RowFilter, access: Access) -> RowFilter:
        """What must be read. What may be shown of a total depends on every level below it."""
        return (
            row_filter if access is Access.DEVICES else RowFilter(row_filter.table, row_filter.span)
        )

    def rows(self, row_filter: RowFilter, access: Access) -> pa.Table:
        """All that pass, with plain text, and with times as epoch milliseconds."""
        parts = [plain(row_filter.table, SCHEMAS[row_filter.table].empty_table())]
        for chunk in self.chunks(row_filter, access):
            make = partial(_read_plainly, row_filter.table, chunk)
            parts.append(
                self.remembered((chunk.version, row_filter, access), make)
                if chunk.version
                else make()
            )
        return pa.concat_tables(parts)

    def allowed(self, chunk: LazyChunk, row_filter: RowFilter, access: Access) -> pa.Table:
        """The rows that pass. The filter tests nothing that is withheld, so it reveals nothing."""
        if access is Access.DEVICES:
            return row_filter.apply(chunk)
        if table_specs()[row_filter.table].audience == "by row":
            return row_filter._replace(values=(*row_filter.values, ("about", (SITE,)))).apply(chunk)
        if row_filter.table == "occupancy":
            # A mark may be withheld, so it is tested only as it is shown.
            marks = tuple(each for each in row_filter.values if each[0] == "unusual")
            others = tuple(each for each in row_filter.values if each not in marks)
            passing = row_filter._replace(values=others).passing
            rows = self._suppression.occupancy(chunk.read(None), passing)
            return RowFilter("occupancy", values=marks).apply(LazyChunk.of(0, rows))
        if row_filter.table == "building_hours":
            window = self.archive.store.at(chunk.at)
            occupancy = window.parts("occupancy") if window else ()
            rows = self._suppression.building_hours(chunk.read(None), occupancy)
        else:
            rows = self._suppression.table(row_filter.table, chunk.read(None))
        return row_filter.apply(LazyChunk.of(0, rows))

    def _read(self, chunk: LazyChunk, row_filter: RowFilter, access: Access, _: object) -> pa.Table:
        return self.allowed(chunk, row_filter, access)


def plain(name: str, rows: pa.Table) -> pa.Table:
    """It also lets go of the dictionaries, which may name every device of a window."""
    simpler = {TEXT: pa.string(), TIME: pa.int64()}
    return rows.cast(pa.schema([(f.name, simpler.get(f.type, f.type)) for f in SCHEMAS[name]]))


def _whole_instants(found: Iterator[LazyChunk]) -> Iterator[LazyChunk]:
    """A file's row groups may part in the middle of an instant, so they are read as one."""

    def read(groups: list[LazyChunk], columns: list[str] | None) -> pa.Table:
        return pa.concat_tables([group.read(columns) for group in groups])

    for _, same_file in groupby(found, lambda chunk: chunk.at):
        groups = list(same_file)
        yield groups[0]._replace(read=partial(read, groups))


def _read_plainly(name: str, chunk: LazyChunk) -> pa.Table:
    return plain(name, chunk.read(None))
