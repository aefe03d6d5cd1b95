"""How routes go out: packed for everyone, and as plain rows for those who may be listening."""

import json
from collections.abc import Iterator
from typing import Any

from mobstream.contacts.analysis import listed_ids
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import FOR_EVER
from mobstream.model.calendar import Calendar
from mobstream.results.archive import Archive
from mobstream.results.erasure import labels_of
from mobstream.routing.store import Edition, Routes
from mobstream.settings.declarations import Settings

ALL_ROWS_UP_TO = 250 * 250  # About 7 MB of JSON. Set by hand.
_BYTES_A_MESSAGE = 90_000  # And one row more. Some hosted brokers take no more than 128 kB.


def with_own_topic(routes: Routes, archive: Archive, settings: Settings) -> set[str] | None:
    """The devices whose rows go out on a topic of their own, or None for all."""
    if settings.route_topics == "all" or routes.utility.size <= ALL_ROWS_UP_TO:
        return None
    stored = ConfigSnapshot.at(archive.journal, FOR_EVER).settings
    listed = listed_ids(stored.members + stored.gateways).tolist()
    return {label for device in listed for label in labels_of(archive, device)}


def packed_head(edition: Edition, instance: str, calendar: Calendar) -> dict[str, Any]:
    """What every message of `packed_routes` says besides its rows."""
    return {
        "version": f"{instance}/{edition.version}",
        "window": calendar.iso(edition.window),
        "as_of": calendar.iso(edition.as_of),
        "revision": edition.revision,
        "forward_slack": edition.routes.slack,
        "adaptive_slack": edition.routes.adaptive_slack,
    }


def packed_parts(routes: Routes) -> Iterator[bytes]:
    """The rows as JSON with commas between, cut up for messages."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    part, size = list[str](), 0
    for row in routes.packed():
        part.append(encode(row))
        if (size := size + len(part[-1])) >= _BYTES_A_MESSAGE:
            yield ",".join(part).encode()
            part, size = [], 0
    if part:
        yield ",".join(part).encode()
