"""Keeping devices that were seen once out of the analyses' state, when there are too many."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from mobstream.closing.scene import Outcome, Scene, Sources
from mobstream.events import DAY_MS, Array
from mobstream.presence import strangers
from mobstream.results.state import State, without
from mobstream.windows import Calendar

NAME = "strangers"
_EPOCH_DAY = 719_163  # The ordinal of 1970-01-01.


@dataclass(frozen=True)
class Surplus(Outcome):
    """The strangers that there is no room for, as ids."""

    devices: Array = field(default_factory=lambda: np.empty(0, np.int64))
    gone: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Those of them that have been away for a whole day."""


def gather(sources: Sources) -> Array:
    """Mark the nodes that have an event which starts in the window."""
    seen = sources.seen
    reporting = np.zeros(len(seen.roll), bool)
    for kind, rows in seen.events.items():
        starting = rows["ts"] >= seen.window.start
        reporting[seen.devices[kind][starting]] = True
        if kind == "contact":
            reporting[seen.roll.numbers(rows["peer"][starting])] = True
    return np.asarray(reporting[sources.placed.present])


def analyse(scene: Scene, state: State) -> Surplus:
    """Note who was seen, and find who is surplus. It makes no table."""
    calendar, end = Calendar(scene.settings.zone, DAY_MS), scene.window.end
    day, coming = (calendar.local(ts).toordinal() - _EPOCH_DAY for ts in (end - 1, end))
    first_day = state.get("first_day", np.array([day]))
    before = state.get("sightings", np.empty(0, strangers.SIGHTING))
    rows = strangers.sighted(before, scene.ids, scene.gathered, day)
    surplus = strangers.surplus_devices(rows, day, int(first_day[0]))
    rows["dropped"] = surplus & (rows["last"] < coming - 1)
    return Surplus(
        tables={},
        state={"sightings": strangers.remembered(rows, day), "first_day": first_day},
        devices=rows["device"][surplus],
        gone=rows["device"][rows["dropped"]],
    )


def surplus_of(scene: Scene) -> Surplus:
    """Nobody is surplus if `analyse` has failed."""
    found = scene.earlier.get(NAME)
    return found if isinstance(found, Surplus) else Surplus({}, {})


def forgetting(analysis: Callable[[Scene, State], Outcome]) -> Callable[[Scene, State], Outcome]:
    """The analysis, given a state without the surplus strangers that have gone."""

    def run(scene: Scene, state: State) -> Outcome:
        gone = surplus_of(scene).gone
        return analysis(scene, (without(state, gone) if len(gone) else None) or state)

    return run
