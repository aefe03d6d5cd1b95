"""Node vectors for each window's contact graph, and the scores that come from them."""

from mobstream.embedding.node2vec import Node2Vec
from mobstream.embedding.scores import Update, contact_change, update
from mobstream.embedding.state import DIMENSIONS, Embedding

__all__ = ["DIMENSIONS", "Embedding", "Node2Vec", "Update", "contact_change", "update"]
