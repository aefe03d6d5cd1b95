"""The tables of behavioural groups."""

from mobstream.model.tables import COUNT, DEVICE, SCORE, TEXT, TIME, WHOLE_ROW, TableSpec

GROUPS = TableSpec(
    "groups", {"window": TIME, "device": DEVICE, "group": COUNT}, published="with its window"
)
GROUP_PLACES = TableSpec(
    "group_places",
    {
        "window": TIME,
        "group": COUNT,
        "devices": COUNT,
        "rank": COUNT,
        "place": TEXT,
        "weight": SCORE,
    },
    audience="site",
    small_counts={"devices": WHOLE_ROW},
)
