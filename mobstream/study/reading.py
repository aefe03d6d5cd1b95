"""One stored window as frames, arrays and a networkx graph."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import IO, Any
from xml.sax.saxutils import quoteattr

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.model.events import Array
from mobstream.model.ids import device_id, pseudonym
from mobstream.results.store import StoredWindow
from mobstream.results.tables import SCHEMAS, plain_schema
from mobstream.results.text import joined
from mobstream.settings.declarations import Settings

_SCORES = [name for name in SCHEMAS["nodes"].names if name not in ("window", "device")]
_TYPES = {"float": "double", "double": "double", "int64": "long"}
_NOT_XML = re.compile("[\ufffe\uffff]")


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


def importances(window: StoredWindow) -> tuple[pd.Series, float]:
    """The importance of each active personal device, and the median of all active devices."""
    nodes = frame("nodes", window.parts("nodes", ["device", "role", "importance"]))
    importance = nodes.set_index("device")["importance"]
    personal = (nodes["role"] == "personal") & nodes["importance"].notna()
    return importance[personal.to_numpy(bool)], importance.median()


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
    for *ends, _ in _edges(window, ["a", "b"], partial(_places, pa.array(devices, pa.string()))):
        pair = np.stack([end.to_numpy() for end in ends])
        # `forget` or a new revision may come between reading the nodes and the edges.
        pairs.append(pair.compress((pair >= 0).all(axis=0), axis=1))
    a, b = np.concatenate(pairs, axis=1)
    del pairs
    upper = csr_array((np.ones(len(a), np.int8), (a, b)), shape=(len(devices),) * 2)
    return devices, csr_array(upper + upper.T)


def rows_in(devices: pd.Index, column: pa.ChunkedArray) -> Array:
    """The place of each cell among `devices`, or -1."""
    cells = column.combine_chunks()
    places = _places(pa.array(devices, pa.string()), cells.dictionary)
    return np.asarray(places.take(cells.indices))


def _places(devices: pa.Array, names: pa.Array) -> pa.Array:
    return pc.index_in(names, devices).fill_null(-1)


def _edges(
    window: StoredWindow, columns: list[str], convert: Callable[[pa.Array], pa.Array]
) -> Iterator[tuple[pa.Array, pa.Array, pa.Table]]:
    """The edges in parts, each after its two ends. `convert` makes those from distinct names.

    Consecutive parts mostly have the same names, which are then converted once.
    """
    names: dict[str, pa.Array] = {}
    converted = {}
    for part in window.parts("edges", columns):
        ends = []
        for end in "ab":
            cells = part[end].combine_chunks()
            if end not in names or not cells.dictionary.equals(names[end]):
                names[end], converted[end] = cells.dictionary, convert(cells.dictionary)
            ends.append(converted[end].take(cells.indices))
        yield ends[0], ends[1], part


def to_networkx(window: StoredWindow, start: str) -> nx.Graph:
    """The window's contact graph, with its edges' weights in `seconds`. `start` labels it."""
    graph = nx.Graph(window=start)
    graph.add_nodes_from(_nodes(window))
    for part in window.parts("edges"):
        a, b = (part[end].cast("string").to_numpy() for end in "ab")
        edges = zip(a, b, part["seconds"].to_numpy().tolist(), strict=True)
        graph.add_weighted_edges_from(edges, weight="seconds")
    return graph


def write_graphml(window: StoredWindow, start: str, out: IO[bytes]) -> None:
    """Written as it is read: ten million edges would take networkx several gigabytes."""
    quoted = cache(lambda name: quoteattr(_NOT_XML.sub(lambda c: ascii(c[0])[1:-1], name)))
    keys = [("window", "graph", "string"), ("seconds", "edge", "double")]
    for name in _SCORES:
        keys.append((name, "node", _TYPES.get(str(SCHEMAS["nodes"].field(name).type), "string")))
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>\n',
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n',
        *(f'<key id="{k}" for="{of}" attr.name="{k}" attr.type="{t}"/>\n' for k, of, t in keys),
        f'<graph edgedefault="undirected">\n<data key="window">{start}</data>\n',
    ]
    for device, scores in _nodes(window):
        data = "".join(
            f'<data key="{name}">{quoteattr(str(value))[1:-1]}</data>'
            for name, value in scores.items()
        )
        lines.append(f"<node id={quoted(device)}>{data}</node>\n")
    out.write("".join(lines).encode())

    def spelt(names: pa.Array) -> pa.Array:
        return pa.array(map(quoted, names.to_pylist()), pa.string())

    for a, b, part in _edges(window, ["a", "b", "seconds"], spelt):
        pieces = ["<edge source=", a, " target=", b, '><data key="seconds">']
        out.write(joined([*pieces, _decimals(part["seconds"]), "</data></edge>\n"]))
    out.write(b"</graph>\n</graphml>\n")


def _nodes(window: StoredWindow) -> Iterator[tuple[str, dict[str, Any]]]:
    """GraphML has no null, so a score that is unknown is left out."""
    for row in window.rows("nodes"):
        yield row["device"], {name: row[name] for name in _SCORES if row.get(name) is not None}


def _decimals(numbers: pa.ChunkedArray) -> pa.Array:
    """As Python writes them. Arrow leaves the ".0" off a whole number."""
    cells = numbers.combine_chunks().dictionary_encode()
    values = cells.dictionary
    ending = pc.if_else(pc.equal(pc.floor(values), values), ".0", "")
    return pc.binary_join_element_wise(values.cast(pa.string()), ending, "").take(cells.indices)
