"""Names of devices, accounts, APs and places, and the 63-bit ids that stand for them."""

import re
import unicodedata
from contextlib import suppress
from hashlib import blake2b

MAX_NAME_LENGTH = 256  # In characters. Set by hand.
PLACEHOLDER = "is a placeholder, such as N/A or a null address"

_HEX, _PAIR = "[0-9a-f]", "[0-9a-f]{2}"
_MAC = (
    rf"{_HEX}{{1,2}}(?::{_HEX}{{1,2}}){{5}}|{_PAIR}(?:[:.\-_ ]{_PAIR}){{5}}"
    rf"|(?=[\d-]{{0,16}}[a-f]){_HEX}{{1,2}}(?:-{_HEX}{{1,2}}){{5}}"  # 1-2-3-4-5-6 may be a name.
    rf"|{_HEX}{{4}}(?:[:.\- ]{_HEX}{{4}}){{2}}|{_HEX}{{6}}[:.\- ]{_HEX}{{6}}|(?:0x)?{_HEX}{{12}}"
)
_DEVICE_MAC = re.compile(_MAC, re.IGNORECASE)
_AP_MAC = re.compile(
    # Digits alone may start a name, such as 202401-000001-east, which seldom begins with 00.
    r"(?!(?!00)(?:\d{6}.?\d{6}|\d{4}[- ]\d{4}[- ]\d{4})[^:;])"
    rf"(?!{_PAIR}(?:[:-]{_PAIR}){{7}}\Z)"  # Eight octets are an address of their own.
    rf"({_MAC})(?:[\W_](.*))?",
    re.IGNORECASE,
)
# What systems write for "none". Android gives 02:00:00:00:00:00 when it may not tell.
_PLACEHOLDER = re.compile(
    r"(?:0[02](?::00){5}|ff(?::ff){5})|0(?:\.0){3}|\\n|[-–—?.*_#`: ]+|tb[acd]"
    r"|#(?:ref|value|name|num|null|div/0)[!?]"
    r"|[(<\[#]?(?:n[/.]?a\.?|nan|null|nil|none|unknown(?:[ _-](?:ap|bssid|ssid|device))?|undefined"
    r"|(?:not[ _-]?|un|dis)(?:associated|connected|available|assigned|set))[)>\]]?",
    re.IGNORECASE,
)
_OCTETS = re.compile(f"0x(?:{_PAIR})+", re.IGNORECASE)
# What is left of a name, without its realm or domain, when it is nobody's own.
_NOBODY = re.compile(
    r"anonym.*|(?:anon|an[oó]nim[oa]?|anoniem)[\W_\d]*|outer|eduroam|guest"  # Outer identities.
    r"|[\W_]*(?:null|nil|none|nan|unknown|undefined|n/a|not available|0)?[\W_]*"  # Placeholders.
    r"|host/.*|.*\$"  # Machines.
    # Twelve digits may as well be a student's number.
    rf"|(?!\d{{12}}\Z)(?:{_MAC})"
)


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

    >>> {device_name(mac) for mac in ("0200.5E10.0001", "2:0:5e:10:0:1", "02005e-100001")}
    {'02:00:5e:10:00:01'}
    """
    return mac_address(name := clean_name(value)) or name


def ap_name(value: object) -> str:
    """As `device_name`, and without the SSID that may follow a MAC address.

    >>> ap_name("00-00-5E-00-53-A2:lab:iot"), ap_name("00005e0053a2_guest")
    ('00:00:5e:00:53:a2', '00:00:5e:00:53:a2')
    """
    radio, colon, ssid = (name := clean_name(value)).partition(":")
    if colon and ":" not in ssid and radio.lower() != "na" and is_placeholder(radio or "-"):
        return radio or "-"
    return mac_and_ssid(name)[0] or name


def mac_address(text: str) -> str:
    """The one spelling of a MAC address, or nothing if the text is anything else."""
    if not _DEVICE_MAC.fullmatch(text):
        return ""
    if text[2::3] == ":::::" and len(text) == 17:
        return text.lower()
    groups = re.split(r"[\W_]", text.lower().removeprefix("0x"))
    return bytes.fromhex("".join(group.zfill(2) for group in groups)).hex(":")


def mac_and_ssid(text: str) -> tuple[str, str]:
    """The MAC address that a text begins with, and the rest after any one delimiter; or nothing."""
    found = _AP_MAC.fullmatch(text)
    return (mac_address(found[1]), found[2] or "") if found else ("", "")


def is_placeholder(name: str) -> bool:
    """Whether a name from `device_name` or `ap_name` stands for no device or AP at all.

    >>> [is_placeholder(name) for name in ("ff:ff:ff:ff:ff:ff", "(not associated)", "N/A", "0")]
    [True, True, True, False]
    """
    return bool(_PLACEHOLDER.fullmatch(name))


def no_placeholder(name: str) -> str:
    """The name itself, or a `ValueError`."""
    if is_placeholder(name):
        raise ValueError(PLACEHOLDER)
    return name


def account_name(value: object) -> str:
    """One spelling of an account, or nothing if the value does not stand for one person.

    RADIUS octets, as FreeRADIUS prints them, are read as the text that they hold.

    >>> account_name(" Wren@Quillmoor.example"), account_name("0x5772656e")
    ('wren@quillmoor.example', 'wren')
    >>> {account_name(name) for name in ("anonymous@quillmoor.example", "N/A", "LAB-7$", [])}
    {''}
    """
    try:
        name = clean_name(value)
    except ValueError:
        return ""
    if _OCTETS.fullmatch(name):
        if not (octets := bytes.fromhex(name[2:]).strip(b"\0 ")):
            return ""
        with suppress(ValueError):
            name = clean_name(octets.decode())
    name = name.casefold()
    return "" if _NOBODY.fullmatch(name.partition("@")[0].rpartition("\\")[2]) else name


def name_id(name: str, key: bytes = b"") -> int:
    """The id of a name: its BLAKE2b hash. With a secret key, the id is a pseudonym."""
    return int.from_bytes(blake2b(name.encode(), digest_size=8, key=key).digest()) >> 1


def account_id(value: object, key: bytes) -> int:
    """The pseudonym of an account, unrelated to that of a device of the same name.

    It is 0 for what is no account, and without a key: an account is never hashed in the open.
    """
    if not (key and (name := account_name(value))):
        return 0
    digest = blake2b(name.encode(), digest_size=8, key=key, person=b"account").digest()
    return int.from_bytes(digest) >> 1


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
    """Stands for a forgotten device or account where it must be recognised but not named."""
    return name_id(f"forgotten {device}")


def account_token(account: int, window_start: int) -> int:
    """Stands for an account in one window. Two windows' tokens cannot be matched without it."""
    return name_id(f"{account} {window_start}")
