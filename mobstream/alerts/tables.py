"""Window alerts, from an analysis to the window's folder, and from there to the store of alerts.

The folder keeps them, so that a crash between the two steps loses none.
"""

import pyarrow as pa

from mobstream.alerts.store import AlertStore
from mobstream.model.alert import Alert
from mobstream.results.store import StoredWindow
from mobstream.results.tables import FOUND, SCHEMAS


def found_table(alerts: list[Alert]) -> dict[str, pa.Table]:
    """For `Outcome.tables`. Each alert's `ts` must lie in the window."""
    rows = [alert._asdict() | {"places": "\n".join(alert.places)} for alert in alerts]
    return {FOUND: pa.Table.from_pylist(rows, SCHEMAS[FOUND])}


def post_alerts(window: StoredWindow, store: AlertStore, outlets: tuple[str, ...]) -> None:
    rows = (row.values() for row in window.rows(FOUND))
    alerts = [Alert._make([*row, tuple(places.splitlines())]) for *row, places in rows]
    store.add(alerts, outlets, window.start)
