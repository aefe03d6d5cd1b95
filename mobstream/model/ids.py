"""Names of devices, APs and places, and the 63-bit ids that stand for them in column batches."""

import re
import unicodedata
from hashlib import blake2b

MAX_NAME_LENGTH = 256  # In characters. Set by hand.

_PAIR, _QUAD = "[0-9a-f]{2}", "[0-9a-f]{4}"
_MAC = rf"({_PAIR}(?:[:-]{_PAIR}){{5}}|{_QUAD}(?:[.-]{_QUAD}){{2}}|[0-9a-f]{{12}})"
_DEVICE_MAC = re.compile(_MAC, re.IGNORECASE)
_AP_MAC = re.compile(_MAC + "(?::.*)?", re.IGNORECASE)


def clean_name(value: object) -> str:
    """Trim and compose a name. The `ValueError` for a bad one never quotes it.

    >>> clean_name(" heron-2f-01 "), clean_name(454.0)
    ('heron-2f-01', '454')
    """
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is not None and type(value) not in (str, int):
        raise ValueError("is not text")
    name = unicodedata.normalize("NFC", "" if value is None else str(value).strip())
    name = name.replace("\xa0", " ")
    if not name:
        raise ValueError("is missing")
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"is longer than {MAX_NAME_LENGTH} characters")
    if not name.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise ValueError("has a control character")
    if "\ufffd" in name:
        raise ValueError("is not UTF-8")
    return name


def device_name(value: object) -> str:
    """A clean name, with every spelling of a MAC address made one.

    >>> device_name("0200.5E10.0001")
    '02:00:5e:10:00:01'
    """
    return _spell_mac(_DEVICE_MAC, clean_name(value))


def ap_name(value: object) -> str:
    """As `device_name`, and without the SSID that may follow a MAC address.

    >>> ap_name("00-00-5E-00-53-A2:lab:iot")
    '00:00:5e:00:53:a2'
    """
    return _spell_mac(_AP_MAC, clean_name(value))


def _spell_mac(pattern: re.Pattern[str], name: str) -> str:
    match = pattern.fullmatch(name)
    return bytes.fromhex(re.sub("[:.-]", "", match[1])).hex(":") if match else name


def name_id(name: str, key: bytes = b"") -> int:
    """The id of a name: its BLAKE2b hash. With a secret key, the id is a pseudonym."""
    return int.from_bytes(blake2b(name.encode(), digest_size=8, key=key).digest()) >> 1


def radio_id(value: object) -> int:
    """The id of a transmitter in a scan or a survey, whatever its letter case."""
    return name_id(ap_name(value).casefold())


def pseudonym(device: int) -> str:
    """How a device without a stored name is shown. The letter keeps it text in a spreadsheet."""
    return f"p{device:016x}"


def device_id(text: str, key: bytes) -> int:
    """The id of a device that an operator names, by its own name or by its pseudonym."""
    name = device_name(text)
    shown = key and re.fullmatch("p[0-7][0-9a-f]{15}", name)
    return int(name[1:], 16) if shown else name_id(name, key)


def tombstone(device: int) -> int:
    """Stands for a forgotten device where it must be recognised but not named."""
    return name_id(f"forgotten {device}")


def account_token(account: int, window_start: int) -> int:
    """Stands for an account in one window. Two windows' tokens cannot be matched without it."""
    return name_id(f"{account} {window_start}")
