"""One site's results as a reader process sees them, and what it remembers between questions."""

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

_MOST_BYTES, _BYTES_AN_ENTRY = 96 << 20, 4096


class View:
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

    def heed_erasures(self) -> None:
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
            self._memory[key] = (made, size + _BYTES_AN_ENTRY)
            self._bytes += size + _BYTES_AN_ENTRY
        self._memory.move_to_end(key)
        value: Value = self._memory[key][0]
        while self._bytes > _MOST_BYTES:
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

    def pieces(self, sieve: RowFilter, access: Access, at: int = 0) -> Iterator[LazyChunk]:
        """Every read of a table passes here, and gets only what `access` allows."""
        if table_specs()[sieve.table].audience not in ("site", "by row"):
            need_devices(access, f"the table {sieve.table}")
        found = chunks(self.archive, self.to_read(sieve, access), self.calendar, at)
        if access is not Access.DEVICES and sieve.table == "occupancy":
            found = _whole_instants(found)
        for piece in found:
            yield piece._replace(read=partial(self._read, piece, sieve, access))

    def to_read(self, sieve: RowFilter, access: Access) -> RowFilter:
        """What must be read. What may be shown of a total depends on every level below it."""
        return sieve if access is Access.DEVICES else RowFilter(sieve.table, sieve.span)

    def rows(self, sieve: RowFilter, access: Access) -> pa.Table:
        """All that pass, with plain text, and with times as epoch milliseconds."""
        parts = [plain(sieve.table, SCHEMAS[sieve.table].empty_table())]
        for piece in self.pieces(sieve, access):
            make = partial(_read_plainly, sieve.table, piece)
            parts.append(
                self.remembered((piece.version, sieve, access), make) if piece.version else make()
            )
        return pa.concat_tables(parts)

    def allowed(self, piece: LazyChunk, sieve: RowFilter, access: Access) -> pa.Table:
        """The rows that pass. The sieve tests nothing that is withheld, so it reveals nothing."""
        if access is Access.DEVICES:
            return sieve.apply(piece)
        if table_specs()[sieve.table].audience == "by row":
            return sieve._replace(values=(*sieve.values, ("about", (SITE,)))).apply(piece)
        if sieve.table == "occupancy":
            return self._suppression.occupancy(piece.read(None), sieve.passing)
        if sieve.table == "building_hours":
            window = self.archive.store.at(piece.at)
            occupancy = window.parts("occupancy") if window else ()
            rows = self._suppression.building_hours(piece.read(None), occupancy)
        else:
            rows = self._suppression.table(sieve.table, piece.read(None))
        return sieve.apply(LazyChunk.of(0, rows))

    def _read(self, piece: LazyChunk, sieve: RowFilter, access: Access, _: object) -> pa.Table:
        return self.allowed(piece, sieve, access)


def plain(name: str, rows: pa.Table) -> pa.Table:
    """It also lets go of the dictionaries, which may name every device of a window."""
    simpler = {TEXT: pa.string(), TIME: pa.int64()}
    return rows.cast(pa.schema([(f.name, simpler.get(f.type, f.type)) for f in SCHEMAS[name]]))


def _whole_instants(found: Iterator[LazyChunk]) -> Iterator[LazyChunk]:
    """A file's row groups may part in the middle of an instant, so they are read as one."""

    def read(groups: list[LazyChunk], columns: list[str] | None) -> pa.Table:
        return pa.concat_tables([group.read(columns) for group in groups])

    for _, same_file in groupby(found, lambda piece: piece.at):
        groups = list(same_file)
        yield groups[0]._replace(read=partial(read, groups))


def _read_plainly(name: str, piece: LazyChunk) -> pa.Table:
    return plain(name, piece.read(None))
