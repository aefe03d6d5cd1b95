"""A mapping for a file, guessed from the names of its columns and from their values."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from typing import Any

import numpy as np

from mobstream.files import column_name
from mobstream.intake.columns import numbers
from mobstream.intake.dates import Dates
from mobstream.intake.feeds.mapped.mapping import FIELDS
from mobstream.intake.times import epoch_ms, is_open
from mobstream.intake.validation import EARLIEST_MS
from mobstream.model.ids import ap_name, mac_address
from mobstream.spellings import AP_ADDRESSES, duration_unit_s, spellings, squeeze

_NAMES = spellings(
    [field for field in FIELDS if field not in ("type", "timed_out", "idle_s")],
    device="mac macaddress callingstation client uniqueid imei vehicleid trackerid userid"
    " node id a",
    ap=f"{AP_ADDRESSES} connectedap nasidentifier wap hotspot location",
    peer="b other node2 id2 contact",
    event="state status type eventtype acctstatustype",
    account="username user login identity",
    ssid="network wlan networkname",
    lon="coordinates0",
    lat="coordinates1",
)
# Words within a longer name that point to a field.
_HINTS = {
    "ts": "start started began begin from connected connect assoc associated login logon in",
    "end": "end ended stop stopped last until to disconnected disconnect disassociated disassoc"
    " disassociation out logout logoff leave left departure",
    "duration_s": "duration length elapsed",
    "ap": "ap aps bssid wap accesspoint point radio",
    "device": "client device station sta mac phone vehicle tracker tag",
    "rssi": "rssi signal dbm",
    "accuracy_m": "accuracy",
}
_EVENTS = {
    "leave": r"dis|de-?auth|leav|left|stop|down|off|out|exit|depart",
    "join": r"assoc|reassoc|connect|join|start|up$|on|in$|enter|roam|arriv",
    "seen": r"seen|interim|alive|update|probe|(?:re-?)?auth",
}
_NEEDS = {
    "gps": {"lat", "lon"},
    "contact": {"peer"},
    "assoc": {"ap"},
}
_SESSION = {"end", "duration_s", "event"}
_USES = {
    "gps": {"lat", "lon", "accuracy_m"},
    "contact": {"peer", "end", "duration_s"},
    "assoc": {"ap", "end", "duration_s", "event", "rssi", "ssid", "account"},
    "scan": {"ap", "rssi"},
}
_TIMELY = {"time", "ts", "timestamp", "date", "at"}
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?")
_ALSO_WORDS = ("0", "connected", "online")  # They mean no end, but also a name or an event.
_LATEST_MS = 4e12
_MOST_NAMED = 12
_USUAL_CONTACT_S = 20  # As SocioPatterns' badges record them.


@dataclass(frozen=True)
class Sample:
    """The first rows of a file."""

    kind: str
    columns: dict[str, list[Any]]
    """By name, or by path in a document."""
    headed: bool = True
    records: str = ""


def is_value(cell: str) -> bool:
    """Whether a cell can hardly be the name of a column."""
    return bool(mac_address(cell) or re.fullmatch(r"[-+]?\d[\d.,:/ TZ+-]*", cell))


def guess_mapping(sample: Sample, path: Path) -> tuple[dict[str, Any], list[str]] | None:
    """The options of a `mapped` feed, and what to look at twice. None if nothing fits."""
    free = {
        name: filled
        for name, values in sample.columns.items()
        if (filled := list(filter(_is_filled, values)))
    }
    options: dict[str, Any] = {"decoder": "mapped"}
    fields, doubts = _times(free, options), list[str]()
    if not fields and (counter := _seconds_from_a_start(free, sample.headed)):
        fields["ts"], options["time_origin"] = counter, "2025-01-06T00:00:00Z"
        doubts.append("The times seem to count seconds from a start. Put that in time_origin.")
        del free[counter]
    _by_names(free, fields)
    by_values = _by_values(free, fields, sample.headed)
    kind = _kind(sample, fields)
    if kind is None and {"x", "y"} <= fields.keys():
        kind, fields["lat"] = "gps", None
    if kind is None or not (fields.get("ts") or fields.get("end")):
        return None
    used = {"ts", "device"} | (_USES[kind] if fields.get("lat", True) else {"x", "y"})
    fields = {field: source for field, source in fields.items() if field in used and source}
    options["constants"] = {"type": kind}
    if "device" not in fields:
        options["file_pattern"] = "{device}" + Path(path.name.removesuffix(".gz")).suffix
        doubts.append("No column seems to name the device, so the file's name does.")
    if kind == "contact" and not fields.keys() & {"end", "duration_s"}:
        options["constants"]["duration_s"] = _USUAL_CONTACT_S
        doubts.append("No column seems to give a contact's length, so check duration_s.")
    if guessed := [field for field in by_values if field in fields]:
        doubts.append(f"Chosen by their values alone: {', '.join(guessed)}.")
    options |= _conversions(sample, fields, doubts)
    taken = {name for source in fields.values() for name in np.atleast_1d(source).tolist()}
    if unused := [name for name in sample.columns if name not in taken][:_MOST_NAMED]:
        doubts.append(f"Not used: {_toml(unused)[1:-1]}.")
    if not sample.headed:
        options["columns"] = list(sample.columns)
    if sample.records:
        options["records"] = sample.records
    return options | {"fields": fields}, doubts


def _kind(sample: Sample, fields: dict[str, Any]) -> str | None:
    """Coordinates beside a session are its AP's. Several APs at one instant are a scan."""
    if "ap" in fields and fields.keys() & _SESSION:
        return "assoc"
    sources = [fields.get(field) for field in ("ts", "device", "ap", "rssi")]
    if all(isinstance(source, str) for source in sources):
        columns = (map(str, sample.columns[str(source)]) for source in sources[:3])
        rows = set(zip(*columns, strict=False))
        if len(rows) >= 1.5 * len({row[:2] for row in rows}):
            return "scan"
    return next((kind for kind, needs in _NEEDS.items() if needs <= fields.keys()), None)


