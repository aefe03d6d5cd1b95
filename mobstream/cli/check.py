"""`mobstream check`: what files, or a minute of a live feed, would give. Nothing is kept."""

import re
import secrets
import tempfile
import threading
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import msgspec

from mobstream.broker import Broker
from mobstream.cli.options import one_site
from mobstream.cli.output import count_lines, counted
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.intake.advice import advise
from mobstream.intake.checking import FeedSummary, examine, journalled, lines_of_rejects
from mobstream.intake.feed_config import NATIVE, feed_named
from mobstream.intake.live import LiveIntake
from mobstream.intake.parallel_reader import STDIN
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import Replay
from mobstream.journal.records import Journal, now_ms
from mobstream.model.calendar import Calendar
from mobstream.model.inventory import Inventory, read_inventory
from mobstream.model.reasons import EXPECTED, is_reject
from mobstream.settings.declarations import Settings
from mobstream.settings.parsers import duration_ms
from mobstream.web.listener import HttpListener

# When to warn of a wrong clock, and of one "AP" that holds nearly everyone. Chosen by hand.
_SKEW_S = 60
_MIN_CLIENTS, _ONE_AP_SHARE = 5, 0.9
_APS_SHOWN = 20


def main(options: Namespace) -> int:
    """Describe the events and rejects. Returns 1 if a file is unreadable or no event is good."""
    path, values, complete = one_site(options)
    known = DataDir(path).stamp_file.exists()
    settings = (
        DataDir.open(path).settings(values, complete=complete, rebuilding=True)
        if known
        else Settings(**values)
    )
    inventory = read_inventory(Path(settings.inventory)) if settings.inventory else Inventory([])
    ids, faults = Ids(secrets.token_bytes(32), settings, inventory), []
    with tempfile.TemporaryDirectory() as folder:
        if options.files:
            feed_config = feed_named(options.feed or NATIVE, settings)
            replay = Replay(options.files, feed_config, settings, Path(folder))
            with replay.sorted(ids, threading.Event()) as sorter:
                batches = (
                    (kind, rows, now_ms())
                    for events in sorter.in_order()
                    for kind, rows in events.items()
                )
                found, faults = examine(batches, ids.names()[0], inventory), replay.tally.faults
            noted = [(feed_config.name, *each) for each in sorted((+replay.tally.rejects).items())]
        else:
            with closing(Journal(Path(folder, "journal"))) as journal:
                _listen(options, settings, journal, ids)
                names = msgspec.json.decode(journal.all_names().body, type=dict[int, str])
                found = examine(journalled(journal), names, inventory)
                noted = journal.rejects() + journal.remarks()
    rejects = [row for row in noted if is_reject(row[1])]
    remarks = [row for row in noted if not is_reject(row[1])]
    _describe(found, Calendar(settings.zone, settings.window_ms), inventory, live=not options.files)
    if found.associated and settings.accounts:
        print(f"Devices with an account: {found.with_account:,} of {found.devices:,}.")
    elif found.associated:
        print("Accounts are not used, since privacy.accounts is false.")
    where = _reject_locations(
        options, settings, ids, Counter({reason: count for _, reason, count in rejects})
    )
    counts = Counter[str]()
    for feed, reason, count in rejects + remarks:
        counts[reason + (where.get(reason, "") if options.files else f" (from {feed})")] = count
    for line in count_lines(counts):
        print(line)
    for fault in faults:
        print(f"Unreadable: {fault}")
    lost = sum(count for _, reason, count in rejects if not re.fullmatch(EXPECTED, reason))
    if faults or lost > found.events.total() or not found.events.total():
        unread = [file for file in options.files if any(str(file) in fault for fault in faults)]
        for file in (unread or options.files)[:1]:
            if file.is_file() and (advice := advise(file, options.feed or NATIVE, settings)):
                print(f"\n{advice}")
    return 1 if faults or not found.events.total() else 0


def _listen(options: Namespace, settings: Settings, journal: Journal, ids: Ids) -> None:
    try:
        seconds = duration_ms(options.listen) / 1000
    except ValueError as expected:
        raise UserError(f"--listen takes {expected}") from None
    if not (settings.broker or settings.feeds):
        raise UserError(
            "nothing to check: name files, a --broker, or a config with a live feed in it"
        )
    broker = Broker.from_settings(settings) if settings.broker else None
    intake, stop = (
        LiveIntake(settings, broker, only=options.feed, dry_run=True),
        threading.Event(),
    )
    timer = threading.Timer(seconds, stop.set)
    timer.daemon = True
    timer.start()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if intake.webhooks.configs:
            listener = HttpListener(settings)
            listener.webhooks[settings.site] = intake.webhooks
            stack.enter_context(listener.bound())
            stack.enter_context(listener.serving())
        intake.run(journal, ids, stop)


def _reject_locations(
    options: Namespace, settings: Settings, ids: Ids, rejects: Counter[str]
) -> dict[str, str]:
    places: dict[str, str] = {}
    for file in options.files if rejects else ():
        wanted = Counter(
            {reason: count for reason, count in rejects.items() if reason not in places}
        )
        if wanted and file != STDIN:
            with suppress(UserError):
                feed_config = partial(feed_named, options.feed or NATIVE, settings)
                for reason, lines in lines_of_rejects(file, feed_config, ids, wanted).items():
                    if lines:
                        more = ", ..." if len(lines) < rejects[reason] else ""
                        word = "line" if len(lines) == 1 else "lines"
                        places[reason] = f" ({file}, {word} {', '.join(map(str, lines))}{more})"
    return places


def _describe(found: FeedSummary, calendar: Calendar, inventory: Inventory, *, live: bool) -> None:
    if not found.events.total():
        print("Understood no events.")
        return
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in found.events.most_common())
    aps = f" at {counted(len(found.devices_at), 'AP')}" if found.devices_at else ""
    events, devices = counted(found.events.total(), "event"), counted(found.devices, "device")
    print(f"Understood {events} ({kinds}) from {devices}{aps},")
    print(f"from {calendar.iso(found.first_ts)} to {calendar.iso(found.last_ts)}.")
    lag_s = found.lag_ms / 1000 if live else min(now_ms() - found.last_ts, 0) / 1000
    if live or lag_s < 0:
        side = "behind" if lag_s >= 0 else "ahead of"
        print(f"Clock skew: events are stamped {abs(lag_s):,.1f} s {side} this machine.")
    if abs(lag_s) > _SKEW_S:
        print("WARNING: check the sender's clock, and the feed's timezone.")
    if inventory.aps and found.unknown_aps:
        more = ", ..." if len(found.unknown_aps) > _APS_SHOWN else ""
        names = ", ".join(found.unknown_aps[:_APS_SHOWN])
        print(f"Unknown APs, not in the inventory ({len(found.unknown_aps):,}): {names}{more}")
    for ap, clients in found.devices_at.most_common(1):
        alone = clients >= _ONE_AP_SHARE * found.devices_at.total()
        if alone and clients >= _MIN_CLIENTS:
            print(
                f'WARNING: {clients:,} of {found.associated:,} clients are on one "AP", {ap}.'
                " If that is a controller or an SSID, everyone will seem to meet everyone."
                " Have the system send each AP's own name or MAC."
            )
