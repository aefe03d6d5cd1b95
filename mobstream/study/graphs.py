"""A window's contact graph for other tools."""

import re
from collections.abc import Iterator
from functools import cache
from typing import IO, Any
from xml.sax.saxutils import quoteattr

import networkx as nx

from mobstream.results.store import StoredWindow
from mobstream.results.tables import SCHEMAS

_SCORES = [name for name in SCHEMAS["nodes"].names if name not in ("window", "device")]
_TYPES = {"float": "double", "double": "double", "int64": "long"}
_NOT_XML = re.compile("[\ufffe\uffff]")


def to_networkx(window: StoredWindow, start: str) -> nx.Graph:
    graph = nx.Graph(window=start)
    graph.add_nodes_from(_nodes(window))
    for edges in _edges(window):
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
    for edges in _edges(window):
        lines = [
            f'<edge source={quoted(a)} target={quoted(b)}><data key="seconds">{s}</data></edge>\n'
            for a, b, s in edges
        ]
        out.write("".join(lines).encode())
    out.write(b"</graph>\n</graphml>\n")


def _nodes(window: StoredWindow) -> Iterator[tuple[str, dict[str, Any]]]:
    """GraphML has no null, so a score that is unknown is left out."""
    for row in window.rows("nodes"):
        yield row["device"], {name: row[name] for name in _SCORES if row.get(name) is not None}


def _edges(window: StoredWindow) -> Iterator[Iterator[tuple[str, str, float]]]:
    for part in window.parts("edges"):
        a, b = (part[end].cast("string").to_numpy() for end in "ab")
        yield zip(a, b, part["seconds"].to_numpy().tolist(), strict=True)
