"""Scores over the trailing window, between closes. Nothing else ever reads them."""

import numpy as np

from mobstream.closing.analyses import embed
from mobstream.closing.conditions import Conditions
from mobstream.closing.observations import carry_of, known_of, observe
from mobstream.closing.placing import graph_of, nodes_of, place, stays_of
from mobstream.closing.scene import Scene
from mobstream.results.archive import Archive
from mobstream.results.provisional import TABLE
from mobstream.results.tables import table
from mobstream.windows import Window


def score_provisionally(archive: Archive, trailing: Window, seq: int) -> None:
    journal, store = archive.journal, archive.store
    conditions = Conditions.at(journal, seq)
    calendar = conditions.calendar
    still_open = calendar.window_at(trailing.end)
    last_closed = store.before(still_open.start)
    known = known_of(last_closed)
    # Stays under way when the trailing window starts are found by walking up to it.
    lead_in = Window(calendar.window_at(trailing.start).start, trailing.start)
    carried = carry_of(store.before(lead_in.start))
    if lead_in.end > lead_in.start:
        seen = observe(journal, lead_in, seq, conditions, carried, known)
        carried = stays_of(seen, conditions)[1]
        del seen
    seen = observe(journal, trailing, seq, conditions, carried, known)
    placed = place(seen, conditions)
    ids, labels, roles = nodes_of(seen, placed)
    del seen
    graph = graph_of(placed, conditions).among(placed.present)
    del placed
    scene = Scene(trailing, conditions.settings, ids, labels, roles, graph, last_closed)
    nodes = embed(scene, last_closed.state("embedding") if last_closed else {}).tables["nodes"]
    columns = {name: nodes[name].combine_chunks() for name in nodes.column_names}
    rows = table(TABLE, **columns | {"window": np.int64(still_open.start), "ts": trailing.end})
    archive.provisional.write(trailing.end, rows, calendar.window_at(still_open.start - 1).start)
