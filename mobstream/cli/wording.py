"""How windows and counts are put into words."""

from collections import Counter
from typing import Any

from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "edge"), counted(1200, "edge")
    ('1 edge', '1,200 edges')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def window_name(start: int, calendar: Calendar) -> str:
    return calendar.iso(start)[: 10 if calendar.length_ms >= DAY_MS else None]


def window_line(summary: dict[str, Any], calendar: Calendar) -> str:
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
    return [f"  {count:>9,}  {reason}" for reason, count in (+reasons).most_common()]
