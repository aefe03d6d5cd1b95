"""Slow, obvious forms of dynamic node2vec's steps, for the tests and the benchmark."""

from itertools import permutations

import numpy as np


def step_chances(linked, p, q):
    """[t, v, x] is the chance of going on to x after a step from t to v."""
    n = len(linked)
    chances = np.zeros((n, n, n))
    for t, v in zip(*np.nonzero(linked), strict=True):
        for x in np.flatnonzero(linked[v]):
            chances[t, v, x] = 1 / p if x == t else 1 if linked[t, x] else 1 / q
        chances[t, v] /= chances[t, v].sum()
    return chances


def step_counts(walks, n):
    """[t, v, x] is how often the walks visit t, v and x in a row."""
    counts = np.zeros((n, n, n))
    np.add.at(counts, (walks[:, :-2], walks[:, 1:-1], walks[:, 2:]), 1)
    return counts


def counted_ppmi(walks, n, context):
    counts = np.zeros((n, n))
    for walk in walks:
        for (at_i, i), (at_j, j) in permutations(enumerate(walk), 2):
            if i != j and abs(at_i - at_j) <= context:
                counts[i, j] += 1
    by_chance = np.outer(counts.sum(axis=1), counts.sum(axis=1)) / max(counts.sum(), 1)
    return np.log(np.divide(counts, by_chance, out=np.ones((n, n)), where=counts > by_chance))


def objective(y, u, w, last_u, last_w, penalties):
    """Rows of NaN in the last factors are new nodes, which nothing holds in place."""
    lam, tau, gamma = penalties
    u, w = u.astype(float), w.astype(float)

    def square(matrix):
        return np.nansum(matrix**2)

    return (
        square(y - u @ w.T)
        + lam * (square(u) + square(w))
        + tau * (square(u - last_u) + square(w - last_w))
        + gamma * square(u - w)
    ) / 2