def _is_filled(value: object) -> bool:
    return not isinstance(value, list | dict) and (
        str(value).lower() in _ALSO_WORDS or not is_open(value)
    )


def _mostly(values: list[Any], test: Callable[[str], object]) -> bool:
    return sum(bool(test(str(value).strip())) for value in values) >= 0.8 * len(values)


def _words(name: str) -> set[str]:
    return set(column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).split("_"))


def _times(free: dict[str, list[Any]], options: dict[str, Any]) -> dict[str, Any]:
    """`ts` and `end`, which are taken out of `free`, as are all other times."""
    medians = {}
    for name, values in free.items():
        timely = _words(name) & _TIMELY or _is_named(name, "ts") or _is_named(name, "end")
        ms, _ = epoch_ms(values, UTC, Dates(day_first=None, whole_file=True))
        counts, _ = numbers(values)
        # Ids may be numbers of any size, so only those that are named as times may be odd ones.
        if not timely and np.nanmin(counts, initial=np.inf) < EARLIEST_MS / 1000:
            continue
        for unit, scale in (("", 1), ("us", 1e3), ("ns", 1e6))[: 3 if timely else 1]:
            if np.mean((ms / scale > EARLIEST_MS) & (ms / scale < _LATEST_MS)) >= 0.8:
                medians[name] = np.nanmedian(ms) / scale
                options |= {"time_unit": unit} if unit else {}
    clocks = [
        name
        for name, values in free.items()
        if _mostly(values, _CLOCK.fullmatch) and not _is_named(name, "duration_s")
    ]
    days = [name for name in medians if _mostly(free[name], _is_date)]
    fields: dict[str, Any] = {}
    if days and clocks:
        fields["ts"] = [days[0], clocks[0]]
        if ends := [name for name in clocks[1:] if _is_named(name, "end") or _is_unnamed(name)]:
            fields["end"] = [days[-1], ends[0]] if len(days) > 1 else ends[0]
    elif medians:
        ends = [name for name in medians if _is_named(name, "end")]
        starts = [name for name in medians if name not in ends]
        starts.sort(key=lambda name: not _is_named(name, "ts"))
        if not ends and len(starts) == 2 and all(map(_is_unnamed, starts)):
            ends = [max(starts, key=medians.__getitem__)]
            starts.remove(ends[0])
        if not (starts or any(_is_named(name, "duration_s") for name in free)):
            starts, ends = ends, []  # Such as "Last seen".
        fields = {field: names[0] for field, names in (("ts", starts), ("end", ends)) if names}
    for name in [*medians, *(clocks if days else ())]:
        del free[name]
    return fields


def _is_date(text: str) -> bool:
    return ":" not in text and not re.fullmatch(r"[\d.,]*?\d{5}[\d.,]*", text)


def _is_unnamed(name: str) -> bool:
    return name.startswith("column")


def _seconds_from_a_start(free: dict[str, list[Any]], headed: bool) -> str | None:
    """A column of numbers that is named as a time or, without names, that never falls."""
    for name, values in free.items():
        counts, faults = numbers(values)
        timely = squeeze(name) in ("t", *_NAMES["ts"]) if headed else (np.diff(counts) >= 0).all()
        if timely and not faults:
            return name
    return None


def _is_named(name: str, field: str) -> bool:
    known = squeeze(name.rpartition(".")[2]) in _NAMES[field]
    return known or not _words(name).isdisjoint(_HINTS.get(field, "").split())


def _by_names(free: dict[str, list[Any]], fields: dict[str, Any]) -> None:
    """By a whole name, then by the last steps of a path, and then by a word in a name."""
    wanted = [field for field in _NAMES if field not in ("ts", "end")]
    for steps in (None, 2, 1):
        for field in wanted:
            known = {squeeze("".join(name.split(".")[-(steps or 0) :])): name for name in free}
            if field not in fields and (found := [known[n] for n in _NAMES[field] if n in known]):
                if field == "device" and _is_another_id(found[0], free):
                    continue
                del free[fields.setdefault(field, found[0])]
    for field in filter(wanted.__contains__, _HINTS):
        named = [n for n in free if _is_named(n, field) and not _is_another_id(n, free)]
        named.sort(key=lambda name: not _mostly(free[name], mac_address) or field == "ap")
        if field not in fields and named:
            del free[fields.setdefault(field, named[0])]


