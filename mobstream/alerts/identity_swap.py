"""Whose habits a device's day fits best, and which pairs have swapped days.

The fit of day x to habit p is Σₖ xₖ log(1 + 10 pₖ / qₖ), where q is the site's share of key k:
the log-likelihood ratio of a mixture of p and q against q, but for a constant. Both x and p are
sparse, so only devices that share a key are ever compared.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from mobstream.alerts.habits import Habits, strongest
from mobstream.kernels import inner, kernel
from mobstream.model.events import Array, distinct

NOBODY = -1
# Set by hand; benchmarks/alerts.py measures the result.
_TRUST = 10  # The weight of a habit against the site's shares: the 10 in the formula above.
_CHOICES = 4  # Possible partners kept for each device.
_SMALL_SITE = 50  # With more devices than this, scores by places are discounted.
_OWN_PART, _SLACK = 5, 0.3  # A pair's score is at most 5 times the device's own gain, plus 0.3.
_MOST_STEPS = 60_000_000
"""The search stops after the worst-fitting devices that it can compare in this many steps."""
_SECOND_HAND = 0.3  # The share of a habit that goes to contacts of contacts.
_MOST_SECOND_HAND = 2_000_000  # Such entries over all devices, which bounds memory.


class Scale(NamedTuple):
    """Evidence is measured in the site's median days, so that a thin day proves little."""

    full_keys: int
    """Where the median day has fewer keys, chance likenesses are common, and all count for less."""
    most_days: float


_PLACES = Scale(1, 1.0)
_CONTACTS = Scale(11, 2.0)


class SwapScores(NamedTuple):
    """For each device. Gains are in nats, for a day with a typical amount of evidence."""

    partner: Array
    pair_swap_score: Array
    """What it and its partner gain in fit by trading habits. Nobody has two partners."""
    model: Array
    one_way_score: Array
    """What it gains alone with the habits of `model`, which fit its day best."""


def by_places(habits: Habits, known: Array) -> SwapScores:
    """Only devices that are `known` take part."""
    keys = distinct(habits.key)
    column = keys.searchsorted(habits.key)
    today, usual = (
        _matrix(habits, values * known[habits.node], column, len(keys))
        for values in (habits.evidence(habits.hours), habits.weight)
    )
    found = compare(today, _by_share(usual), _PLACES)
    # On a large site places are rarer, and there are more devices to resemble by chance.
    ease = np.log(max(known.sum(), _SMALL_SITE)) / np.log(_SMALL_SITE)
    return found._replace(
        pair_swap_score=found.pair_swap_score / ease**2, one_way_score=found.one_way_score / ease
    )


def by_contacts(habits: Habits, known: Array, peer: Array, threshold: float) -> SwapScores:
    """`peer` numbers the key of each row. The contacts of contacts are half expected.

    A swap also misleads all who meet the pair, so the clear ones are undone for a second look.
    """
    evidence = habits.evidence(habits.hours) * known[habits.node] * known[peer]
    usual = _by_share(_matrix(habits, habits.weight * known[habits.node], peer, habits.count))
    width = int((_MOST_SECOND_HAND / max(known.sum(), 1)) ** 0.5)
    main = _by_share(
        _matrix(habits, habits.weight * strongest(habits.node, habits.weight, width), peer, 0)
    )
    further = diags_array(known * np.float32(_SECOND_HAND)) @ main @ main
    further = further - diags_array(further.diagonal())
    usual = _by_share(usual * np.float32(1 - _SECOND_HAND) + further)
    first = compare(_matrix(habits, evidence, peer, habits.count), usual, _CONTACTS)
    if not (clear := first.pair_swap_score > 1.5 * threshold).any():
        return first
    truly = np.where(clear, first.partner, np.arange(habits.count))
    return compare(_matrix(habits, evidence, truly[peer], habits.count), usual, _CONTACTS)


