"""Behavioural groups: recovery, the simulated campus, StudentLife, speed and memory.

    python -m benchmarks.groups [planted] [campus] [studentlife] [speed] [growth] [scale]

Times are processor seconds, summed over threads.
"""

import os
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, squareform
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import adjusted_rand_score

from mobstream.groups import analysis, eigen
from mobstream.groups.grouping import Grouping, update
from mobstream.groups.history import DAYS, AssociationHistory, WindowVisits, advanced
from mobstream.groups.sizes import power_law
from mobstream.simulate import Scenario, Simulation
from tests.groups.planted import Population, grouped, labels
from tests.support import traces
from tests.support.field import IN_CLEAR, InProcessSite

DATA = Path(os.environ.get("MOBSTREAM_DATA", Path(__file__).parents[2] / "shared" / "data"))


def timed(work, *arguments):
    began = time.process_time()
    return work(*arguments), time.process_time() - began


def planted():
    for threshold, seed in [(0.8, 1), (0.8, 2), (0.8, 3), (0.75, 1), (0.85, 1), (0.9, 1)]:
        population, grouping, line = Population(5000, 100, seed), Grouping(), []
        for day in range(1, 29):
            before = grouping.group_of(population.devices)
            grouping, _ = update(grouping, population.day(day), threshold)
            if day in (3, 7, 28):
                after = grouping.group_of(population.devices)
                index = adjusted_rand_score(population.group, labels(after))
                kept = np.mean((before == after) & (after >= 0))
                line.append(f"day {day}: ARI {index:.3f}, {kept:.1%} kept")
        print(f"threshold {threshold}, seed {seed}:", "; ".join(line))


def simulated(devices, days, by_building):
    """Each day's true stays as a sighting, and the day itself."""
    simulation = Simulation(Scenario(devices, days, 1, events_per_device=45, messy=False))
    names = [name.split("-")[0] if by_building else name for name in simulation.ap_names]
    places, place = np.unique(names, return_inverse=True)
    for day in simulation.days():
        stays = day.stays
        time_ms = (stays["end"] - stays["start"]).astype(np.int64) * 1000
        visits = csr_array((time_ms, (stays["device"], place[stays["ap"]])), (devices, len(places)))
        yield WindowVisits(np.arange(devices), places.tolist(), visits, day.date.toordinal()), day


def campus():
    for by_building in (True, False):
        grouping, kept, seconds, devices = Grouping(), [], [], np.arange(5000)
        for seen, day in simulated(len(devices), 28, by_building):
            before = grouping.group_of(devices)
            (grouping, places), took = timed(update, grouping, seen)
            after = grouping.group_of(devices)
            kept.append(np.delete(before == after, day.movers).mean())
            seconds.append(took)
        sizes = places["devices"][places["rank"] == 1]
        circles = np.unique(
            np.c_[day.membership["circle"], labels(after)], axis=0, return_counts=True
        )
        together = [circles[1][circles[0][:, 0] == c].max() for c in np.unique(circles[0][:, 0])]
        print(
            f"by {'building' if by_building else 'AP'}: {len(sizes)} groups,"
            f" {np.mean(after < 0):.1%} in none, {sum(together) / len(devices):.1%} with their"
            f" circle; ids kept: {np.round(kept[1:8], 3)} in the first week, then a mean of"
            f" {np.mean(kept[8:]):.1%} and at least {min(kept[8:]):.1%};"
            f" {np.median(seconds):.3f} s a window, {max(seconds[1:]):.3f} at most;",
            power_law(sizes),
        )
        for group in places["group"][places["rank"] == 1][np.argsort(-sizes)[[0, 5, 20]]]:
            rows = places[places["group"] == group]
            names = [f"{grouping.history.places[r['place']].decode()} {r['weight']}" for r in rows]
            print(f"  {rows['devices'][0]} devices:", ", ".join(names))


def studentlife():
    """On every day and cell, and then on what the service keeps of them."""
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(analysis, "update", wraps=update) as spy,
    ):
        site = InProcessSite(Path(folder), IN_CLEAR, "timezone=America/New_York", "analyses=groups")
        site.replay(traces.studentlife(DATA))
        kept = Grouping.restored(site.store.windows()[-1].state("groups")).history
        site.close()
    sightings = [call.args[1] for call in spy.call_args_list]
    places = np.unique([place for seen in sightings for place in seen.places])
    days = defaultdict(list)
    for seen in sightings:
        for device, time_ms in zip(seen.devices, seen.time_ms.toarray(), strict=True):
            if time_ms.any():
                columns = places.searchsorted(seen.places)
                days[device].append(np.bincount(columns, time_ms / time_ms.sum(), len(places)))
    agreement("whole", [np.array(rows) for rows in days.values()])
    agreement("as kept", np.split(kept.vectors(slice(None)).toarray(), len(kept.devices)))


