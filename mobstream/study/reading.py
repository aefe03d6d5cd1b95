"""One stored window as frames and arrays."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from mobstream.config import Settings
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.events import Array
from mobstream.names import device_id, pseudonym
from mobstream.results.store import StoredWindow
from mobstream.results.tables import plain_schema


def device_of(text: str, data: DataDir, settings: Settings) -> int:
    """A pseudonym spells its id whatever the key, so a backup, which has none, can be read."""
    try:
        spelt = device_id(text, b"any key")
    except ValueError as error:
        raise UserError(f"the device {error}") from None
    return (
        spelt if settings.pseudonymise and pseudonym(spelt) == text else data.device(text, settings)
    )


def frame(name: str, parts: Iterable[pa.Table], zone: str = "UTC") -> pd.DataFrame:
    """A table with plain text, and times in `zone`. Without parts it still has its columns."""
    schema = plain_schema(name, zone)
    tables = [part.cast(pa.schema(map(schema.field, part.column_names))) for part in parts]
    # A file that is older than a column lacks it, and gets nulls.
    return pa.concat_tables([schema.empty_table(), *tables], promote_options="default").to_pandas()


def scores(window: StoredWindow) -> pd.DataFrame:
    """The window's `nodes`, indexed by device."""
    return frame("nodes", window.parts("nodes")).drop(columns="window").set_index("device")


def active(window: StoredWindow) -> pd.DataFrame:
    """The scores of the devices that have any. An isolated device's vector is an old one."""
    return scores(window).dropna(subset="importance")


def directions(window: StoredWindow, devices: pd.Index) -> Array:
    """A unit vector for each device, or a row of NaN."""
    found = np.empty((len(devices), 0), np.float32)
    for part in window.parts("embeddings"):
        rows = rows_in(devices, part["device"])
        if (wanted := rows >= 0).any():
            flat = pc.list_flatten(part["vector"].filter(wanted)).to_numpy()
            vectors = flat.reshape(wanted.sum(), -1)
            if not found.size:
                found = np.full((len(devices), vectors.shape[1]), np.nan, np.float32)
            found[rows[wanted]] = vectors
    if not found.size:
        return np.full((len(devices), 1), np.nan, np.float32)
    length = np.linalg.norm(found, axis=1, keepdims=True)
    return np.asarray(found / np.where(length > 0, length, np.nan))


def adjacency(window: StoredWindow) -> tuple[pd.Index, csr_array]:
    """The devices that have an edge, and the unweighted, symmetric graph among them."""
    nodes = scores(window)
    devices = nodes.index[nodes["degree"] > 0]
    pairs = [np.empty((2, 0), np.int32)]
    for part in window.parts("edges"):
        pair = np.stack([rows_in(devices, part[end]) for end in "ab"])
        # `forget` or a new revision may come between reading the nodes and the edges.
        pairs.append(pair[:, (pair >= 0).all(axis=0)])
    a, b = np.concatenate(pairs, axis=1)
    del pairs
    upper = csr_array((np.ones(len(a), np.int8), (a, b)), shape=(len(devices),) * 2)
    return devices, csr_array(upper + upper.T)


def rows_in(devices: pd.Index, column: pa.ChunkedArray) -> Array:
    """The place of each cell among `devices`, or -1."""
    cells = column.combine_chunks()
    places = pc.index_in(cells.dictionary, pa.array(devices, pa.string())).fill_null(-1)
    return np.asarray(places.to_numpy()[cells.indices.to_numpy()])