def compare(today: csr_array, usual: csr_array, scale: Scale) -> SwapScores:
    """Rows of `today` hold evidence, and those of `usual` shares. Either may be empty."""
    count, amount = today.shape[0], today.sum(axis=1)
    found = SwapScores(*(np.full(count, fill) for fill in (NOBODY, 0.0, NOBODY, 0.0)))
    if not today.nnz or not usual.nnz:
        return found
    shares = _by_share(today)
    common = (usual.sum(axis=0) + shares.sum(axis=0)) / np.count_nonzero(np.diff(usual.indptr))
    amount = np.minimum(amount / np.median(amount[amount > 0]), scale.most_days)
    amount *= min(np.median(np.diff(today.indptr)[amount > 0]) / scale.full_keys, 1)
    day = csr_array(diags_array(amount) @ shares)
    habit, ideal = (_surprise(rows, common) for rows in (usual, shares))
    own = (day * habit).sum(axis=1)
    days, habits = day.T.tocsr(), habit.T.tocsr()
    steps = sum(
        _pattern(rows) @ np.diff(index.indptr) for rows, index in ((day, habits), (habit, days))
    )
    searched = np.argsort(own - (day * ideal).sum(axis=1), kind="stable")
    searched = searched[(amount[searched] > 0) & (np.diff(usual.indptr)[searched] > 0)]
    searched = searched[np.cumsum(np.asarray(steps)[searched]) <= _MOST_STEPS]
    choices, gains = np.full((count, _CHOICES), NOBODY), np.zeros((count, _CHOICES))
    mine, theirs = (_parts(day), _parts(habits)), (_parts(habit), _parts(days))
    _search(
        searched,
        own.astype(float),
        amount > 0,
        mine,
        theirs,
        choices,
        gains,
        found.model,
        found.one_way_score,
    )
    order = np.argsort(-gains, axis=None, kind="stable")[: np.count_nonzero(gains)]
    _pair_off(order, choices, gains, found.partner, found.pair_swap_score)
    # A device whose own day fits the other's habits no better is only a bystander.
    paired = np.flatnonzero(found.pair_swap_score)
    gain = (day[paired] * habit[found.partner[paired]]).sum(axis=1) - own[paired]
    gain /= np.maximum(amount[paired], 1e-9)
    found.pair_swap_score[paired] = np.minimum(
        found.pair_swap_score[paired], _OWN_PART * gain.clip(0) + _SLACK
    )
    return found


def _matrix(habits: Habits, values: Array, column: Array, width: int) -> csr_array:
    used = values > 0
    entries = values[used], (habits.node[used], column[used].astype(np.int32))
    return csr_array(entries, shape=(habits.count, width or habits.count))


def _with(rows: csr_array, data: Array) -> csr_array:
    return csr_array((data.astype(np.float32), rows.indices, rows.indptr), shape=rows.shape)


def _by_share(rows: csr_array) -> csr_array:
    return _with(rows, rows.data / np.repeat(rows.sum(axis=1), np.diff(rows.indptr)))


def _surprise(shares: csr_array, common: Array) -> csr_array:
    return _with(shares, np.log1p(_TRUST * shares.data / common[shares.indices]))


def _pattern(rows: csr_array) -> csr_array:
    return _with(rows, np.ones(rows.nnz, np.float32))


Parts = tuple[Array, Array, Array]


def _parts(rows: csr_array) -> Parts:
    """Always of the same types, so that the search is compiled once."""
    offsets, columns = (np.asarray(part, np.int32) for part in (rows.indptr, rows.indices))
    return offsets, columns, np.asarray(rows.data, np.float32)


@inner
def _add_products(
    device: int, rows: Parts, index: Parts, sums: Array, side: int, met: Array, count: int
) -> int:
    """Add one row's product with every device of the index. Those new to `met` are appended."""
    for entry in range(rows[0][device], rows[0][device + 1]):
        key, value = rows[1][entry], rows[2][entry]
        for posting in range(index[0][key], index[0][key + 1]):
            other = index[1][posting]
            if sums[other, 2] == 0:
                sums[other, 2], met[count] = 1, other
                count += 1
            sums[other, side] += value * index[2][posting]
    return count


@kernel
def _search(
    searched: Array,
    own: Array,
    seen: Array,
    day_and_habits: tuple[Parts, Parts],
    habit_and_days: tuple[Parts, Parts],
    choices: Array,
    gains: Array,
    model: Array,
    one_way_score: Array,
) -> None:
    """For each device, its best few partners in falling order, and its best model."""
    sums, met = np.zeros((len(own), 3), np.float32), np.zeros(len(own), np.int32)
    for device in searched:
        count = 0
        for side, (rows, index) in enumerate((day_and_habits, habit_and_days)):
            count = _add_products(device, rows, index, sums, side, met, count)
        for at in range(count):
            other = met[at]
            mine, theirs = sums[other, 0] - own[device], sums[other, 1] - own[other]
            sums[other, 0] = sums[other, 1] = sums[other, 2] = 0
            if other == device:
                continue
            if mine > one_way_score[device]:
                model[device], one_way_score[device] = other, mine
            # One half of a trade is weak evidence.
            both, rank = (mine + theirs) * (1.0 if seen[other] else 0.5), _CHOICES
            while rank and both > gains[device, rank - 1]:
                rank -= 1
                if rank + 1 < _CHOICES:
                    gains[device, rank + 1] = gains[device, rank]
                    choices[device, rank + 1] = choices[device, rank]
                choices[device, rank], gains[device, rank] = other, both


@kernel
def _pair_off(
    order: Array, choices: Array, gains: Array, partner: Array, pair_swap_score: Array
) -> None:
    """Best pairs first, so that the friends of a swapped device are not taken for its partner."""
    for entry in order:
        a, rank = entry // _CHOICES, entry % _CHOICES
        b = choices[a, rank]
        if partner[a] == NOBODY and partner[b] == NOBODY:
            partner[a], partner[b] = b, a
            pair_swap_score[a] = pair_swap_score[b] = gains[a, rank]