def agreement(title, matrices):
    every = [eigen.eigen_behaviours(matrix, 1) for matrix in matrices]
    five = np.array([behaviours.weights[:5].sum() for behaviours in every])
    print(
        f"{title}: {len(matrices)} devices, {matrices[0].shape[1]} cells;"
        " the top five hold a mean of"
        f" {five.mean():.1%} of the power, a median of {np.median(five):.1%}, at least"
        f" {five.min():.1%}; 95% or more for {np.sum(five >= 0.95)} devices"
    )
    pairs = list(combinations(range(len(matrices)), 2))
    amvd = [
        (eigen.amvd(matrices[i], matrices[j]) + eigen.amvd(matrices[j], matrices[i])) / 2
        for i, j in pairs
    ]
    few = list(map(eigen.eigen_behaviours, matrices))
    for measure, behaviours in [(eigen.paper_similarity, few), (eigen.similarity, every)]:
        apart = [1 - measure(behaviours[i], behaviours[j]) for i, j in pairs]
        nearest = [(squareform(d) + 9 * np.eye(len(few))).argmin(axis=1) for d in (apart, amvd)]
        print(
            f"{measure.__name__} against AMVD: Pearson {pearsonr(apart, amvd)[0]:.2f}, Spearman"
            f" {spearmanr(apart, amvd)[0]:.2f},"
            f" same nearest device {np.mean(np.equal(*nearest)):.0%}"
        )


def with_history(sightings):
    """The groups of a full history, and one more day."""
    history = AssociationHistory()
    for _, seen in zip(range(DAYS - 1), sightings, strict=False):
        history = advanced(history, seen)
    return grouped([next(sightings)], Grouping(history))[0], next(sightings)


def speed(devices=5000, sampled=10):
    """AMVD is timed for a sample of devices against all, since each costs the same."""
    grouping, seen = with_history(seen for seen, _ in simulated(devices, DAYS + 1, True))
    ours = min(timed(update, grouping, seen)[1] for _ in range(3))
    days = grouping.history.vectors(slice(None)).toarray()
    attended = days.any(axis=1)
    counts = attended.reshape(devices, -1).sum(axis=1)
    days, firsts = days[attended], counts.cumsum() - counts

    def amvd_rows():
        for first, count in zip(firsts[:sampled], counts, strict=False):
            apart = cdist(days[first : first + count], days, "cityblock")
            np.minimum.reduceat(apart, firsts, axis=1).mean(axis=0)

    amvd = timed(amvd_rows)[1] * len(days) / counts[:sampled].sum() / 2  # One pass gives both ways.
    tree = timed(linkage, np.random.default_rng(0).random(devices * (devices - 1) // 2), "average")
    print(
        f"update {ours:.3f} s; AMVD {amvd:.0f} s (from {sampled} devices) and linkage"
        f" {tree[1]:.2f} s: {(amvd + tree[1]) / ours:,.0f} times as long"
    )


def growth(sizes=(5000, 50_000)):
    """The cost of one window, from stored state to stored state, as the history fills."""

    def window(state, seen):
        return update(Grouping.restored(state), seen)[0].stored()

    for devices in sizes:
        state, line = {}, []
        for day, (seen, _) in enumerate(simulated(devices, DAYS, False), 1):
            state, seconds = timed(window, state, seen)
            if day in (2, 14, 28, DAYS):
                line.append(f"day {day}: {seconds:.3f} s")
        print(f"{devices:,} devices:", "; ".join(line))


def scale():
    for devices in (5000, 50_000):
        print(f"{devices:,} devices")
        at_scale(devices)


def at_scale(devices):
    def scattered(day):
        """No groups to find, and a library that everyone visits."""
        haunts = np.random.default_rng(0).integers(1, 3000, (devices, 8)) * (np.arange(8) > 0)
        time_ms = np.random.default_rng(day).integers(1, 3_600_000, haunts.size)
        where = np.arange(devices).repeat(8), haunts.ravel()
        places = [f"{number:04}" for number in range(3000)]
        return WindowVisits(np.arange(devices), places, csr_array((time_ms, where)), day)

    def popular(day):
        """No groups either: each device has its own few of 150 buildings, some of them popular."""
        habits, odds = np.random.default_rng(0), 1 / np.arange(1, 151)
        haunts = habits.choice(150, (devices, 6), p=odds / odds.sum())
        mean_ms = habits.dirichlet(np.ones(6), devices).ravel() * 3e7
        time_ms = np.random.default_rng(day).exponential(mean_ms).astype(np.int64)
        where = np.arange(devices).repeat(6), haunts.ravel()
        places = [f"{number:04}" for number in range(150)]
        return WindowVisits(np.arange(devices), places, csr_array((time_ms, where)), day)

    week = [seen for seen, _ in simulated(devices, 7, False)]
    cases = {
        "planted": map(Population(devices, devices // 50).day, range(DAYS + 1)),
        "a campus week by AP, repeated": (week[d % 7]._replace(day=d) for d in range(DAYS + 1)),
        "popular": map(popular, range(DAYS + 1)),
        "scattered": map(scattered, range(DAYS + 1)),
    }
    for name, sightings in cases.items():
        grouping, seen = with_history(sightings)
        state_mb = sum(array.nbytes for array in grouping.stored().values()) / 2**20
        seconds = timed(update, grouping, seen)[1]
        tracemalloc.start()
        update(grouping, seen)
        peak_mb = state_mb + tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{name}: {seconds:.2f} s; state {state_mb:.0f} MB; peak, with it, {peak_mb:.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, campus, studentlife, speed, growth, scale)}
    for name in sys.argv[1:] or parts:
        print(f"# {name}")
        parts[name]()