def _is_another_id(name: str, free: dict[str, list[Any]]) -> bool:
    """Whether an `id` numbers the rows, or gives way to a column of MAC addresses."""
    if squeeze(name) not in ("id", "userid"):
        return False
    steps = np.diff(numbers(free[name])[0])
    counts = len(steps) > 1 and bool((steps == 1).all())
    return counts or any(_mostly(values, mac_address) for values in free.values())


def _by_values(free: dict[str, list[Any]], fields: dict[str, Any], headed: bool) -> list[str]:
    """Of the columns of names, the one with the most distinct values is the device's."""
    before = set(fields)
    macs = [n for n in free if _mostly(free[n], lambda text: text and mac_address(ap_name(text)))]
    fractions = [n for n in free if _mostly(free[n], re.compile(r"-?\d{1,3}[.,]\d{4,}").fullmatch)]
    signals = [n for n in free if _mostly(free[n], re.compile(r"-[2-9]\d([.,]\d)?").fullmatch)]
    events = [n for n in free if {"join", "leave"} <= {*_events(free[n]).values()}]
    if len(fractions) >= 2 and not fields.keys() & {"lat", "x"}:
        fields["lat"], fields["lon"] = fractions[:2]
    for field, found in (("rssi", signals), ("event", events)):
        if found:
            fields.setdefault(field, found[0])
    others = [n for n in free if n not in (*macs, *fractions, *signals, *events)]
    ids = [n for n in others if _mostly(free[n], str.isdigit)]
    if not (headed or macs) and len(ids) >= 2 and "lat" not in fields:
        fields["device"], fields["peer"] = ids[:2]
    texts = [n for n in others if n not in ids]
    owners = [fields.get("account"), *(n for n in others if _words(n) > {"id"}), *texts]
    if "lat" in fields and not macs and (owner := next(filter(None, owners), None)):
        fields.setdefault("device", owner)
    candidates = sorted(macs, key=lambda name: -len(set(free[name]))) + texts * (
        not headed or bool(macs) or "device" in fields
    )
    missing = [
        f
        for f in ("device", "ap")
        if f not in fields and (f == "device" or not fields.keys() & {"lat", "x", "peer"})
    ]
    if len(candidates) < len(missing):
        missing = missing[-1:]
    fields.update(zip(missing, candidates, strict=False))
    return [field for field in fields if field not in before]


def _events(values: list[Any]) -> dict[str, str]:
    """What each of a column's words may mean, if all are words for events."""
    found: dict[str, str] = {}
    for word in dict.fromkeys(map(str, values)):
        last = re.sub(r"(?i)^(client|station|sta(?!rt)|device)[ _-]?", "", word).lower()
        meanings = [event for event, start in _EVENTS.items() if re.match(start, last)]
        if not meanings or len(found) > len(_EVENTS) * 4:
            return {}
        found[word] = meanings[0]
    return found


def _conversions(sample: Sample, fields: dict[str, Any], doubts: list[str]) -> dict[str, Any]:
    """An `event` whose words are unknown is taken out of `fields`."""
    options: dict[str, Any] = {}
    if "event" in fields:
        if words := _events([v for v in sample.columns[fields["event"]] if v not in (None, "")]):
            options["values"] = {"event": words}
        else:
            doubts.append(
                f"If {_toml(fields.pop('event'))} tells joins from leaves, map it to event."
            )
    started = not isinstance(ts := fields.get("ts"), str) or _words(ts) & {*_HINTS["ts"].split()}
    meanings = set(options.get("values", {}).get("event", {}).values())
    if "duration_s" in fields and "leave" in meanings and not started:
        if meanings == {"leave"}:
            fields["end"] = fields.pop("ts")
            del fields["event"], options["values"]
        else:
            del fields["duration_s"]  # That of a leave lies before it.
    if "duration_s" in fields and (unit_s := duration_unit_s(fields["duration_s"])) != 1:
        options["scale"] = {"duration_s": unit_s}
    return options


def _toml(item: object) -> str:
    if isinstance(item, dict):
        keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _toml(key) for key in item)
        pairs = zip(keys, map(_toml, item.values()), strict=True)
        return "{ " + ", ".join(map(" = ".join, pairs)) + " }"
    if isinstance(item, list):
        return f"[{', '.join(map(_toml, item))}]"
    text = json.dumps(item, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def as_toml(options: dict[str, Any], doubts: list[str]) -> str:
    """The table `[feeds.mine]`, under a comment for each doubt."""
    lines = [f"{name} = {_toml(item)}" for name, item in options.items()]
    return "\n".join([*(f"# {doubt}" for doubt in doubts), "[feeds.mine]", *lines, ""])
