"""The table of positions."""

from mobstream.model.tables import DEVICE, REAL, SCORE, TEXT, TIME, TableSpec

POSITIONS = TableSpec(
    "positions",
    {
        "ts": TIME,
        "device": DEVICE,
        "source": TEXT,
        **dict.fromkeys(("x", "y", "lat", "lon"), REAL),
        "floor": TEXT,
        "building": TEXT,
        "error_m": SCORE,
    },
    published="live",
    store="positioning.store:PositionStore",
)
