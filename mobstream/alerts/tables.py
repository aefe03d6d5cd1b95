"""The tables of alerts."""

from mobstream.model.tables import COUNT, DEVICE, FLAG, REAL, SCORE, TEXT, TIME, TableSpec

FOUND = "found_alerts"
_WHAT = {"kind": TEXT, "subject": DEVICE, "severity": TEXT, "reason": TEXT}
ALERTS = TableSpec(
    "alerts",
    {
        "id": TEXT,
        "ts": TIME,
        "window": TIME,
        **_WHAT,
        "end": TIME,
        "about": TEXT,
        "peer": DEVICE,
        "silenced": FLAG,
        "score": SCORE,
        "state": TEXT,
    },
    audience="by row",
    published="live",
    store="alerts.store:AlertStore",
)
FOUND_ALERTS = TableSpec(
    FOUND,
    {"ts": COUNT, **_WHAT, "about": TEXT, "end": COUNT, "peer": DEVICE, "places": TEXT}
    | {"score": REAL},
    audience="internal",
)
"""A window's own alerts. Its folder keeps them, so a crash before they are posted loses none."""
