"""BubbleRap's ranking (Hui, Crowcroft and Yoneki, 2008), as utilities."""

import networkx as nx
import numpy as np

from mobstream.model.events import Array

_FAMILIAR = 10


def bubble_ranks(contact: Array, times_met: Array) -> Array:
    """Messages climb by global centrality until the destination's community, then by local.

    Both arguments are square: time in contact, and the days on which each pair has met.
    Centrality is the paper's cumulative window count of distinct peers. Communities are by
    Louvain's method on each node's strongest ties, in place of the paper's k-cliques.
    """
    community = _communities(contact)
    together = community[:, None] == community
    everywhere, local = times_met.sum(axis=1), (times_met * together).sum(axis=1)
    return np.asarray(
        np.where(together, (everywhere.max() + 1 + local)[:, None], everywhere[:, None])
    )


def _communities(contact: Array) -> Array:
    graph = nx.empty_graph(len(contact))
    for node, peers in enumerate(np.argsort(-contact, axis=1, kind="stable")[:, :_FAMILIAR]):
        ties = zip(peers.tolist(), contact[node, peers].tolist(), strict=True)
        graph.add_weighted_edges_from((node, peer, time) for peer, time in ties if time)
    community = np.zeros(len(contact), np.int32)
    for number, members in enumerate(nx.community.louvain_communities(graph, seed=0)):
        community[list(members)] = number
    return community
