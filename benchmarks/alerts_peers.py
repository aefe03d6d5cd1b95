"""river's HalfSpaceTrees on five features of a device's day, for benchmarks/alerts.py."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from river import anomaly, stats

from tests.support.injections import place_of


def features(places, known):
    """Of a day's places or peers, in order of time."""
    counts = Counter(places)
    shares = [count / len(places) for count in counts.values()]
    returns = sum(a == c != b for a, b, c in zip(places, places[1:], places[2:], strict=False))
    return {
        "new": 3 * sum(place not in known for place in places) / len(places),
        "returns": 3 * returns / len(places),
        "places": math.log(len(counts)),
        "moves": 3 * sum(a != b for a, b in pairwise(places)) / len(places),
        "entropy": -sum(share * math.log(share) for share in shares),
    }


def half_space_trees(trace):
    """A score for each (day, device). Features are taken against the device's running mean."""
    trees = anomaly.HalfSpaceTrees(window_size=100, seed=0)
    usual, scores = defaultdict(lambda: stats.EWMean(0.2)), {}
    known = defaultdict(set)
    for day, events in trace.days.items():
        places = defaultdict(list)
        for event in sorted(events, key=lambda event: event["ts"]):
            places[event["device"]].append(event.get("peer") or place_of(event))
            if "peer" in event:
                places[event["peer"]].append(event["device"])
        for device, visited in places.items():
            point = {}
            for name, value in features(visited, known[device]).items():
                mean = usual[device, name]
                point[name] = 1 / (1 + math.exp((mean.get() or value) - value))
                mean.update(value)
            known[device].update(visited)
            scores[day, device] = trees.score_one(point)
            trees.learn_one(point)
    return scores
