"""The entry point, and every command's options.

To add a command, write its function in a module of this package, name that in `_FUNCTIONS`, and
give its options in `parser`. The function takes the parsed options, returns an exit code or None,
and raises `UserError` for a user's mistake. Its module is imported only when it runs.
"""

import argparse
import contextlib
import importlib
import logging
import os
import sqlite3
import sys
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from mobstream import __version__
from mobstream.errors import UserError

INTERRUPTED, _BROKEN_PIPE = 130, 141
"""The exit codes that a shell gives for SIGINT and SIGPIPE."""
_FEED = "a configured feed, or a decoder such as radius, syslog or mist (our own events)"
_NODES = "a CSV with the columns node and device"
_FUNCTIONS = {
    "acknowledge": "alerts.handle",
    "alerts": "alerts.handle",
    "harmless": "alerts.handle",
    "notify": "alerts.notify",
    "watch": "alerts.watch",
    "alike": "analysis.alike",
    "graph": "analysis.graph",
    "neighbours": "analysis.neighbours",
    "report": "analysis.report",
    "signals": "analysis.signals",
    "calibrate": "calibrate.main",
    "check": "check.main",
    "backup": "data.backup",
    "export": "export.main",
    "forget": "data.forget_device",
    "pseudonym": "identify.show_pseudonym",
    "identify": "identify.identify",
    "init": "main.init",
    "rebuild": "replay.rebuild_windows",
    "replay": "replay.replay_files",
    "routes decide": "routes.decide",
    "routes evaluate": "routes.evaluate",
    "routes export": "routes.export",
    "routes dtn7": "routes.route_dtn7",
    "run": "run.main",
    "silence": "silence.main",
    "demo": "simulate.demo",
    "simulate": "simulate.simulate",
    "link": "status.link",
    "serve": "status.serve",
    "status": "status.show_status",
    "survey": "survey.main",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mobstream: {message}; see `{self.prog} --help`\n")


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each line, so that a progress bar can redirect it."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A log on a full disk must not stop the service.
            print(f"mobstream: {self.format(record)}", file=sys.stderr, flush=True)


class _TableNames:
    """Lists the tables only when help is printed, since finding them imports every feature."""

    def __str__(self) -> str:
        from mobstream.model.tables import table_names

        return ", ".join(table_names())


def _date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2025-01-06") from None


def parser() -> argparse.ArgumentParser:
    """The parser of all commands, which `--help` lists in this order."""
    top = _Parser(
        prog="mobstream",
        description="Contact graphs, mobility, importance and positions from Wi-Fi and GPS events.",
    )
    top.add_argument("--version", action="version", version=f"mobstream {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, parent: Any = commands) -> Any:
        sub = parent.add_parser(name, help=summary, description=summary)
        add = sub.add_argument_group("every command").add_argument
        add("--data", type=Path, metavar="DIR", help="the data directory (./mobstream-data)")
        add("--config", type=Path, metavar="FILE", help="settings in TOML")
        add("--set", action="append", default=[], metavar="KEY=VALUE", help="one setting")
        return sub.add_argument

    def broker(add: Any, purpose: str) -> None:
        add("--broker", metavar="URL", help=f"mqtt://host:port or mqtts://host:port {purpose}")

    def publishing(add: Any) -> None:
        add("--publish", action="store_true", help="also publish the results on MQTT")
        broker(add, "for --publish")

    add = command("demo", "run a simulated campus through an embedded broker and the real service")
    add("--exit", action="store_true", help="end when the simulation does")
    add(
        "--devices",
        type=int,
        default=200,
        metavar="N",
        help="on the simulated campus (%(default)s)",
    )
    add("--days", type=int, default=14, metavar="D", help="to simulate (%(default)s)")

    broker(command("run", "run the service"), "to listen on")

    command("serve", "serve the dashboard and the API over a data directory")

    add = command("link", "print a link that signs a browser in, to see single devices")
    add("url", nargs="?", metavar="URL", help="any page of the dashboard (the running service's)")

    add = command("status", "show whether the service is well, and what the site is doing")
    add("--json", action="store_true", help="as one JSON object")

    add = command("replay", "take events from files, in any order, through the same dataflow")
    add(
        "files", nargs="+", type=Path, metavar="FILE", help="JSON or CSV, maybe gzipped; - is stdin"
    )
    add("--feed", metavar="NAME", help=_FEED)
    add("--leave-open", action="store_true", help="keep the last window open, for `run` to go on")
    publishing(add)

    add = command("check", "show what files, or a minute of the live feeds, would give")
    add("files", nargs="*", type=Path, metavar="FILE")
    add("--feed", metavar="NAME", help=_FEED)
    add("--listen", default="1m", metavar="DURATION", help="with no files (%(default)s)")
    broker(add, "to listen on")

    add = command("init", "write a commented config")
    add(
        "file",
        nargs="?",
        type=Path,
        default="mobstream.toml",
        metavar="FILE",
        help="the settings file to write (%(default)s)",
    )

    publishing(command("rebuild", "compute the closed windows again, with changed settings"))

    add = command("survey", "build the radio map, and print its cross-validated error")
    add("files", nargs="+", type=Path, metavar="FILE", help="scans at known positions")
    add("--test", nargs="+", type=Path, metavar="FILE", help="also score the map on these scans")
    add("--average", action="store_true", help="average the test scans of each position first")

    add = command("calibrate", "fit the counts of people to a few head counts")
    add("file", type=Path, metavar="FILE", help="a CSV with the columns ts, place and people")

    add = command("export", "write one table to stdout")
    add("table", metavar="TABLE", default=_TableNames(), help="%(default)s; or all, with --device")
    add("--format", choices=["csv", "jsonl", "parquet"], type=str.lower, help="of the output (csv)")
    add("--device", help="only rows about this device, by its id or its pseudonym")
    add("--window", metavar="DATE", help="only this local date, the window of a time, or latest")
    add("--from", "--since", dest="start", metavar="WHEN", help="from this local date or time")
    add("--until", metavar="WHEN", help="up to and including this local date or time")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--place", **repeated, help="only this building, floor, room or AP; repeat it for several")
    add("--level", **repeated, type=str.lower, help="only ap, room, floor, building or site")
    add("--newest", type=int, metavar="N", help="only the last N rows")
    add("--latest", action="store_true", help="only the last instant, hour or window")

    add = command("report", "write the analyses, or a manager's report, as one self-contained page")
    add(
        "--kind",
        choices=("analyses", "operations"),
        default="analyses",
        help="for a researcher, or for a manager (%(default)s)",
    )
    add("--from", dest="start", metavar="DATE", help="for operations: its first day (a week back)")
    add("--until", metavar="DATE", help="for operations: its last day (the last that has closed)")
    add("--out", type=Path, required=True, metavar="FILE.html")

    add = command("graph", "write a window's contact graph to stdout, as GraphML")
    add("--window", metavar="DATE", help="the local date of the window (the latest)")

    add = command("neighbours", "list the devices nearest to one in the embedding")
    add("device", metavar="DEVICE", help="its id or its pseudonym")
    add("--window", metavar="DATE", help="the local date of the window (the latest)")
    add("--count", type=int, default=10, metavar="N", help="how many devices to list (%(default)s)")

    add = command("alike", "list the devices that behave like one, or that frequent given places")
    add("device", nargs="?", metavar="DEVICE", help="its id or its pseudonym")
    add(
        "--place", action="append", default=[], metavar="NAME[=WEIGHT]", help="in place of a device"
    )
    add("--count", type=int, default=20, metavar="N", help="how many devices to list (%(default)s)")

    add = command("signals", "cluster a wide CSV of captures, and say what departs from the rest")
    add("file", type=Path, metavar="FILE", help="a row for each source, and a column for each bin")
    add("--clusters", type=int, metavar="K", help="how many to make (chosen from the data)")

    summary = "judge the DTN routes, ask whom to copy to, or feed other DTN software"
    routes = commands.add_parser("routes", help=summary, description=summary)
    _add_routes(partial(command, parent=routes.add_subparsers(dest="action", required=True)))

    add = command(
        "alerts", "list the warnings that are open, or from the last week, with their ids"
    )
    add("--all", action="store_true", help="also info, silenced and acknowledged ones")

    for name, summary in {
        "acknowledge": "take alerts out of the open ones; with no id, list",
        "harmless": "stop alerts like these from being delivered; with no id, list",
    }.items():
        add = command(name, summary)
        add("ids", nargs="*", metavar="ID", help="an alert's id, or its beginning")
        add("--undo", action="store_true", help="take that back")

    add = command("watch", "alert once when a device is next seen; with no device, list")
    add("device", nargs="?", metavar="DEVICE", help="its id or its pseudonym")
    add("--cancel", action="store_true", help="stop watching for it")

    command("notify", "send a test message to each address in delivery.notify")

    add = command("silence", "keep matching alerts from being delivered; with no options, list")
    add("--device", help="its id or its pseudonym")
    add("--place", metavar="NAME", help="an AP, a building, a floor as BUILDING/FLOOR, or a feed")
    add("--kind", help="such as flapping")
    add("--from", dest="start", metavar="WHEN", help="a local date or time (any time)")
    add("--until", metavar="WHEN", help="a local date or time, or a duration such as 4h (for ever)")
    add("--lift", type=int, metavar="N", help="remove the silence of this number")

    add = command("forget", "erase a device or an account from everything stored, even live")
    add("device", metavar="NAME", help="a device's id or pseudonym, or an account")
    add("--force", action="store_true", help="even if many people seem to share the account")
    add("--keep-out", action="store_true", help="also reject its events from now on")
    add("--let-in", action="store_true", help="only undo --keep-out")

    add = command("pseudonym", "print how a device appears in the tables")
    add("device", metavar="DEVICE")

    add = command("identify", "find whose a pseudonym is; with no arguments, list the look-ups")
    add("device", nargs="?", metavar="PSEUDONYM")
    add("files", nargs="*", type=Path, metavar="FILE", help="a list of ids or a log, maybe gzipped")

    add = command("backup", "copy the data directory, without its key, even while the service runs")
    add("target", type=Path, metavar="DIR", help="a new or empty directory")

    add = command("simulate", "write the events of a synthetic campus to stdout or a broker")
    add("--devices", type=int, metavar="N", help="on the simulated campus (200)")
    add("--people", type=int, metavar="N", help="size the campus by its people instead")
    add("--days", type=int, default=7, metavar="D", help="to simulate (%(default)s)")
    add("--seed", type=int, default=1, metavar="S", help="picks the campus (%(default)s)")
    add(
        "--start",
        type=_date,
        default="2025-01-06",
        metavar="DATE",
        help="the first day (%(default)s)",
    )
    add("--events-per-device", type=int, default=100, metavar="N", help="a weekday (%(default)s)")
    add("--assoc-only", action="store_true", help="no GPS fixes or scans")
    add("--tidy", action="store_true", help="each person is one well-behaved device")
    add("--clean", action="store_true", help="--tidy, with no lost leaves or repeats")
    add("--format", choices=["json", "radius"], default="json", help="of the output (%(default)s)")
    for incidents in ("--dead-aps", "--clones", "--crowds", "--evacuations"):
        add(incidents, type=int, metavar="N", help="to plant (a few in 21 days or more)")
    add("--truth", type=Path, metavar="DIR", help="write ground truth, inventory and survey here")
    broker(add, "to publish to")
    return top


def _add_routes(action: Callable[[str, str], Any]) -> None:
    def stored_days(add: Any) -> None:
        add("--days", type=int, default=14, metavar="N", help="the latest to use (%(default)s)")

    add = action("evaluate", "replay the stored contacts under our routes and other policies")
    stored_days(add)
    add("--messages", type=int, default=3000, metavar="N", help="how many to send (%(default)s)")
    add("--ttl", default="24h", metavar="DURATION", help="a message's life (%(default)s)")
    add("--slack", type=float, action="append", default=[], help="also try this forward_slack")
    add("--buffer", type=int, metavar="N", help="the most messages that a node carries")
    add("--capacity", type=int, metavar="N", help="the most that go each way in an exchange")
    add("--refreshed", action="store_true", help="all nodes hear routes refreshed every two hours")
    add("--seed", type=int, default=0, metavar="S", help="picks the messages (%(default)s)")
    add("--format", choices=["table", "csv"], default="table", help="of the output (%(default)s)")

    add = action("decide", "say which of the peers in range should get a copy of a message")
    add("carrier", metavar="CARRIER", help="its id or its pseudonym")
    add("peers", nargs="*", metavar="PEER")
    add("--to", required=True, metavar="DESTINATION", help="a device, place:NAME or group:N")
    add("--best", type=float, help="the best utility that the copy has seen (a new message)")

    add = action("export", "write contacts for the ONE simulator, or a contact plan for ION")
    add("kind", choices=["one", "ion", "nodes"], help="nodes lists the numbers that both use")
    stored_days(add)
    add("--nodes", type=Path, metavar="FILE", help=f"{_NODES} (all, numbered from 1)")
    add("--node", type=int, metavar="N", help="ion: the node that will load the plan (any)")
    add("--hours", type=int, default=24, metavar="N", help="ion: how far ahead (%(default)s)")
    add("--confidence", type=float, default=0.3, help="ion: the least to list (%(default)s)")
    add("--rate", type=int, default=125_000, help="ion: bytes a second (%(default)s)")

    add = action("dtn7", "be the external router of a dtn7-rs daemon")
    add("node", metavar="NODE", help="the daemon's own node name, as in dtn://NODE/")
    add(
        "--daemon",
        default="ws://127.0.0.1:3000",
        metavar="URL",
        help="the daemon's WebSocket address (%(default)s)",
    )
    add("--nodes", type=Path, metavar="FILE", help=f"{_NODES} (nodes have their devices' names)")
    add("--server", metavar="URL", help="get the routes from this service, not a data directory")
    add("--broker", metavar="URL", help="or get them from this mqtt:// or mqtts:// broker")
    add("--cache", type=Path, metavar="FILE", help="where to keep those (./mobstream-routes.json)")
    add("--keep", metavar="DURATION", help="for how long, while cut off (7d)")


def init(options: argparse.Namespace) -> None:
    """Write a commented config. It is here because it needs no other module."""
    from importlib.resources import files

    try:
        with options.file.open("x") as out:
            out.write(files("mobstream.cli").joinpath("mobstream.toml").read_text())
    except FileExistsError:
        raise UserError(f"{options.file} already exists") from None
    print(f"Wrote {options.file}. Set the time zone and a feed in it, and then:")
    print(f"  mobstream check --config {options.file}\n  mobstream run --config {options.file}")


def run_command(options: argparse.Namespace) -> int | None:
    """Import and call the function of a parsed command, and return its exit code."""
    command = f"{options.command} {options.action}" if "action" in options else options.command
    module, _, name = _FUNCTIONS[command].partition(".")
    status: int | None = getattr(importlib.import_module(f"mobstream.cli.{module}"), name)(options)
    return status


def show_messages() -> None:
    """Send the package's log to stderr, from the level INFO."""
    log = logging.getLogger("mobstream")
    log.handlers[:] = [_Stderr()]
    log.setLevel(logging.INFO)


def main() -> NoReturn:
    """Run the command line and exit. A failure that the user can mend is one line on stderr."""
    options = parser().parse_args(sys.argv[1:] or ["--help"])
    show_messages()
    if options.command in ("replay", "rebuild"):
        from mobstream.processes import WORKER, start_ahead

        start_ahead(WORKER)
    status: int | str | None
    try:
        status = run_command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE)  # Exiting in the usual way would flush into the same pipe.
    except KeyboardInterrupt:
        status = INTERRUPTED
    except UserError as error:
        status = f"mobstream: {error}"
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        status = f"mobstream: {where}{error.strerror or error}"
    except sqlite3.DatabaseError as error:
        status = f"mobstream: cannot use the data directory: {error}"
    sys.exit(status)
