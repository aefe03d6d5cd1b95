"""State: the named arrays that an analysis hands to the next window, or keeps over a restart.

An array that is about devices has a `device` field, or one row for each entry of `devices`.
That is all that erasure and retention need to know of any analysis.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from mobstream.model.events import Array, devices_in, involving, select

State: TypeAlias = dict[str, Array]
Holder = TypeVar("Holder")

_OTHER_FIELDS = "notes"


def encode_state(holder: Any) -> State:
    """The fields of a dataclass, by name.

    An array is stored as it is. A dataclass within gives its own fields, after its name and a dot.
    Any other fields are stored together as JSON. Erasure cannot see into that, so they must not
    be about devices.
    """
    import msgspec  # Here, so that commands that only read a directory start without it.

    state, others = State(), {}
    for field in fields(holder):
        value = getattr(holder, field.name)
        if isinstance(value, np.ndarray):
            state[field.name] = value
        elif is_dataclass(value):
            state |= nested(**{field.name: encode_state(value)})
        else:
            others[field.name] = value
    if others:
        text = msgspec.json.encode(others, enc_hook=np.generic.item)
        state[_OTHER_FIELDS] = np.frombuffer(text, np.uint8)
    return state


def decode_state(kind: type[Holder], state: State) -> Holder:
    """The dataclass that `encode_state` was given. A field that `state` lacks has its default."""
    import msgspec

    others = msgspec.json.decode(state[_OTHER_FIELDS].data) if _OTHER_FIELDS in state else {}
    values = {}
    for field in fields(kind):  # type: ignore[arg-type]
        if field.name in state:
            values[field.name] = state[field.name]
        elif field.name in others:
            values[field.name] = msgspec.convert(others[field.name], field.type, str_keys=True)
        elif isinstance(field.type, type) and (part := part_of(state, field.name)):
            values[field.name] = decode_state(field.type, part)
    return kind(**values)


def conformed(rows: Array | None, dtype: np.dtype[Any]) -> Array:
    """Stored records in today's layout, field by field. A field that they lack is 0."""
    if rows is not None and rows.dtype == dtype:
        return rows
    found = np.zeros(0 if rows is None else len(rows), dtype)
    if rows is not None:
        for name in set(dtype.names or ()).intersection(rows.dtype.names or ()):
            found[name] = rows[name]
    return found


def nested(**parts: State) -> State:
    """Several states as one, each key after its part's name and a dot."""
    return {f"{name}.{key}": array for name, part in parts.items() for key, array in part.items()}


def part_of(state: Mapping[str, Array], name: str) -> State:
    """One of the states that `nested` joined."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


def devices_of(state: State) -> Array:
    """The ids of all the devices that it is about, ascending."""
    return np.union1d(devices_in(state.values()), state.get("devices", np.empty(0, np.int64)))


def without(state: State, devices: Array | list[int]) -> State | None:
    """The state less some devices, or None if it holds none of them."""
    rest = {}
    for key, array in state.items():
        if "device" in (array.dtype.names or ()):
            rest[key] = select(array, ~involving(array, devices))
        elif "devices" in state and array.shape[:1] == state["devices"].shape:
            rest[key] = array[~np.isin(state["devices"], devices)]
    return state | rest if any(len(rest[key]) < len(state[key]) for key in rest) else None
