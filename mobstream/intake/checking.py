"""What a dry run has to say about a feed."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from mobstream.files import open_input
from mobstream.intake.dates import Dates
from mobstream.intake.feed_config import FeedConfig
from mobstream.intake.feeds.feed import NotEvents, Origin, head_of
from mobstream.intake.pseudonyms import Ids
from mobstream.journal.records import Journal, now_ms
from mobstream.model.events import (
    KINDS,
    Array,
    EventRows,
    count_events,
    devices_in,
    distinct,
    ends,
    run_starts,
)
from mobstream.model.inventory import Inventory

# Set by hand, so that finding the lines of rejects stays quick in a large file.
LINES_SHOWN = 5  # For each reason.
_RECORDS_A_TRIAL = 256  # Decoded together, and then one by one if any is rejected.
_MAX_SINGLE_TRIALS = 20_000


@dataclass
class FeedSummary:
    """What a feed gave in a dry run. Times are epoch milliseconds."""

    events: Counter[str] = field(default_factory=Counter)
    devices: int = 0
    first_ts: int = 0
    last_ts: int = 0
    devices_at: Counter[str] = field(default_factory=Counter)
    """How many distinct devices each AP had."""
    associated: int = 0
    with_account: int = 0
    """How many devices signed in with one."""
    unknown_aps: list[str] = field(default_factory=list)
    lag_ms: float = 0
    """The median of arrival less event time."""


def journalled(journal: Journal) -> Iterator[tuple[str, EventRows, int]]:
    """The kind, the rows and the time of arrival of each batch of events in a journal."""
    seq = 0
    while records := journal.after(seq):
        seq = records[-1].seq
        yield from ((each.kind, each.rows, each.arrived) for each in records if each.kind in KINDS)


def examine(
    batches: Iterable[tuple[str, EventRows, int]], names: Mapping[int, str], inventory: Inventory
) -> FeedSummary:
    """Summarise batches as `journalled` gives them. `names` are those of the APs, by their ids."""
    found = FeedSummary()
    devices, lags, spans = [], [], []
    signed_in = [np.empty(0, np.int64)]
    pairs = [np.empty((0, 2), np.int64)]
    for kind, rows, arrived in batches:
        found.events[kind] += count_events(kind, rows)
        lags.append(arrived - ends(rows[:: len(rows) // 1000 + 1]))
        spans += [int(rows["ts"].min()), int(rows["ts"].max())]
        if kind == "assoc":
            pairs.append(_distinct_pairs(rows["ap"], rows["device"]))
            signed_in.append(distinct(rows["device"][rows["account"] != 0]))
        devices.append(distinct(pairs[-1][:, 1]) if kind == "assoc" else devices_in([rows]))
    if not spans:
        return found
    found.devices = len(distinct(np.concatenate(devices)))
    found.first_ts, found.last_ts = min(spans), max(spans)
    found.lag_ms = float(np.median(np.concatenate(lags)))
    radio, device = _distinct_pairs(*np.concatenate(pairs).T).T
    radios = distinct(radio)
    listed = {code: inventory.find(names[code]) for code in radios.tolist()}
    known = [ap.name if ap else names[code] for code, ap in listed.items()]
    aps, ap_of_radio = np.unique(np.array(known, object), return_inverse=True)
    ap = _distinct_pairs(ap_of_radio[radios.searchsorted(radio)], device)[:, 0]
    found.devices_at.update(dict(zip(aps, np.bincount(ap).tolist(), strict=True)))
    found.associated = len(distinct(device))
    found.with_account = len(distinct(np.concatenate(signed_in)))
    found.unknown_aps = sorted(names[code] for code, ap in listed.items() if not ap)
    return found


def _distinct_pairs(ap: Array, device: Array) -> Array:
    """Device ids are hashes, so a sum with them stands for the pair."""
    key = ap + device
    order = key.argsort()
    firsts = order[run_starts(key[order])]
    return np.column_stack([ap[firsts], device[firsts]])


def lines_of_rejects(
    path: Path, new_config: Callable[[], FeedConfig], ids: Ids, wanted: Counter[str]
) -> dict[str, list[int]]:
    """The first few line numbers for each reason, found by decoding pieces of the file alone."""
    lines: dict[str, list[int]] = {reason: [] for reason in wanted}
    origin, trials = Origin(int(path.stat().st_mtime * 1000), live=False, file=path), 0

    # A feed may remember what it has read, so no one instance reads anything twice.
    config, one_by_one = new_config(), new_config()

    def reasons(config: FeedConfig, piece: bytes) -> set[str]:
        rejects: Counter[str] = Counter()
        try:
            for records in config.feed.read(
                io.BufferedReader(io.BytesIO(preamble + piece)), origin, rejects
            ):
                config.validator(ids, now_ms()).decode(
                    records, rejects, Dates(config.day_first, whole_file=True)
                )
        except NotEvents:
            return set()
        return {r for r in +rejects if r in lines and len(lines[r]) < min(LINES_SHOWN, wanted[r])}

    with open_input(path) as file:
        head = head_of(file)
        preamble, record_end = config.feed.preamble(head), config.feed.record_end(head)
        # Title lines may lie above the preamble.
        above_records = head[: head.find(preamble) + len(preamble)]
        records = _numbered(file, record_end, skip=above_records.count(b"\n"))
        while (some := list(islice(records, _RECORDS_A_TRIAL))) and trials < _MAX_SINGLE_TRIALS:
            if reasons(config, b"".join(text for _, text in some)):
                trials += len(some)
                for number, text in some:
                    for reason in reasons(one_by_one, text):
                        lines[reason].append(number)
            if all(
                len(lines[reason]) >= min(LINES_SHOWN, count) for reason, count in wanted.items()
            ):
                break
    return lines


def _numbered(file: io.BufferedReader, record_end: bytes, skip: int) -> Iterator[tuple[int, bytes]]:
    """Each record, with the number of its first line."""
    first, record = 0, b""
    for number, line in islice(enumerate(file, 1), skip, None):
        first, record = first if record else number, record + line
        if record.endswith(record_end) or len(record) > 1 << 16:
            yield first, record
            record = b""
    if record:
        yield first, record
