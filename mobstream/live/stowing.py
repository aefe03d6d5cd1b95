"""Putting the parts of the live state into one set of named arrays, and taking them out again."""

from typing import TypeVar

import msgspec
import numpy as np

from mobstream.results.state import State

Notes = TypeVar("Notes", bound=msgspec.Struct)


def stow(notes: msgspec.Struct) -> State:
    """For what is not an array. Erasure cannot see into it, so it must not be about devices."""
    return {"notes": np.frombuffer(msgspec.json.encode(notes, enc_hook=np.generic.item), np.uint8)}


def unstow(state: State, kind: type[Notes]) -> Notes:
    return msgspec.json.decode(state["notes"].tobytes(), type=kind) if "notes" in state else kind()


def nested(**parts: State) -> State:
    return {f"{name}.{key}": array for name, part in parts.items() for key, array in part.items()}


def part_of(state: State, name: str) -> State:
    prefix = f"{name}."
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
