"""Results for the window that is still open: provisional scores, and refreshed routes.

They fill the time between closes, and no later window is made from them.
"""

from dataclasses import replace

import numpy as np

from mobstream import strangers
from mobstream.analysis import AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.analysis import build_timelines, graph_of, handed_on, nodes_of
from mobstream.contacts.store import carry_of, known_of, observe
from mobstream.embedding import analysis as embedding
from mobstream.embedding.store import TABLE, ProvisionalStore
from mobstream.journal.config import ConfigSnapshot
from mobstream.model.calendar import Window
from mobstream.model.state import State
from mobstream.results.archive import Archive
from mobstream.results.tables import table
from mobstream.routing import analysis as routing
from mobstream.routing.store import Edition, Routes, RouteStore


def update_open_window(archive: Archive, trailing: Window, seq: int) -> None:
    """Store what is known at the end of the `trailing` span, from the events up to `seq`."""
    config = ConfigSnapshot.at(archive.journal, seq)
    _score(archive, config, trailing, seq)
    if not config.settings.refreshes_routes:
        return
    if routes := refreshed_routes(archive, config, trailing.end, seq):
        window = config.calendar.window_at(trailing.end).start
        edition = Edition(f"refreshed-{trailing.end}/{seq}", window, trailing.end, 0, routes)
        archive.of(RouteStore).keep_refreshed(edition)


def refreshed_routes(archive: Archive, config: ConfigSnapshot, ts: int, seq: int) -> Routes | None:
    """The routes that the open window would give if it closed at `ts`.

    The embedding and the groups are those of the last closed window. None if nobody has been seen.
    """
    so_far = Window(config.calendar.window_at(ts).start, ts)
    previous = archive.store.before(so_far.start)

    def state_of(step: str) -> State:
        return previous.state(step) if previous else {}

    carried, known = carry_of(previous), known_of(previous)
    observations = observe(archive.journal, so_far, seq, config, carried, known)
    timelines = build_timelines(observations, config, state_of("roles"))
    if not timelines.present.any():
        return None
    inputs = WindowInputs(observations, timelines, config, [], previous)
    reporting, gathered = strangers.gather(inputs), routing.gather(inputs)
    nodes = nodes_of(observations, timelines)
    del observations, inputs
    graph = graph_of(timelines, config).subgraph(timelines.present)
    del timelines
    context = WindowContext(so_far, config.settings, *nodes, graph, previous)
    for name in ("embedding", "groups"):
        context.results[name] = AnalysisResult({}, state_of(name))
    surplus = strangers.analyse(replace(context, gathered=reporting), state_of(strangers.NAME))
    context.results[strangers.NAME] = surplus
    analyse = strangers.forgetting(routing.analyse)
    made = analyse(replace(context, gathered=gathered), state_of("routing"))
    return Routes.of_tables([made.tables["routes"]], [made.tables["relays"]], made.summary)


def _score(archive: Archive, config: ConfigSnapshot, trailing: Window, seq: int) -> None:
    journal, store, calendar = archive.journal, archive.store, config.calendar
    still_open = calendar.window_at(trailing.end)
    last_closed = store.before(still_open.start)
    known = known_of(last_closed)
    # Stays under way when the trailing window starts are found by walking up to it.
    lead_in = Window(calendar.window_at(trailing.start).start, trailing.start)
    before = store.before(lead_in.start)
    carried, roles_so_far = carry_of(before), before.state("roles") if before else {}
    if lead_in.end > lead_in.start:
        observations = observe(journal, lead_in, seq, config, carried, known)
        carried, roles_so_far = handed_on(observations, config, roles_so_far)
        del observations
    observations = observe(journal, trailing, seq, config, carried, known)
    timelines = build_timelines(observations, config, roles_so_far)
    ids, labels, roles = nodes_of(observations, timelines)
    moved = embedding.gather(WindowInputs(observations, timelines, config, [], last_closed))
    del observations
    graph = graph_of(timelines, config).subgraph(timelines.present)
    del timelines
    context = WindowContext(trailing, config.settings, ids, labels, roles, graph, last_closed)
    state = last_closed.state("embedding") if last_closed else {}
    nodes = embedding.embed(replace(context, gathered=moved), state).tables["nodes"]
    columns = {name: nodes[name].combine_chunks() for name in nodes.column_names}
    rows = table(TABLE, **columns | {"window": np.int64(still_open.start), "ts": trailing.end})
    archive.of(ProvisionalStore).write(
        trailing.end, rows, calendar.window_at(still_open.start - 1).start
    )
