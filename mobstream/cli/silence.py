"""`mobstream silence`: keep alerts from being delivered, list the silences, or lift one."""

import json
import logging
from argparse import Namespace
from contextlib import closing, suppress

from mobstream.alerts.declarations import KINDS
from mobstream.alerts.store import AlertStore, Silence
from mobstream.cli.options import site_data
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import FOR_EVER, Journal, now_ms
from mobstream.model.calendar import Calendar
from mobstream.model.ids import ap_name, device_name, pseudonym
from mobstream.occupancy.places import place_path
from mobstream.results.archive import Archive
from mobstream.settings import parsers
from mobstream.settings.declarations import Settings

log = logging.getLogger(__name__)


def main(options: Namespace) -> None:
    """Add, lift or list silences. Raises UserError for options that contradict each other."""
    adding = any((options.device, options.place, options.kind, options.start, options.until))
    if adding and options.lift is not None:
        raise UserError("--lift takes no other option")
    data, settings = site_data(options, create=adding)
    calendar = Calendar(settings.zone, settings.window_ms)
    with closing(Archive(data)) as archive:
        alerts = archive.of(AlertStore)
        if adding:
            silence = _asked(options, data, settings, calendar)
            print(f"{alerts.silence(silence)}: {_line(silence, calendar)}")
            if silence.place and not _is_known(silence.place, data, settings):
                log.warning("no place or feed called %r is known so far", silence.place)
        elif options.lift is not None:
            if not alerts.lift(options.lift):
                raise UserError(f"there is no silence {options.lift}")
            print(f"Lifted {options.lift}.")
        else:
            lines = [f"{n}: {_line(silence, calendar)}" for n, silence in alerts.silences().items()]
            print("\n".join(lines) or "Nothing is silenced.")


def _asked(options: Namespace, data: DataDir, settings: Settings, calendar: Calendar) -> Silence:
    if (kind := options.kind and options.kind.lower()) and kind not in KINDS:
        raise UserError(f"no alert is of the kind {kind!r}; the kinds are {', '.join(KINDS)}")
    start = calendar.parse_span(options.start, "--from").start if options.start else 0
    end = FOR_EVER
    if options.until:
        with suppress(ValueError):
            length_ms = parsers.retention_ms(options.until)
            start = start or now_ms()
            end = start + length_ms
        if end == FOR_EVER:
            end = calendar.parse_span(options.until, "--until").end
    if end <= start:
        raise UserError("--until must come after --from")
    try:
        place = options.place and ap_name(options.place)
    except ValueError as error:
        raise UserError(f"the place {error}") from None
    device = options.device and device_label(options.device, data, settings)
    return Silence(device or None, place or None, kind or None, start, end)


def _is_known(place: str, data: DataDir, settings: Settings) -> bool:
    with closing(Journal(data.journal_file)) as journal:
        names = [*json.loads(journal.all_names().body).values(), settings.site]
        names += [heard.feed for heard in journal.feeds()]
        aps = ConfigSnapshot.at(journal, FOR_EVER, ("inventory",)).inventory.aps
    names += [name for ap in aps for name in place_path(ap)]
    return place.casefold() in map(str.casefold, names)


def device_label(text: str, data: DataDir, settings: Settings) -> str:
    """As alerts name the device."""
    if settings.pseudonymise and not data.has_key():
        data.remember(settings)
    device = data.device(text, settings)
    if not settings.pseudonymise:
        return device_name(text)
    kept = {data.device(name, settings): device_name(name) for name in settings.keep_names}
    return kept.get(device, pseudonym(device))


def _line(silence: Silence, calendar: Calendar) -> str:
    device, place, kind, start, end = silence
    parts = [
        f"{kind or 'all'} alerts",
        device and f"about {device}",
        place and f"at {place}",
        start and f"from {calendar.local(start):%Y-%m-%d %H:%M}",
        end < FOR_EVER and f"until {calendar.local(end):%Y-%m-%d %H:%M}",
    ]
    return " ".join(str(part) for part in parts if part)
