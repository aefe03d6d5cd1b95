"""What an analysis is given, and what it gives back."""

from dataclasses import dataclass, field

import pyarrow as pa

from mobstream.closing.reception import Reception, Spectrum
from mobstream.closing.visits import Visits
from mobstream.config import Settings
from mobstream.events import Array
from mobstream.presence.graph import Graph
from mobstream.results.state import State
from mobstream.results.store import StoredWindow
from mobstream.windows import Window


@dataclass(frozen=True)
class Scene:
    """A window as analyses see it. Its nodes are numbered in the order of `ids`."""

    window: Window
    settings: Settings
    ids: Array
    labels: pa.Array
    roles: Array
    graph: Graph
    previous: StoredWindow | None
    visits: Visits | None = None
    """Gathered only for `groups`; and the next two only for `signals`."""
    reception: Reception | None = None
    spectra: list[Spectrum] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    tables: dict[str, pa.Table]
    state: State
    """Handed to the same analysis at the next window."""
    summary: dict[str, object] = field(default_factory=dict)
    """Columns of the `windows` table."""
