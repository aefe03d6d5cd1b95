"""Node vectors for each window's contact graph, and the scores that come from them."""

from typing import TYPE_CHECKING

from mobstream import lazy_exports

if TYPE_CHECKING:
    from mobstream.embedding.node2vec import Node2Vec
    from mobstream.embedding.scores import Update, contact_change, update
    from mobstream.embedding.state import DIMENSIONS, Embedding
else:
    _HOMES = {
        "DIMENSIONS": "state",
        "Embedding": "state",
        "Node2Vec": "node2vec",
        "Update": "scores",
        "contact_change": "scores",
        "update": "scores",
    }
    __getattr__ = lazy_exports(__name__, _HOMES)

__all__ = ["DIMENSIONS", "Embedding", "Node2Vec", "Update", "contact_change", "update"]
