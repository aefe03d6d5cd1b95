"""`mobstream status`: the essentials, from the file that a service keeps. It loads no NumPy."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from mobstream.cli.options import every_site
from mobstream.errors import UserError
from mobstream.model.units import duration_text
from mobstream.status import Status, problems, read_status

_EXITS = {"well": 0, "unwell": 1, "stopped": 3}
_MOST_LINES = 5


def main(options: Namespace) -> int:
    found = {path: _read(path) for path in every_site(options)[0]}
    states = {path: _state(vitals) for path, vitals in found.items()}
    worst = max(states.values(), key=_EXITS.__getitem__)
    if options.json:
        sites = [
            {"state": states[path], "data": str(path), "windows": len(_closed(path))}
            | dict(vitals or {})
            for path, vitals in found.items()
        ]
        print(json.dumps({"state": worst, "sites": sites}, indent=2))
    else:
        print("\n\n".join("\n".join(_describe(path, vitals)) for path, vitals in found.items()))
    return _EXITS[worst]


def _read(path: Path) -> Status | None:
    if not (path / "mobstream.json").is_file():
        raise UserError(f"{path} holds no mobstream data; name the directory with --data")
    return read_status(path)


def _closed(path: Path) -> list[Path]:
    return sorted(path.glob("windows/[0-9]*_r*"))


def _state(vitals: Status | None) -> str:
    if not (vitals and vitals["service"]):
        return "stopped"
    return "unwell" if problems(vitals) else "well"


def _describe(path: Path, vitals: Status | None) -> Iterator[str]:
    if not (vitals and (service := vitals["service"])):
        yield f"No service is running on {path}."
        if vitals:
            yield f"One last ran there {_ago(vitals['taken'])}."
        if closed := _closed(path):
            zone = json.loads((path / "mobstream.json").read_bytes())["settings"].get("timezone")
            start = datetime.fromisoformat(closed[-1].name.partition("_")[0])
            latest = _local(int(start.timestamp() * 1000), zone or "UTC")
            yield f"Closed windows: {len(closed):,}, the latest from {latest}."
        yield "`mobstream run` starts one, and `mobstream serve` shows what is stored."
        return
    wrong = "; ".join(problems(vitals))
    yield f"{vitals['site']} is {f'UNWELL: {wrong}' if wrong else 'well'}."
    rows = {
        "Service": [
            f"started {_ago(service['started'])}, {duration_text(service['lag_s'])} of lag"
        ],
        "Dashboard": [service["url"]],
        "Devices": list(_devices(vitals)) or ["none counted yet"],
        "Feeds": [
            f"{feed['feed']} {feed['kind']}: {_events(feed['events'])},"
            f" {feed.get('per_s', 0):,g} a second, last {_ago(feed['arrived'])}"
            for feed in vitals["feeds"]
        ]
        or ["no event yet"],
        "Rejects": _first(
            [
                f"{count:,} from {feed}: {reason}"
                for feed, reason, count in sorted(vitals["rejects"], key=lambda row: -row[2])
            ]
        ),
        "Windows": list(_windows(vitals)),
        "Delivery": [
            f"{each['outlet']}: {'FAILING' if each['trouble'] else 'working'},"
            f" alerts waiting: {each['alerts_waiting']:,}"
            for each in service.get("outlets", ())  # The service may be of an earlier release.
        ],
        "Open alerts": _first([f"{a['severity']}: {a['reason']}" for a in vitals["open_alerts"]]),
        "Clock": [doubt] if (doubt := vitals.get("clock_doubt")) and doubt not in wrong else [],
        "Set aside": _first(damaged) if (damaged := vitals.get("damaged_files")) else [],
        "Disk": [f"{vitals['disk_free_bytes'] / 1e9:,.1f} GB free"],
    }
    for label, lines in rows.items():
        for number, line in enumerate(lines):
            yield f"  {'' if number else label:<12} {line}"


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {more:,} more"] if more > 0 else lines or ["none"]


def _devices(vitals: Status) -> Iterator[str]:
    for crowd in vitals["occupancy"][-1:]:
        count = "a few" if crowd["devices"] is None else f"{crowd['devices']:,}"
        usual = "" if crowd["usual"] is None else f"; {crowd['usual']:,.0f} is usual"
        yield f"{count} at {_local(crowd['ts'], vitals['zone'])}{usual}"


def _windows(vitals: Status) -> Iterator[str]:
    yield (
        f"{vitals['windows']:,} closed, {vitals['windows_to_close']:,} waiting to close,"
        f" {vitals['windows_to_send']:,} waiting to be published"
    )
    if first := vitals.get("revising_from"):
        start = _local(first, vitals["zone"])
        yield f"{vitals['windows_to_revise']:,} waiting to be revised, from {start}"
    if last := vitals["last_window"]:
        failed = f"; FAILED: {last['failed']}" if last["failed"] else ""
        start = _local(last["window"], vitals["zone"])
        yield f"the latest, from {start}, has {_events(last['events'])}{failed}"


def _ago(ts: int) -> str:
    return f"{duration_text(max(time.time() - ts / 1000, 0))} ago"


def _local(ts: int, zone: str) -> str:
    return f"{datetime.fromtimestamp(ts / 1000, ZoneInfo(zone)):%Y-%m-%d %H:%M}"


def _events(count: int) -> str:
    """As `wording.counted`, whose module loads NumPy."""
    return "1 event" if count == 1 else f"{count:,} events"
