"""RADIUS accounting, as FreeRADIUS writes it: detail files or JSON."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from io import BufferedReader
from typing import Any, ClassVar

import numpy as np

from mobstream.files import GZIP_ERRORS
from mobstream.intake.columns import Assoc
from mobstream.intake.feeds import rows
from mobstream.intake.feeds.feed import Feed, Origin, head_of, read_ahead, seconds_option
from mobstream.intake.feeds.radius import reports, sessions
from mobstream.intake.feeds.radius.cells import Cells
from mobstream.intake.feeds.radius.packets import CALLED, Detail, Json
from mobstream.intake.records import is_json
from mobstream.model.events import Array

_PERSONAL = re.compile("user|calling-station|framed-ip|host-?name", re.IGNORECASE)
_REASONS = (*reports.REASONS, *sessions.REASONS)


class Radius(Feed):
    """Turns accounting packets into association events. It remembers sessions between reads."""

    options: ClassVar[Mapping[str, Any]] = {
        "ap_attribute": CALLED,
        "strip_ssid": True,
        "interim_interval": "",
        "idle_timeout": "",
        "clock": "server",
    }

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        super().__init__(settings, zone)
        ap_attribute = str(settings["ap_attribute"])
        if not re.fullmatch(r"[\w.-]+", ap_attribute):
            raise ValueError("ap_attribute must name an attribute, such as Aruba-Location-Id")
        if _PERSONAL.search(ap_attribute):
            raise ValueError("ap_attribute must name the AP, not the user or the client")
        if settings["clock"] not in ("server", "nas"):
            raise ValueError("clock must be server or nas")
        if str(settings["strip_ssid"]).lower() not in ("true", "false"):
            raise ValueError("strip_ssid must be true or false")
        strip_ssid = str(settings["strip_ssid"]).lower() == "true"
        nas_clock, interval_s = (
            settings["clock"] == "nas",
            seconds_option(settings, "interim_interval"),
        )
        self._reader = reports.Reader(
            reports.Rules(ap_attribute, strip_ssid, nas_clock, interval_s, zone)
        )
        self._detail, self._json = Detail(ap_attribute), Json(ap_attribute)
        self._sessions = sessions.AccountingSessions(seconds_option(settings, "idle_timeout"))

    def read(
        self, stream: BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[Sequence[Any]]:
        if is_json(head_of(stream)):
            batches = self._json.batches(stream, rejects, self.needs_ssids)
        else:
            batches = read_ahead(self._detail.batches(stream, rejects), origin)
        self._sessions.take()  # What is left of a reading that failed is not this one's.
        try:
            for cells in _in_parts(batches):
                if not self._reader.has_room(cells):
                    yield from self._records()
                    names = self._reader.names.texts
                    self._reader.start_again(
                        rows.Names(names[old] for old in self._sessions.renumber())
                    )
                self._apply(cells, origin, rejects)
                if self._sessions.waiting >= rows.BATCH_EVENTS:
                    yield from self._records()
        except GZIP_ERRORS:
            yield from self._records()
            raise
        yield from self._records()

    def record_end(self, head: bytes) -> bytes:
        return b"\n" if is_json(head) else b"\r\n\r\n" if b"\r\n" in head else b"\n\n"

    def is_lines(self, message: bytes) -> bool:
        line = message.rstrip(b"\r\n")
        return line.startswith(b'{"') and line.endswith(b"}") and b"\n" not in line

    def _apply(self, cells: Cells, origin: Origin, rejects: Counter[str]) -> None:
        counts = np.zeros(len(_REASONS), np.int64)
        found = self._reader.reports(cells, origin, counts)
        self._sessions.apply(found, len(self._reader.names), origin.live, counts)
        if any(totals := counts.tolist()):
            rejects.update({why: n for why, n in zip(_REASONS, totals, strict=True) if n})

    def _records(self) -> list[Sequence[Any]]:
        """The waiting events as one batch, if there are any."""
        events, names = self._sessions.take(), self._reader.names.texts
        if len(events) >= rows.FEW_EVENTS:
            return [
                rows.association_columns(
                    events, dict.fromkeys(("device", "ap", "account", "ssid"), names)
                )
            ]
        return [_as_records(events, names)] if len(events) else []


def _in_parts(batches: Iterator[Cells]) -> Iterator[Cells]:
    for cells in batches:
        if len(cells.spans) <= reports.MAX_PACKETS:
            yield cells
            continue
        for first in range(0, len(cells.spans), reports.MAX_PACKETS):
            yield cells._replace(spans=cells.spans[first : first + reports.MAX_PACKETS])


def _as_records(events: Array, names: list[str]) -> list[Assoc]:
    return [
        Assoc(
            ts, names[device], names[ap], rows.EVENTS[kind], np.nan, duration_s, timeout_s,
            names[account], names[ssid], rows.TIMED_OUT[timed_out], idle_s,
        )
        for ts, duration_s, timeout_s, idle_s, device, ap, account, ssid, kind, timed_out
        in events.tolist()
    ]  # fmt: skip
