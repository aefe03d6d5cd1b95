"""The `groups` analysis, from a window's scene to its tables."""

from mobstream.closing.scene import Outcome, Scene
from mobstream.results.state import State


def analyse(scene: Scene, state: State) -> Outcome:
    return Outcome({}, state)
