"""The commands that look at a site from outside: `status`, `link` and `serve`.

`status` is run by health checks, so this module loads no NumPy, and the others import what they
need in their own bodies.
"""

import json
import re
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from mobstream.cli.options import data_path, every_site
from mobstream.errors import UserError
from mobstream.model.units import duration_text
from mobstream.settings.declarations import Settings
from mobstream.status import Status, problems, read_status

_EXIT_CODES = {"well": 0, "unwell": 1, "stopped": 3}
_MOST_LINES = 5


def show_status(options: Namespace) -> int:
    """Print the essentials of the file that a service keeps, and return one of `_EXIT_CODES`."""
    found = {path: _read(path) for path in every_site(options)[0]}
    states = {path: _state(status) for path, status in found.items()}
    worst = max(states.values(), key=_EXIT_CODES.__getitem__)
    if options.json:
        sites = [
            {"state": states[path], "data": str(path), "windows": len(_closed(path))}
            | _without_rooms(status)
            for path, status in found.items()
        ]
        print(json.dumps({"state": worst, "sites": sites}, indent=2))
    else:
        print("\n\n".join("\n".join(_describe(path, status)) for path, status in found.items()))
    return _EXIT_CODES[worst]


def _without_rooms(status: Status | None) -> dict[str, object]:
    """The rooms' totals stay. Their list is there for the metrics, and would fill pages."""
    found = dict[str, object](status or {})
    if status and (rooms := status.get("rooms")):
        found["rooms"] = {key: value for key, value in rooms.items() if key != "listed"}
    return found


def _read(path: Path) -> Status | None:
    if not (path / "mobstream.json").is_file():
        raise UserError(f"{path} holds no mobstream data; name the directory with --data")
    return read_status(path)


def _closed(path: Path) -> list[Path]:
    return sorted(path.glob("windows/[0-9]*_r*"))


def _state(status: Status | None) -> str:
    if not (status and status["service"]):
        return "stopped"
    return "unwell" if problems(status) else "well"


def _describe(path: Path, status: Status | None) -> Iterator[str]:
    if not (status and (service := status["service"])):
        yield f"No service is running on {path}."
        if status:
            yield f"One last ran there {_ago(status['taken'])}."
        if closed := _closed(path):
            zone = json.loads((path / "mobstream.json").read_bytes())["settings"].get("timezone")
            start = datetime.fromisoformat(closed[-1].name.partition("_")[0])
            latest = _local(int(start.timestamp() * 1000), zone or "UTC")
            yield f"Closed windows: {len(closed):,}, the latest from {latest}."
        yield "`mobstream run` starts one, and `mobstream serve` shows what is stored."
        return
    wrong = "; ".join(problems(status))
    yield f"{status['site']} is {f'UNWELL: {wrong}' if wrong else 'well'}."
    rows = {
        "Service": [
            f"started {_ago(service['started'])}, {duration_text(service['lag_s'])} of lag"
        ],
        "Dashboard": [service["url"]],
        "People": list(_people(status)) or ["none counted yet"],
        "Devices": list(_devices(status)) or ["none counted yet"],
        "Feeds": [
            f"{feed['feed']} {feed['kind']}: {_events(feed['events'])},"
            f" {feed.get('per_s', 0):,g} a second, last {_ago(feed['arrived'])}"
            for feed in status["feeds"]
        ]
        or ["no event yet"],
        "Rejects": _counts(status["rejects"]),
        "Remarks": _counts(remarks) if (remarks := status.get("remarks")) else [],
        "Windows": list(_windows(status)),
        "Delivery": [
            f"{each['outlet']}: {'FAILING' if each['trouble'] else 'working'},"
            f" alerts waiting: {each['alerts_waiting']:,}"
            for each in service.get("outlets", ())  # The service may be of an earlier release.
        ],
        "Open alerts": list(_alerts(status)) or ["none"],
        "Clock": [doubt] if (doubt := status.get("clock_doubt")) and doubt not in wrong else [],
        "Set aside": _first(damaged) if (damaged := status.get("damaged_files")) else [],
        "Disk": [f"{status['disk_free_bytes'] / 1e9:,.1f} GB free"],
    }
    for label, lines in rows.items():
        for number, line in enumerate(lines):
            yield f"  {'' if number else label:<12} {line}"


