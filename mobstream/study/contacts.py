"""When each pair of devices was in contact, worked out again from the events that are kept."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mobstream.contacts.analysis import build_timelines, contacts_of, listed_ids, nodes_of, only
from mobstream.contacts.store import carry_of, known_of, observe
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import FOR_EVER
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, HOUR_MS, Array
from mobstream.results.archive import Archive
from mobstream.results.erasure import labels_of
from mobstream.results.store import StoredWindow
from mobstream.routing.exports import HOUR, predicted_contacts
from mobstream.routing.simulator import CONTACT, merged
from mobstream.routing.update import EVERY_PAIR_UP_TO
from mobstream.settings.declarations import Settings
from mobstream.study.reading import device_of, rows_in, scores

_MOST_HOURS = 14 * 24  # The furthest ahead that contacts are predicted. Set by hand.
_WINDOWS_TO_RETURN = 7  # In fewer, a regular may well be seen only once. Set by hand.


@dataclass(frozen=True)
class Contacts:
    """The contacts between some devices over a run of stored windows. Times are epoch ms."""

    devices: list[str]
    """As the tables show them."""
    spans: Array
    """`CONTACT` rows, whose numbers are indices into `devices`."""
    windows: list[StoredWindow]
    calendar: Calendar
    senders: Array
    """Which devices are not mere gateways."""
    data: DataDir

    @property
    def start(self) -> int:
        return self.windows[0].start

    @property
    def end(self) -> int:
        return int(self.windows[-1].manifest["end"])

    def observed(self, step_ms: int) -> Array:
        """Every instant in a window that lies a whole number of steps after `start`."""
        instants = np.arange(self.start, self.end, step_ms)
        starts, ends = np.array([(w.start, w.manifest["end"]) for w in self.windows]).T
        return instants.compress(instants < ends[starts.searchsorted(instants, "right") - 1])

    def predicted(self, hours: int = 24, confidence: float = 0.3) -> Array:
        """The contacts to expect after the last window, as `routing.exports.PREDICTED` rows."""
        if not 1 <= hours <= _MOST_HOURS:
            raise UserError(f"hours must be from 1 to {_MOST_HOURS}, not {hours}")
        if not 0.01 <= confidence <= 1:
            raise UserError(f"confidence must be from 0.01 to 1, not {confidence}")
        # A window shorter than an hour does not start one, but the hour is observed all the same.
        past = np.unique((self.observed(HOUR_MS // 60) - self.start) // HOUR_MS) * HOUR_MS
        coming = self.end + np.arange(hours) * HOUR_MS
        return predicted_contacts(
            self.spans, self._hours(self.start + past), self._hours(coming), confidence
        )

    def _hours(self, starts: Array) -> Array:
        moments = ((ts, self.calendar.local(ts)) for ts in starts.tolist())
        return np.array([(ts, local.toordinal(), local.hour) for ts, local in moments], HOUR)


def read_contacts(
    path: str | os.PathLike[str] = "mobstream-data",
    *,
    days: int = 14,
    devices: list[str] | None = None,
    settings: Settings | None = None,
) -> Contacts:
    """Those of the latest days, among `devices`.

    By default these are the listed members and gateways; or with no members, up to 1,000 that have
    a contact in the most windows. That leaves out passers-by, and those seen once in a week.
    """
    if days < 1:
        raise UserError(f"days must be at least 1, not {days}")
    data = DataDir.open(Path(path).expanduser())
    settings = settings or data.settings({})
    with closing(Archive(data)) as archive:
        config = ConfigSnapshot.at(archive.journal, FOR_EVER)
        stored = config.settings
        windows = _with_events(archive, days, stored.hold_ms)
        members, gateways = (
            _labels(archive, listed_ids(listed).tolist())
            for listed in (stored.members, stored.gateways)
        )
        if devices is not None:
            labels = _labels(archive, [device_of(name, data, settings) for name in devices])
        else:
            labels = sorted({*members, *gateways}) if members else _everyone(windows)
        if len(set(labels)) < len(labels):
            raise UserError("a device is listed twice")
        index = pd.Index(labels)
        parts = [_of_window(archive, config, window, index) for window in windows]
    if not len(spans := merged(np.concatenate(parts))):
        raise UserError("those devices have no contacts with each other in the stored windows")
    senders = ~index.isin(set(gateways) - set(members))
    return Contacts(labels, spans, windows, config.calendar, senders, data)


def _with_events(archive: Archive, days: int, hold_ms: int) -> list[StoredWindow]:
    if not (closed := archive.store.windows()):
        raise UserError("no window has closed yet")
    since = min(closed[-1].manifest["end"] - days * DAY_MS - HOUR_MS // 2, closed[-1].start)
    kept = [
        window
        for window in closed
        if window.start >= since
        and not archive.journal.has_expired(window.start - hold_ms, window.manifest["end"])
    ]
    if not kept:
        raise UserError("the events of the latest windows are past retention.events")
    return kept


def _labels(archive: Archive, ids: list[int]) -> list[str]:
    return [labels_of(archive, device)[-1] for device in ids]


def _everyone(windows: list[StoredWindow]) -> list[str]:
    if (most := max(window.manifest["nodes"] for window in windows)) > EVERY_PAIR_UP_TO:
        raise UserError(
            f"with {most:,} devices in a window, routes are only for those in routing.members,"
            " and none are listed"
        )
    nodes = pd.concat(map(scores, windows))
    counts = ((nodes["degree"] > 0) & (nodes["role"] != "passer-by")).groupby(level=0).sum()
    # An address that lasts one day is gone before any route to it is made.
    regular = counts[counts > (len(windows) >= _WINDOWS_TO_RETURN)]
    return sorted(regular.nlargest(EVERY_PAIR_UP_TO).index)


def _of_window(
    archive: Archive, config: ConfigSnapshot, stored: StoredWindow, devices: pd.Index
) -> Array:
    """For the pairs that are in the window's graph."""
    window, previous = (
        Window(stored.start, stored.manifest["end"]),
        archive.store.before(stored.start),
    )
    carried, known = carry_of(previous), known_of(previous)
    observations = observe(archive.journal, window, FOR_EVER, config, carried, known)
    timelines = build_timelines(observations, config, previous.state("roles") if previous else {})
    number = devices.get_indexer(nodes_of(observations, timelines)[1].to_pylist())
    del observations
    node = np.full(len(devices) + 1, -1)
    node[number[number >= 0]] = np.flatnonzero(number >= 0)
    pairs = [np.empty((2, 0), np.int64)]
    for part in stored.parts("edges"):
        pair = np.stack([node[rows_in(devices, part[end])] for end in "ab"])
        pairs.append(np.sort(pair[:, (pair >= 0).all(axis=0)], axis=0))
    a, b = np.concatenate(pairs, axis=1)
    found = contacts_of(only(timelines, number >= 0), config.settings, a, b)
    spans = np.empty(len(found), CONTACT)
    spans["a"], spans["b"] = np.sort([number[found["a"]], number[found["b"]]], axis=0)
    for edge in ("start", "end"):
        spans[edge] = found[edge].astype(np.int64) + window.start
    return spans
