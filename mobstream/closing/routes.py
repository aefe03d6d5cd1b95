"""The `routes` of a window."""

from mobstream.closing.scene import Outcome, Scene, Sources
from mobstream.results.state import State


def gather(sources: Sources) -> None:
    return None


def analyse(scene: Scene, state: State) -> Outcome:
    return Outcome({}, state)
