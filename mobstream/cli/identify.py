"""Look-ups between ids and pseudonyms, each of which is logged: `identify` and `pseudonym`."""

import os
import pwd
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import lru_cache

from mobstream.alerts.store import AlertStore
from mobstream.cli.options import site_data
from mobstream.errors import UserError
from mobstream.files import as_text, open_input
from mobstream.model.calendar import Calendar
from mobstream.model.ids import account_name, device_name, name_id, pseudonym
from mobstream.results.archive import Archive

_MAC = re.compile(r"(?<![0-9a-f])(?=([0-9a-f]{2}(?:[:.-]?[0-9a-f]{2}){5})(?![0-9a-f]))", re.I)
_NAMES = [re.compile(p) for p in (r"[\w.@-]+", r"[^\s,;\"'=<>()\[\]]+", r'[^,;\t"]+', r".+")]
_ACCOUNT = re.compile(
    r'\b(?:User-Name|Chargeable-User-Identity|account)"?\s*[=:]\s*'
    r'(?:\{[^{}]*?"value":\s*\[?\s*)?(?:"((?:[^"\\]|\\.)*)"|([^\s,"]+))'
)


def identify(options: Namespace) -> None:
    """Find a pseudonym's id in the user's files. With no arguments, list the look-ups."""
    data, settings = site_data(options)
    with closing(Archive(data)) as archive:
        if options.device is None:
            time = Calendar(settings.zone, settings.window_ms).iso
            rows = archive.of(AlertStore).lookups()
            lines = ["  ".join((time(ts // 1000 * 1000), *rest)) for ts, *rest in rows]
            print("\n".join(lines) or "Nothing has been looked up.")
            return
        if not (re.fullmatch("p[0-7][0-9a-f]{15}", options.device) and options.files):
            raise UserError("give a pseudonym, such as p0123456789abcdef, and the files to search")
        key, wanted = data.key(settings), int(options.device[1:], 16)
        _log(archive, "identify", wanted)

    @lru_cache(1 << 18)
    def is_it(text: str) -> bool:
        with suppress(ValueError):
            return name_id(device_name(text), key) == wanted
        return False

    found: dict[str, str] = {}
    for path in options.files:
        with open_input(path) as stream:
            for record in _records(as_text(stream)):
                macs = (re.sub("[:.-]", "", mac) for mac in _MAC.findall(record))
                names = [*macs, *(name for each in _NAMES for name in each.findall(record))]
                if name := next(filter(is_it, names), None):
                    found.setdefault(f"{options.device} is {device_name(name)}", path)
                    for quoted, bare in _ACCOUNT.findall(record):
                        if account := account_name(re.sub(r"\\(.)", r"\1", quoted) or bare):
                            found.setdefault(f"It signed in as {account}", path)
    if not found:
        raise UserError(f"no id in those files has the pseudonym {options.device}")
    print("\n".join(f"{fact} ({path})" for fact, path in found.items()))


def _records(lines: Iterable[str]) -> Iterator[str]:
    """Each line, with the attributes indented under it as in a RADIUS detail file."""
    record = ""
    for line in lines:
        if not re.match(r"\s+[\w.:-]+ = ", line):
            yield record
            record = ""
        record += line
    yield record


def show_pseudonym(options: Namespace) -> None:
    """Print how a device appears in the tables."""
    data, settings = site_data(options)
    device = data.device(options.device, settings)
    otherwise = pseudonym(device) if settings.pseudonymise else device_name(options.device)
    with closing(Archive(data)) as archive:
        _log(archive, "pseudonym", device)
        print(archive.journal.names([device]).get(device, otherwise))


def _log(archive: Archive, command: str, device: int) -> None:
    user = str(os.getuid())
    with suppress(KeyError):  # A container's user may have no name.
        user = pwd.getpwuid(os.getuid()).pw_name
    if caller := os.environ.get("SUDO_USER"):
        user += f" (sudo from {caller!r})"
    archive.of(AlertStore).log_lookup(user, command, pseudonym(device))
