"""The tables of how many devices are where. suppression.py withholds their small counts."""

from mobstream.model.tables import COUNT, SCORE, TEXT, TIME, WHOLE_ROW, TableSpec

_STORE = "occupancy.store:LiveOccupancy"
BUILDING_HOURS = TableSpec(
    "building_hours",
    {"ts": TIME, "building": TEXT, "devices": COUNT},
    audience="site",
    outlives_retention=True,
    small_counts={"devices": WHOLE_ROW},
)
OCCUPANCY = TableSpec(
    "occupancy",
    {"ts": TIME, "level": TEXT, "place": TEXT, "devices": COUNT, "usual": SCORE, "dwell_s": SCORE},
    audience="site",
    published="live",
    small_counts={"devices": ("dwell_s",)},
    store=_STORE,
)
FLOWS = TableSpec(
    "flows",
    {"ts": TIME, "origin": TEXT, "target": TEXT, "moves": COUNT, "dwell_s": SCORE},
    audience="site",
    published="live",
    small_counts={"moves": WHOLE_ROW},
    store=_STORE,
)
