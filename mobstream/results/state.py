"""What a step hands from one window to the next: named arrays.

An array that is about devices has a `device` field, or one row for each entry of `devices`.
That is all that erasure and retention need to know of any analysis.
"""

import zipfile
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.lib.npyio import NpzFile

from mobstream.errors import DamagedFile
from mobstream.events import Array, devices_in, involving

State: TypeAlias = dict[str, Array]
STATE = ".state.npz"


def write_state(file: Path, state: State) -> None:
    with file.open("wb") as out:
        np.savez(out, allow_pickle=False, **state)


def read_state(file: Path) -> State:
    """Empty if there is no such file. Raises `DamagedFile` if it fails its checksums."""
    try:
        with file.open("rb") as raw, NpzFile(raw) as arrays:
            return dict(arrays)
    except FileNotFoundError:
        return {}
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
        raise DamagedFile(file) from None


def save_state(folder: Path, step: str, state: State) -> None:
    write_state(folder / f"{step}{STATE}", state)


def devices_of(state: State) -> Array:
    return np.union1d(devices_in(state.values()), state.get("devices", np.empty(0, np.int64)))


def without(state: State, devices: Array | list[int]) -> State | None:
    """None if the state holds none of the devices."""
    rest = {}
    for key, array in state.items():
        if "device" in (array.dtype.names or ()):
            rest[key] = array[~involving(array, devices)]
        elif "devices" in state and array.shape[:1] == state["devices"].shape:
            rest[key] = array[~np.isin(state["devices"], devices)]
    return state | rest if any(len(rest[key]) < len(state[key]) for key in rest) else None
