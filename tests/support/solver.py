"""What a reader who knows the rule can work out from one instant's shown counts."""

from itertools import pairwise

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp


class Reader:
    """`parts` maps each total to its parts, smaller totals first. `shown` has None for withheld."""

    def __init__(self, parts, shown, min_count):
        self.aps = [place for place in shown if place not in parts]
        self.withheld = [place for place, count in shown.items() if count is None]
        self.holds = dict(zip(self.aps, np.eye(len(self.aps)), strict=True))
        most, doubt, facts = min_count - 1, {}, []
        for ap in self.aps:
            doubt[ap] = most if shown[ap] is None else 0
            facts.append((self.holds[ap], shown[ap] or 0, shown[ap] or most))
        for total, own in parts.items():
            self.holds[total] = sum(self.holds[part] for part in own)
            *others, widest = sorted(doubt[part] for part in own)
            count = shown[total] or 0
            added = count - sum(shown[part] or 0 for part in own)
            if sum(others) < min_count:
                assert added == 0
                doubt[total] = sum(others) + widest
            else:
                doubt[total] = {0: most, sum(others): widest}.get(added, 0)
            facts.append((self.holds[total], count, count + doubt[total]))
        self.facts = LinearConstraint(*map(np.array, zip(*facts, strict=True)))

    def world(self, goal, *more):
        """Counts of the APs that agree with all that was shown, and make `goal` least."""
        found = milp(goal, constraints=[self.facts, *more], integrality=1, bounds=Bounds(0))
        assert found.success, found.message
        return found.x.round()

    def world_with(self, place, count):
        return self.world(
            np.zeros(len(self.aps)), LinearConstraint(self.holds[place], count, count)
        )

    def range_of(self, place):
        holds = self.holds[place]
        return tuple(int(holds @ self.world(sign * holds)) for sign in (1, -1))


def parts_of(aps, site="campus"):
    """From (AP, building, floor), where the last two may be None. Places are (level, name)."""
    parts = {}
    for name, building, floor in aps:
        floor = floor and "/".join(filter(None, (building, floor)))
        chain = [("ap", name), ("floor", floor), ("building", building), ("site", site)]
        chain = [place for place in chain if place[1]]
        for part, total in pairwise(chain):
            parts.setdefault(total, set()).add(part)
    return dict(sorted(parts.items(), key=lambda item: "fbs".index(item[0][0][0])))
