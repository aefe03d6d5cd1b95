"""A small society whose one wanderer, one loner and one absence are known."""

from itertools import combinations

import numpy as np

from tests.support.field import at, contact, stay

DAYS = 6
WANDERER, ISOLATED, ISOLATED_DAY = "wanderer", "g0-0", 2


def society(days=DAYS, wanderer=WANDERER):
    """Three groups of six. The wanderer joins another each day."""
    rng = np.random.default_rng(5)
    events = []
    for day in range(days):
        for group in range(3):
            members = [f"g{group}-{n}" for n in range(6)] + [wanderer] * (day % 3 == group)
            if day == ISOLATED_DAY and ISOLATED in members:
                members.remove(ISOLATED)
                events.append(stay(at("09:00", day), ISOLATED, "empty room", 600))
            events += [
                contact(at("10:00", day), a, b, int(rng.integers(100, 3000)))
                for a, b in combinations(members, 2)
                if rng.random() < 0.85
            ]
        events += [contact(at("12:00", day), "g1-1", peer, 300) for peer in ("g0-1", "g2-1")]
    return events
