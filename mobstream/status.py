"""How a site is doing, and the file in which its service keeps that for other processes.

Nothing here is about a single device. Times are epoch milliseconds.
"""

import contextlib
import fcntl
import json
import os
import time
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from mobstream.model.units import duration_text

CHECKS = ("broker", "intake", "dataflow", "worker", "clock", "delivery", "rejects")
LARGEST_ROOMS, MOST_ROOMS = 200, 250
"""The largest rooms are always listed, and others while they are unusual or over capacity. Both
are set by hand, to bound the file, which is written every second, and the number of metrics."""
_FILE = "status.json"


class FeedStatus(TypedDict):
    """One kind of event from one feed: when the last `arrived`, and the `newest` event time."""

    feed: str
    kind: str
    events: int
    arrived: int
    newest: int
    per_s: NotRequired[float]


class PlaceStatus(TypedDict):
    """A place's occupancy in one minute. A count is None if it is withheld."""

    ts: int
    level: str
    place: str
    devices: int | None
    usual: float | None
    people: int | None
    usual_people: float | None
    unusual: str | None
    capacity: int | None


class RoomsStatus(TypedDict):
    """The rooms in one minute, as aggregate readers see them. The totals cover every room."""

    count: int
    over_capacity: int
    high: int
    low: int
    listed: list[tuple[str, int | None, float | None, int | None, str | None]]
    """The place, people, usual people, capacity and `unusual` of at most `MOST_ROOMS`."""


class OutletStatus(TypedDict):
    """How deliveries to MQTT, the webhook or Alertmanager are going."""

    outlet: str
    trouble: str | None
    """Why it is not taking what we deliver, or None."""
    alerts_waiting: int


class ServiceStatus(TypedDict):
    """What only a running service can tell."""

    url: str
    started: int
    stuck_after_s: float
    checks: dict[str, str | None]
    """What is wrong with each part, or None."""
    outlets: list[OutletStatus]
    lag_s: float
    """The age of the oldest journal record that the dataflow has not read."""


class Status(TypedDict):
    """The content of `status.json`, as it was at the time `taken`."""

    site: str
    zone: str
    taken: int
    service: ServiceStatus | None
    """None when none is running."""
    feeds: list[FeedStatus]
    rejects: list[tuple[str, str, int]]
    remarks: list[tuple[str, str, int]]
    """Counts of what was skipped or kept with a remark, by feed and reason as rejects are."""
    occupancy: list[PlaceStatus]
    """Of the buildings and then the site, in the newest live minute."""
    rooms: NotRequired[RoomsStatus | None]
    """In the same minute. None if there are no live counts."""
    open_alerts: list[dict[str, Any]]
    windows: int
    windows_to_close: int
    windows_to_revise: int
    """Closed windows that late events or a repair will change, with those after them."""
    revising_from: int | None
    """The start of the first of those."""
    windows_to_send: int
    last_window: dict[str, Any] | None
    """Its row of the `windows` table."""
    clock_doubt: str | None
    """Why deletions wait, while a jump of the host's clock or a long stop is not confirmed."""
    damaged_files: list[str]
    """Those that were set aside, until retention takes them."""
    disk_free_bytes: int


def problems(status: Status) -> list[str]:
    """What the service's failing checks say."""
    checks = status["service"]["checks"] if status["service"] else {}
    return [problem for problem in checks.values() if problem]


class StatusFile:
    """Locked for as long as its service lives. It is written in place, which a full disk allows."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder / _FILE, os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def write(self, status: Status) -> None:
        """Overwrite the file in place, so that it keeps its lock."""
        body = json.dumps(status).encode().ljust(os.fstat(self._descriptor).st_size)
        os.pwrite(self._descriptor, body, 0)

    def close(self) -> None:
        os.close(self._descriptor)


def read_status(folder: Path) -> Status | None:
    """The status as a service last wrote it, or None. A frozen service fails a check."""
    with contextlib.suppress(FileNotFoundError), (folder / _FILE).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            running = False
        except BlockingIOError:
            running = True
        for _ in range(20 if running else 1):
            file.seek(0)
            try:
                return _judged(json.loads(file.read()), running)
            except ValueError:
                time.sleep(0.01)  # It was being written.
    return None


def _judged(status: Status, running: bool) -> Status:
    age_s = time.time() - status["taken"] / 1000
    if not running:
        status["service"] = None
    elif (service := status["service"]) and age_s > service["stuck_after_s"] + 2:
        service["checks"]["process"] = f"the service has been frozen for {duration_text(age_s)}"
    return status
