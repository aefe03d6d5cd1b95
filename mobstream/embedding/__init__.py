"""Node vectors for each window's contact graph, and the scores that come from them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mobstream.embedding.node2vec import Node2Vec
    from mobstream.embedding.scores import Update, contact_change, update
    from mobstream.embedding.state import DIMENSIONS, Embedding
else:
    # Each loads at its first use, so that a command which only lists tables loads no library.
    _HOMES = {
        "DIMENSIONS": "state",
        "Embedding": "state",
        "Node2Vec": "node2vec",
        "Update": "scores",
        "contact_change": "scores",
        "update": "scores",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


__all__ = ["DIMENSIONS", "Embedding", "Node2Vec", "Update", "contact_change", "update"]
