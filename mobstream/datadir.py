"""A site's data directory: its layout, format version, remembered settings, key and lock."""

import fcntl
import json
import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

from mobstream.errors import UserError
from mobstream.files import replacing
from mobstream.journal.records import Journal
from mobstream.model.ids import account_id, device_id
from mobstream.settings.declarations import (
    ALWAYS_REMEMBERED,
    DECLARATIONS,
    FIXED_BY_EVENTS,
    KEYS,
    REMEMBERED,
    Settings,
)

log = logging.getLogger(__name__)

FORMAT = 2
DAMAGED = "damaged"
_MIN_KEY_BYTES = 16  # Of the key's file. Set by hand; a key that we make has 64.


class InUse(UserError):
    """Another process owns the directory."""


class DataDir:
    """The paths in a data directory. `open` and `create` also check it, and raise `UserError`."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.stamp_file = self.path / "mobstream.json"
        self.journal_file = self.path / "journal.db"
        self.progress_file = self.path / "progress.db"
        self.live_state_file = self.path / "watch.state.npz"
        self.lock_file = self.path / "lock"
        self.windows = self.path / "windows"
        self.positions = self.path / "positions"
        self.provisional = self.path / "provisional"
        self.recovery = self.path / "recovery"
        self.damaged = self.path / DAMAGED

    @classmethod
    def open(cls, path: Path) -> "DataDir":
        """An existing data directory, which is first migrated if its format is an earlier one."""
        data = cls(path)
        if not data.stamp_file.is_file():
            raise UserError(f"{path} holds no mobstream data; name the directory with --data")
        if data._stamp().get("format") == 1:
            data._migrate()
        if (found := data._stamp().get("format")) != FORMAT:
            raise UserError(
                f"{path} has data format {found}, and this release reads format {FORMAT};"
                " upgrade mobstream"
            )
        return data

    @classmethod
    def create(cls, path: Path) -> "DataDir":
        """As `open`, making the directory first if need be."""
        data = cls(path)
        if path.exists() and not path.is_dir():
            raise UserError(f"{path} is a file; --data takes a directory")
        if not data.stamp_file.exists():
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in (data.windows, data.positions):
                folder.mkdir(mode=0o700, exist_ok=True)
            data.journal_file.touch(mode=0o600)
            data.progress_file.touch(mode=0o600)
            ids = {"instance": secrets.token_hex(4), "session": secrets.token_hex(10)}
            data._write({"format": FORMAT, **ids, "settings": {}})
        return cls.open(path)

    @property
    def instance(self) -> str:
        """Tells this directory's message ids from those of any other."""
        return str(self._stamp()["instance"])

    @property
    def client_id(self) -> str:
        """Never published, since whoever knows it can take over the session at the broker."""
        return f"ms{self._stamp()['session']}"

    @property
    def session_home(self) -> dict[str, Any]:
        """Where this directory was when it last took its session. Empty if it never has."""
        return dict(self._stamp().get("session_home", {}))

    def claim_session(self, home: dict[str, Any], *, new: bool) -> None:
        """Record where the session is in use. With `new`, the client id changes first."""
        session = {"session": secrets.token_hex(10)} if new else {}
        self._write(self._stamp() | session | {"session_home": home})

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Be the one process that takes in events and closes windows here."""
        with self.lock_file.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InUse(f"another mobstream is running on {self.path}") from None
            yield

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Take turns at the stored results: the worker for each job, `forget` and `backup`."""
        with (self.path / "results.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def copy_stamp(self, other: "DataDir") -> None:
        """Give `other` this directory's `mobstream.json`, with its ids and settings."""
        other._write(self._stamp())

    def settings(
        self, given: Mapping[str, Any], *, complete: bool = False, rebuilding: bool = False
    ) -> Settings:
        """The given settings over the remembered ones, unless that would change what data means.

        A `complete` set, as a config file is, leaves the rest at their defaults.
        """
        remembered: dict[str, Any] = {
            name: value
            for name, value in self._stamp()["settings"].items()
            if name in ALWAYS_REMEMBERED or not complete
        }
        before, after = map(Settings.from_json, (remembered, remembered | dict(given)))
        for name in FIXED_BY_EVENTS:
            old, new = (getattr(s, "zone" if name == "timezone" else name) for s in (before, after))
            rebuild_can = DECLARATIONS[name].fixed == "until rebuild"
            if old != new and not (rebuilding and rebuild_can) and self._has_events():
                shown = f"{old / 3_600_000:g}h" if name == "window_ms" else json.dumps(old)
                raise UserError(
                    f"{self.path} holds events stored with {KEYS[name]} = {shown};"
                    f" keep that, {'change it with `mobstream rebuild`, ' * rebuild_can}"
                    "or use another --data directory"
                )
        return after

    def warn_of_default_zone(self, settings: Settings) -> None:
        """Before the first events, which fix the zone."""
        if settings.timezone is None and not self._has_events():
            log.warning(
                "no timezone is set, so days will begin at midnight UTC, and %s keeps that zone."
                " For local days, add --set timezone=Europe/Berlin, or your own; once events are"
                " stored, `mobstream rebuild` takes the same option",
                self.path,
            )

    def remember(self, settings: Settings) -> bytes:
        """Store what later commands need. Returns the pseudonym key, empty if they are off."""
        stamp = self._stamp()
        key = b""
        if settings.pseudonymise:
            in_use = stamp.get("key_fingerprint") if self._has_events() else None
            key = self._key(settings, in_use)
            stamp["key_fingerprint"] = _fingerprint(key)
            settings = settings.concealed(key)
        elif settings.accounts:
            self._provide_account_key(settings, stamp)
        defaults, before = Settings(), vars(Settings.from_json(stamp["settings"]))
        changed = [
            KEYS[name]
            for name, value in vars(settings).items()
            if value != before[name] and name in REMEMBERED
        ]
        if changed and self._has_events():
            log.warning("settings differ from those last used here: %s", ", ".join(changed))
        stamp["settings"] = {
            name: value
            for name, value in vars(settings).items()
            if name in FIXED_BY_EVENTS or (value != getattr(defaults, name) and name in REMEMBERED)
        }
        self._write(stamp)
        return key

    def has_key(self) -> bool:
        return "key_fingerprint" in self._stamp()

    def key(self, settings: Settings) -> bytes:
        """The pseudonym key in use, empty if they are off. It is never made here."""
        if not settings.pseudonymise:
            return b""
        if not (fingerprint := self._stamp().get("key_fingerprint")):
            raise UserError(f"{self.path} has no pseudonym key yet")
        return self._key(settings, fingerprint)

    def account_key(self, settings: Settings) -> bytes:
        """The pseudonym key, which accounts have even when devices do not. It is never made here.

        Where only accounts need it, it is empty if it is not at hand.
        """
        if settings.pseudonymise:
            return self.key(settings)
        with suppress(UserError, OSError):
            if fingerprint := self._stamp().get("key_fingerprint"):
                return self._key(settings, fingerprint)
        return b""

    def device(self, text: str, settings: Settings) -> int:
        """The id of a device that a user names, by its own name or by its pseudonym."""
        try:
            return device_id(text, self.key(settings))
        except ValueError as error:
            raise UserError(f"the device {error}") from None

    def account(self, text: str, settings: Settings) -> int:
        """The id of an account that a user names. 0 if it is no account, or there is no key."""
        return account_id(text, self.account_key(settings))

    def _provide_account_key(self, settings: Settings, stamp: dict[str, Any]) -> None:
        """Devices that keep their names need no key, so a lost one does not stop the site."""
        try:
            fingerprint = _fingerprint(self._key(settings, None))
        except (UserError, OSError) as error:
            log.warning("accounts are not used, for lack of a pseudonym key: %s", error)
            return
        if stamp.get("key_fingerprint", fingerprint) != fingerprint and self._has_events():
            log.warning(
                "the pseudonym key is not the one last used here, so `forget` cannot find the"
                " accounts stored so far, and those that were kept out are let in"
            )
        stamp["key_fingerprint"] = fingerprint

    def _key(self, settings: Settings, fingerprint: str | None) -> bytes:
        file = Path(settings.key_file or self.path / "pseudonym.key")
        if not file.exists():
            if fingerprint:
                raise UserError(
                    f"the pseudonym key {file} is missing, and a new one would rename every"
                    " device; restore it, or name it with privacy.key_file"
                )
            with replacing(file) as draft:
                os.close(os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600))
                draft.write_text(secrets.token_hex(32) + "\n")
        secret = file.read_bytes().strip()
        if len(secret) < _MIN_KEY_BYTES:
            raise UserError(f"the pseudonym key {file} is shorter than {_MIN_KEY_BYTES} bytes")
        key = blake2b(secret, digest_size=32).digest()
        if fingerprint and _fingerprint(key) != fingerprint:
            raise UserError(f"{file} is not the pseudonym key that {self.path} was written with")
        return key

    def _migrate(self) -> None:
        """Each step can be done again, and the stamp changes last."""
        from mobstream.migration import to_format_2

        with self.rewriting():
            if (stamp := self._stamp())["format"] == 1:
                try:
                    with self.owned():
                        to_format_2(
                            self.journal_file,
                            self.progress_file,
                            self.windows,
                            self.live_state_file,
                        )
                        stamp["settings"] |= {"accounts": False}
                        self._write(stamp | {"format": 2, "first_format": 1})
                except InUse:
                    raise UserError(
                        f"an older mobstream is running on {self.path}; stop it, so that this"
                        " release can bring the data up to date"
                    ) from None

    def _has_events(self) -> bool:
        with closing(Journal(self.journal_file)) as journal:
            return journal.has_events()

    def _stamp(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.stamp_file.read_bytes()))
        except (ValueError, TypeError):
            raise UserError(f"{self.stamp_file} is damaged; restore it from a backup") from None

    def _write(self, stamp: dict[str, Any]) -> None:
        with replacing(self.stamp_file) as draft:
            draft.write_text(json.dumps(stamp, indent=2) + "\n")


def damage_mark(path: Path) -> Path:
    """An empty file that a reader leaves beside one that it could not read."""
    return path.with_name(f".{path.name}.damaged")


def set_aside(path: Path, folder: Path, consequence: str) -> None:
    """Move a damaged or missing file into `folder`, and log the `consequence` for the user."""
    damage_mark(path).unlink(missing_ok=True)
    if not path.exists():
        log.warning("%s is missing; %s", path, consequence)
        return
    folder.mkdir(mode=0o700, exist_ok=True)
    moved = path.replace(folder / "-".join(path.relative_to(folder.parent).parts))
    moved.touch()  # Retention counts from now.
    log.warning("%s is damaged, and was moved to %s; %s", path, folder, consequence)


def _fingerprint(key: bytes) -> str:
    return blake2b(key, digest_size=8, person=b"fingerprint").hexdigest()
