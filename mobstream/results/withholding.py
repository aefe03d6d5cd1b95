"""A count of a few devices is about individuals, and so is what it can be worked out from."""

import pyarrow as pa
import pyarrow.compute as pc

_FOLLOWING: dict[str, dict[str, tuple[str, ...]]] = {
    "windows": {"nodes": ("edges", "new_share"), "capped": (), "refused": ()},
    "occupancy": {"devices": ("dwell_s",), "usual": ()},
}
"""The counts of each table, with the columns that go when the count does."""
_ROW_GOES = {"flows": "moves", "group_places": "devices"}


def without_small_counts(name: str, rows: pa.Table, min_count: int) -> pa.Table:
    """A table as site topics and aggregate-only users get it. Counts of 0 stay."""
    if name in _ROW_GOES:
        return rows.filter(pc.greater_equal(rows[_ROW_GOES[name]], min_count))
    for count, others in _FOLLOWING.get(name, {}).items():
        small = pc.and_(pc.greater(rows[count], 0), pc.less(rows[count], min_count))
        for column in (count, *others):
            kept = pc.if_else(small.fill_null(False), None, rows[column])
            rows = rows.set_column(rows.column_names.index(column), column, kept)
    return rows
