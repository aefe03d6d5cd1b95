"""The `embedding` analysis: from a window's graph to `nodes` and `embeddings`."""

from dataclasses import fields

import numpy as np
import pyarrow.compute as pc

from mobstream import embedding
from mobstream.analysis import Analysis, AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.analysis import movement_of
from mobstream.contacts.roles import PERSONAL, ROLES
from mobstream.model.events import SECOND_MS, Array
from mobstream.model.state import State
from mobstream.results.tables import table, text
from mobstream.strangers import forgetting


def gather(inputs: WindowInputs) -> Array:
    """How each node moved, taken while the window's timelines are at hand."""
    return movement_of(inputs.observations, inputs.timelines, inputs.config)


def embed(context: WindowContext, state: State) -> AnalysisResult:
    """Vectors aligned to the previous window's, and the scores of each node."""
    method, name = None, "vectors"
    if context.settings.method == "dynamic-node2vec":
        chosen = {f.name: getattr(context.settings, f.name) for f in fields(embedding.Node2Vec)}
        method, name = embedding.Node2Vec(**chosen), "factors"
    before = embedding.Embedding.restored(state, name)
    adjacency = context.graph.adjacency
    change = embedding.contact_change(adjacency, *_previous_edges(context))
    start, personal = context.window.start, context.roles == PERSONAL
    update = embedding.update(context.ids, adjacency, before, start, method, ranked=personal)
    moved: Array = context.gathered
    embedded = np.flatnonzero(~np.isnan(update.vectors[:, 0]))
    connected = context.graph.degree > 0
    tables = {
        "nodes": table(
            "nodes",
            window=context.window.start,
            device=text(np.arange(len(context.ids)), context.labels),
            mobility=update.mobility,
            importance=update.importance,
            importance_pct=update.importance_pct,
            contact_change=change,
            degree=context.graph.degree,
            role=text(context.roles, list(ROLES)),
            **{name: moved[name] for name in moved.dtype.names or ()},
            bridging=update.bridging,
        ),
        "embeddings": table(
            "embeddings",
            window=context.window.start,
            device=text(embedded, context.labels),
            vector=update.vectors[embedded],
        ),
    }
    new_share = round(float(update.new[connected].mean()), 4) if connected.any() else None
    note = {"note": update.note} if update.note else {}
    return AnalysisResult(tables, update.embedding.stored(name), {"new_share": new_share, **note})


def _previous_edges(context: WindowContext) -> list[Array]:
    """Ends as numbers in this window, or -1, and weights in milliseconds."""
    count = context.previous.manifest["edges"] if context.previous else 0
    columns = [np.empty(count, np.int32) for _ in range(3)]
    filled = 0
    names, numbers = None, np.empty(0, np.int32)
    for part in context.previous.parts("edges", ["a", "b", "seconds"]) if context.previous else ():
        rows = slice(filled, filled := filled + len(part))
        for column, end in zip(columns, (part["a"].chunk(0), part["b"].chunk(0)), strict=False):
            if names is None or not names.equals(end.dictionary):
                names = end.dictionary
                numbers = pc.index_in(names, context.labels).fill_null(-1).to_numpy()
            column[rows] = np.take(numbers, end.indices.to_numpy())
        columns[2][rows] = np.rint(part["seconds"].to_numpy() * SECOND_MS)
    return [column[:filled] for column in columns]  # Retention may have taken the table.


ANALYSIS = Analysis("embedding", forgetting(embed), gather)