def _counts(rows: list[tuple[str, str, int]]) -> list[str]:
    commonest = sorted(rows, key=lambda row: -row[2])
    return _first([f"{count:,} from {feed}: {reason}" for feed, reason, count in commonest])


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {more:,} more"] if more > 0 else lines or ["none"]


def _alerts(status: Status) -> Iterator[str]:
    """They come with the most severe first. Standing `info` ones are only counted."""
    alerts = status["open_alerts"]
    if severe := [f"{a['severity']}: {a['reason']}" for a in alerts if a["severity"] != "info"]:
        yield from _first(severe)
    if kinds := Counter(a["kind"] for a in alerts if a["severity"] == "info"):
        yield "info: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())


def _devices(status: Status) -> Iterator[str]:
    for row in status["occupancy"][-1:]:
        count = "a few" if row["devices"] is None else f"{row['devices']:,}"
        usual = "" if row["usual"] is None else f"; {row['usual']:,.0f} is usual"
        yield f"{count} at {_local(row['ts'], status['zone'])}{usual}"


def _people(status: Status) -> Iterator[str]:
    for row in status["occupancy"][-1:]:
        count = "a few" if row.get("people") is None else f"{row['people']:,}"
        usual = f"; {people:,.0f} is usual" if (people := row.get("usual_people")) else ""
        odd = [f"{r['place']} is {r['unusual']}" for r in status["occupancy"] if r.get("unusual")]
        yield count + usual
        yield from (f"unusual: {line}" for line in _first(odd) if odd)


def _windows(status: Status) -> Iterator[str]:
    yield (
        f"{status['windows']:,} closed, {status['windows_to_close']:,} waiting to close,"
        f" {status['windows_to_send']:,} waiting to be published"
    )
    if first := status.get("revising_from"):
        start = _local(first, status["zone"])
        yield f"{status['windows_to_revise']:,} waiting to be revised, from {start}"
    if last := status["last_window"]:
        failed = f"; FAILED: {last['failed']}" if last["failed"] else ""
        start = _local(last["window"], status["zone"])
        yield f"the latest, from {start}, has {_events(last['events'])}{failed}"


def _ago(ts: int) -> str:
    return f"{duration_text(max(time.time() - ts / 1000, 0))} ago"


def _local(ts: int, zone: str) -> str:
    return f"{datetime.fromtimestamp(ts / 1000, ZoneInfo(zone)):%Y-%m-%d %H:%M}"


def _events(count: int) -> str:
    """As `output.counted`, whose module loads NumPy."""
    return "1 event" if count == 1 else f"{count:,} events"


def link(options: Namespace) -> None:
    """Print a new link that signs a browser in to the dashboard.

    It is no part of `status`, whose output ends up in health checks' logs and in mail.
    """
    from mobstream.web.access import LINK_S, sign_in_link

    if options.url and not re.fullmatch(r"https?://\S+", options.url):
        raise UserError(f"{options.url!r} is not an address such as http://127.0.0.1:8750/")
    tokens = {
        (options.url or _dashboard(path), _device_token(Settings(**values), data_path(options)))
        for path, values in every_site(options)[0].items()
    }
    if options.url and len(tokens) > 1:
        raise UserError("the sites have different tokens; choose one with --set site=NAME")
    for url, token in sorted(tokens):
        print(sign_in_link(url, token, time.time() + LINK_S))


def _dashboard(path: Path) -> str:
    status = read_status(path)
    if not (status and status["service"]):
        raise UserError(
            f"no service is running on {path}; for `serve`, give its address: mobstream link URL"
        )
    return str(status["service"]["url"])


def _device_token(settings: Settings, root: Path) -> str:
    from mobstream.web.access import DEVICE_TOKEN_FILE, given_token

    stored = root / DEVICE_TOKEN_FILE
    file = settings.device_token_file
    if not (file or settings.device_token) and stored.exists():
        file = str(stored)
    if token := given_token("http.device_token", settings.device_token, file):
        return token
    raise UserError(f"there is no {stored}; give the service's own --data and settings")


def serve(options: Namespace) -> None:
    """Serve the dashboard and the API over a data directory, taking in no events."""
    import signal

    from mobstream.datadir import DataDir
    from mobstream.web.hosting import stored

    found, complete = every_site(options)
    folders = [(DataDir.open(path), values) for path, values in found.items()]
    sites = [(data, data.settings(values, complete=complete)) for data, values in folders]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), stored(sites, data_path(options)):
        while True:
            time.sleep(1)  # A signal that another thread receives is handled only when this wakes.
