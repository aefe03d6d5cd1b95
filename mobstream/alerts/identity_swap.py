"""Which pairs of devices have swapped days.

The fit of day x to habit p is Σₖ xₖ log(1 + 10 pₖ / qₖ), where q is the site's share of key k:
the log-likelihood ratio of a mixture of p and q against q, but for a constant. Both x and p are
sparse, so only devices that share a key are ever compared.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack, vstack

from mobstream.alerts.habits import Habits, strongest
from mobstream.kernels import in_blocks, kernel
from mobstream.kernels.id_table import places_in
from mobstream.kernels.ranking import offer
from mobstream.kernels.sparse import Sparse, csr_parts
from mobstream.model.events import Array, distinct

NOBODY = -1
# Set by hand; benchmarks/alerts.py measures the result.
_TRUST = 10  # The weight of a habit against the site's shares: the 10 in the formula above.
_CHOICES = 4  # Possible partners kept for each device.
_SMALL_SITE = 50  # With more devices than this, scores by places are discounted.
_OWN_PART, _SLACK = 5, 0.3  # A pair's score is at most 5 times the device's own gain, plus 0.3.
_MOST_STEPS = 40_000_000
"""The search stops after the worst-fitting devices that it can compare in this many steps."""
_BLOCK_DEVICES = 1024  # Given to a thread at a time.
_SECOND_HAND = 0.3  # The share of a habit that goes to contacts of contacts.
_MOST_SECOND_HAND = 2_000_000  # Such entries over all devices, which bounds memory.
_FULL_CONTACTS = 11
"""Where the median day has fewer contacts, chance likenesses are common, and all count for less."""


class SwapScores(NamedTuple):
    """For each device. Gains are in nats, for a day with a typical amount of evidence."""

    partner: Array
    score: Array
    """What it and its partner gain in fit by trading habits. Nobody has two partners."""


def by_places(habits: Habits, known: Array) -> SwapScores:
    """Only devices that are `known` take part."""
    keys = distinct(habits.key)
    column = places_in(keys, habits.key)
    today, usual = (
        _matrix(habits, values * known[habits.node], column, len(keys))
        for values in (habits.evidence(habits.hours), habits.weight)
    )
    found = compare(today, _by_share(usual))
    # On a large site places are rarer, and there are more devices to resemble by chance.
    ease = np.log(max(known.sum(), _SMALL_SITE)) / np.log(_SMALL_SITE)
    return found._replace(score=found.score / ease**2)


def by_contacts(habits: Habits, known: Array, peer: Array, threshold: float) -> SwapScores:
    """`peer` numbers the key of each row. The contacts of contacts are half expected.

    A swap also misleads all who meet the pair, so the clear ones are undone for a second look.
    """
    if not known.any():
        return SwapScores(np.full(habits.count, NOBODY), np.zeros(habits.count))
    evidence = habits.evidence(habits.hours) * known[habits.node] * known[peer]
    usual = _by_share(_matrix(habits, habits.weight * known[habits.node], peer, habits.count))
    width = int((_MOST_SECOND_HAND / max(known.sum(), 1)) ** 0.5)
    main = _by_share(
        _matrix(habits, habits.weight * strongest(habits.node, habits.weight, width), peer, 0)
    )
    further = diags_array(known * np.float32(_SECOND_HAND)) @ main @ main
    further = further - diags_array(further.diagonal())
    usual = _by_share(usual * np.float32(1 - _SECOND_HAND) + further)
    first = compare(_matrix(habits, evidence, peer, habits.count), usual, _FULL_CONTACTS)
    if not (clear := first.score > 1.5 * threshold).any():
        return first
    truly = np.where(clear, first.partner, np.arange(habits.count))
    return compare(_matrix(habits, evidence, truly[peer], habits.count), usual, _FULL_CONTACTS)


def compare(today: csr_array, usual: csr_array, full_keys: int = 1) -> SwapScores:
    """Rows of `today` hold evidence, and those of `usual` shares. Either may be empty."""
    count, amount = today.shape[0], today.sum(axis=1)
    found = SwapScores(np.full(count, NOBODY), np.zeros(count))
    if not today.nnz or not usual.nnz:
        return found
    shares = _by_share(today)
    common = (usual.sum(axis=0) + shares.sum(axis=0)) / np.count_nonzero(np.diff(usual.indptr))
    # Evidence is measured in the site's median days, so that a thin day proves little.
    amount = np.minimum(amount / np.median(amount[amount > 0]), 1)
    amount *= min(np.median(np.diff(today.indptr)[amount > 0]) / full_keys, 1)
    day = csr_array(diags_array(amount) @ shares)
    habit, ideal = (_surprise(rows, common) for rows in (usual, shares))
    own = (day * habit).sum(axis=1)
    days, habits = day.T.tocsr(), habit.T.tocsr()
    steps = day.sign() @ np.diff(habits.indptr) + habit.sign() @ np.diff(days.indptr)
    searched = np.argsort(own - (day * ideal).sum(axis=1), kind="stable")
    searched = searched[(amount[searched] > 0) & (np.diff(usual.indptr)[searched] > 0)]
    searched = searched[np.cumsum(steps[searched], dtype=float) <= _MOST_STEPS]
    mine, theirs = hstack([day, habit], "csr"), vstack([habits, days], "csr")
    # One half of a trade is weak evidence.
    a, b, gains = best_trades(mine, theirs, own, np.where(amount > 0, 1, 0.5), searched)
    _pair_off(np.argsort(-gains, kind="stable"), a, b, gains, found.partner, found.score)
    # A device whose own day fits the other's habits no better is only a bystander.
    paired = np.flatnonzero(found.score)
    gain = (day[paired] * habit[found.partner[paired]]).sum(axis=1) - own[paired]
    gain /= np.maximum(amount[paired], 1e-9)
    found.score[paired] = np.minimum(found.score[paired], _OWN_PART * gain.clip(0) + _SLACK)
    return found


def best_trades(
    mine: csr_array, theirs: csr_array, own: Array, credit: Array, searched: Array
) -> tuple[Array, Array, Array]:
    """For each searched device a in turn, its `_CHOICES` best partners b, and their gains over 0.

    gain = ((mine @ theirs)[a, b] − own[a] − own[b]) · credit[b]. No entry of a matrix is ≤ 0.
    """
    factors, own = (csr_parts(mine), csr_parts(theirs)), own.astype(np.float32)
    partners = np.empty((len(searched), _CHOICES), np.int64)
    gains = np.zeros(partners.shape)

    def search(first: int, stop: int) -> None:
        scratch = np.zeros(len(own), np.float32), np.empty(len(own) + 1, np.uint32)
        out = partners[first:stop], gains[first:stop]
        _search(*factors, own, credit, searched[first:stop], scratch, out)

    in_blocks(search, len(searched), _BLOCK_DEVICES)
    return searched[gains.nonzero()[0]], partners[gains > 0], gains[gains > 0]


@kernel
def _search(
    mine: Sparse,
    theirs: Sparse,
    own: Array,
    credit: Array,
    searched: Array,
    scratch: tuple[Array, Array],
    out: tuple[Array, Array],
) -> None:
    """`fit` is one row of the product, for the devices in `met`, and is 0 between rows."""
    offsets, keys, values = mine
    starts, others, their_values = theirs
    fit, met = scratch
    for turn in range(len(searched)):
        a, count = searched[turn], 0
        for entry in range(offsets[a], offsets[a + 1]):
            value = values[entry]
            for at in range(starts[keys[entry]], starts[keys[entry] + 1]):
                b = others[at]
                before = fit[b]
                after = before + value * their_values[at]
                met[np.uint64(count)], fit[b] = b, after
                count += (before == 0) & (after > 0)
        partners, gains, chosen, own_fit = out[0][turn], out[1][turn], 0, own[a]
        for at in range(count - 1, -1, -1):
            b = met[at]
            gain, fit[b] = fit[b] - own[b] - own_fit, 0
            if gain > gains[_CHOICES - 1] and b != a:
                chosen = offer(gains, partners, chosen, gain * credit[b], b)


def _matrix(habits: Habits, values: Array, column: Array, width: int) -> csr_array:
    used = values > 0
    entries = values[used], (habits.node[used], column[used].astype(np.int32))
    return csr_array(entries, shape=(habits.count, width or habits.count))


def _with(rows: csr_array, data: Array) -> csr_array:
    return csr_array((data, rows.indices, rows.indptr), rows.shape, np.float32, copy=True)


def _by_share(rows: csr_array) -> csr_array:
    return _with(rows, rows.data / np.repeat(rows.sum(axis=1), np.diff(rows.indptr)))


def _surprise(shares: csr_array, common: Array) -> csr_array:
    return _with(shares, np.log1p(_TRUST * shares.data / common[shares.indices]))


@kernel
def _pair_off(order: Array, a: Array, b: Array, gains: Array, partner: Array, score: Array) -> None:
    """Best pairs first, so that the friends of a swapped device are not taken for its partner."""
    for pair in order:
        if partner[a[pair]] == NOBODY and partner[b[pair]] == NOBODY:
            partner[a[pair]], partner[b[pair]] = b[pair], a[pair]
            score[a[pair]] = score[b[pair]] = gains[pair]
