"""One window's update, from time at places to groups, and the state that it hands on."""

from dataclasses import dataclass, field

import numpy as np

from mobstream.events import Array
from mobstream.groups.description import described
from mobstream.groups.history import History, Sighting, advanced
from mobstream.groups.lineage import NONE, inherited
from mobstream.groups.linkage import THRESHOLD, clusters
from mobstream.groups.profiles import profiles_of

_MEMBER = np.dtype([("device", np.int64), ("group", np.int64)])


@dataclass(frozen=True)
class Grouping:
    history: History = field(default_factory=History)
    members: Array = field(default_factory=lambda: np.empty(0, _MEMBER))
    """In order of device."""
    next_id: int = 1

    def group_of(self, devices: Array) -> Array:
        """The group of each device, or `NONE`."""
        if not len(self.members):
            return np.full(len(devices), NONE)
        found = self.members.take(self.members["device"].searchsorted(devices), mode="clip")
        return np.where(found["device"] == devices, found["group"], NONE)

    def stored(self) -> dict[str, Array]:
        own = {"members": self.members, "next_id": np.array([self.next_id])}
        return self.history.stored() | own

    @classmethod
    def restored(cls, state: dict[str, Array]) -> "Grouping":
        if not state:
            return cls()
        return cls(History.restored(state), state["members"], int(state["next_id"][0]))


def update(
    before: Grouping, seen: Sighting, threshold: float = THRESHOLD
) -> tuple[Grouping, Array]:
    """The groups after a window, and their places as `description.ROW`s."""
    history = advanced(before.history, seen)
    profiles = profiles_of(history)
    earlier = before.group_of(history.devices)
    cluster = clusters(profiles.vectors, earlier, threshold)
    group, next_id = inherited(cluster, earlier, before.next_id)
    members = np.empty(len(group), _MEMBER)
    members["device"], members["group"] = history.devices, group
    return Grouping(history, members[group != NONE], next_id), described(profiles, group)
