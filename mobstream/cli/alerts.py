"""The commands `alerts`, `acknowledge`, `harmless`, `watch` and `notify`."""

import logging
import re
from argparse import Namespace
from contextlib import closing

from mobstream.alerts.store import AlertStore
from mobstream.alerts.watch import Watches
from mobstream.cli.options import one_site, site_data
from mobstream.cli.silence import device_label
from mobstream.errors import UserError
from mobstream.journal.config import notify_outlet
from mobstream.model.alert import INFO, Alert, strongest_first
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS
from mobstream.model.ids import device_name
from mobstream.results.archive import Archive
from mobstream.settings.declarations import Settings

log = logging.getLogger(__name__)
_MAC_OR_PSEUDONYM = re.compile(r"([0-9a-f]{2}:){5}[0-9a-f]{2}|p[0-9a-f]{16}", re.IGNORECASE)


def handle(options: Namespace) -> None:
    """Mark alerts as the command says. With no id, list those that it is about."""
    data, settings = site_data(options)
    with closing(Archive(data)) as archive:
        store, harmless = archive.of(AlertStore), options.command == "harmless"
        if ids := getattr(options, "ids", ()):
            mark = store.mark_harmless if harmless else store.acknowledge
            done = "No longer " * options.undo + ("harmless" if harmless else "acknowledged")
            for prefix in ids:  # A mistake in one changes none.
                store.find(prefix, "harmless" if harmless and options.undo else "alerts")
            for prefix in ids:
                print(f"{done.capitalize()}: {mark(prefix, undo=options.undo).id}")
            return
        if getattr(options, "undo", False):
            raise UserError("--undo needs an alert's id")
        recent = store.between(archive.journal.horizon() - 7 * DAY_MS)
        states = {each.alert: each.state for each in (*store.open(), *recent)}
        if harmless:
            states = dict.fromkeys(store.harmless(), "harmless")
        elif options.command == "acknowledge":
            states = {s.alert: s.state for s in store.between() if s.state == "acknowledged"}
        elif not options.all:
            states = {
                a: s for a, s in states.items() if a.severity != INFO and s in ("open", "ended")
            }
    order = sorted(states, key=lambda alert: (alert.end is not None, strongest_first(alert)))
    print("\n".join(_line(alert, states[alert], settings) for alert in order) or "None.")


def _line(alert: Alert, state: str, settings: Settings) -> str:
    when = f"{Calendar(settings.zone, DAY_MS).local(alert.ts):%Y-%m-%d %H:%M}"
    return f"{alert.id}  {alert.severity}, {state}, {when}\n  {alert.reason}"


def watch(options: Namespace) -> None:
    """Set or cancel a watch, or list them."""
    if options.cancel and options.device is None:
        raise UserError("--cancel needs a device")
    data, settings = site_data(options, create=options.device is not None and not options.cancel)
    with closing(Archive(data)) as archive:
        watches, local = archive.of(Watches), Calendar(settings.zone, DAY_MS).local
        if options.device is None:
            lines = [f"{d} since {local(ts):%Y-%m-%d %H:%M}" for d, ts in watches.waiting().items()]
            print("\n".join(lines) or "No device is watched for.")
        elif options.cancel:
            if not watches.cancel(data.device(options.device, settings)):
                raise UserError("that device is not watched for")
            print("Cancelled.")
        else:
            label = device_label(options.device, data, settings)
            watches.add(data.device(options.device, settings), label)
            print(f"Watching for {label}.")
            if not _MAC_OR_PSEUDONYM.fullmatch(device_name(options.device)):
                log.warning("that is no MAC address; it must be the id of a device, not an account")


def notify(options: Namespace) -> int:
    """Send a test message to each address. Returns 1 if any did not take it."""
    from mobstream.publish.notify import Address

    if not (settings := Settings(**one_site(options)[1])).notify:
        raise UserError("delivery.notify has no address")
    failed = False
    for number, url in enumerate(settings.notify, 1):
        try:
            cause = Address(url).send(
                f"{settings.site}, test", "mobstream's alerts will come here."
            )
        except (OSError, UserError) as error:
            cause = str(error)
        print(f"{number}. {notify_outlet(url)}: {f'FAILED: {cause}' if cause else 'sent'}")
        failed |= bool(cause)
    return int(failed)
