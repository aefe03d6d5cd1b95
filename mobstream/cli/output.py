"""What several commands print: counts and windows in words, and small tables as CSV."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS
from mobstream.model.reasons import is_reject


def counted(count: int, noun: str) -> str:
    """A count with its noun, in the plural if need be.

    >>> counted(1, "edge"), counted(1200, "edge")
    ('1 edge', '1,200 edges')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def window_name(start: int, calendar: Calendar) -> str:
    """A window's local date, or its whole start time if windows are shorter than a day."""
    return calendar.iso(start)[: 10 if calendar.length_ms >= DAY_MS else None]


def window_line(summary: dict[str, Any], calendar: Calendar) -> str:
    """One line about a closed window, from its manifest."""
    facts = [counted(summary[f"{noun}s"], noun) for noun in ("event", "node", "edge")]
    if summary["capped"]:
        facts.append(f"{summary['capped']:,} capped")
    if summary["refused"]:
        facts.append(f"{summary['refused']:,} new devices LEFT OUT (limits.new_devices)")
    if summary["coverage"] < 1:
        facts.append(f"{summary['coverage']:.0%} observed")
    if summary["revision"] > 1:
        facts.append(f"revision {summary['revision']}")
    if summary["failed"]:
        facts.append(f"FAILED: {summary['failed']}")
    if summary["note"]:
        facts.append(f"NOTE: {summary['note']}")
    return f"{window_name(summary['window'], calendar)}: {', '.join(facts)}"


def reason_lines(reasons: Counter[str]) -> list[str]:
    """An indented line for each reason with its count, the commonest first."""
    return [f"  {count:>9,}  {reason}" for reason, count in (+reasons).most_common()]


def count_lines(reasons: Counter[str]) -> list[str]:
    """The rejects under a heading with their total, and then the remarks under theirs."""
    rejects = Counter({reason: count for reason, count in reasons.items() if is_reject(reason)})
    groups = {f"Rejected {rejects.total():,}:": +rejects, "Remarks:": reasons - rejects}
    return [line for title, some in groups.items() if some for line in (title, *reason_lines(some))]


def print_csv(columns: Mapping[str, Any]) -> None:
    """Columns of text or numbers, as `export` would write them. NaN is unknown, so it is blank."""
    import pyarrow as pa

    from mobstream.results import text

    rows = pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})
    sys.stdout.buffer.write(text.csv_header(rows.schema))
    if len(rows):
        sys.stdout.buffer.write(text.csv_lines(rows, Calendar("UTC", DAY_MS)))
    sys.stdout.flush()
