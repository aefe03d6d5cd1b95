"""The tables of how many people and devices are where. suppression.py withholds small counts."""

from mobstream.model.events import HOUR_MS, MINUTE_MS
from mobstream.model.tables import COUNT, REAL, SCORE, TEXT, TIME, WHOLE_ROW, TableSpec

STEP_MS = 5 * MINUTE_MS
"""Between final counts, and between the figures of the usual."""
MARKS: list[str | None] = [None, "high", "low"]
"""The values of `unusual`."""
ORDINARY, HIGH, LOW = range(len(MARKS))
_STORE = "occupancy.store:LiveOccupancy"
_PLACE = {"level": TEXT, "place": TEXT}
BUILDING_HOURS = TableSpec(
    "building_hours",
    {"ts": TIME, "building": TEXT, "devices": COUNT},
    audience="site",
    outlives_retention=True,
    small_counts={"devices": WHOLE_ROW},
)
OCCUPANCY = TableSpec(
    "occupancy",
    {
        "ts": TIME,
        **_PLACE,
        "devices": COUNT,
        **dict.fromkeys(("usual", "dwell_s"), SCORE),
        **dict.fromkeys(("people", "capacity"), COUNT),
        "unusual": TEXT,
        "usual_people": SCORE,
    },
    audience="site",
    published="live",
    small_counts={"devices": (), "people": ("dwell_s",)},
    store=_STORE,
)
FORECAST = TableSpec(
    "forecast",
    {"ts": TIME, **_PLACE, "usual": SCORE, "usual_people": SCORE, "capacity": COUNT},
    audience="site",
    store="occupancy.store:Forecast",
)
FLOWS = TableSpec(
    "flows",
    {"ts": TIME, "origin": TEXT, "target": TEXT, "moves": COUNT, "dwell_s": SCORE},
    audience="site",
    published="live",
    small_counts={"moves": WHOLE_ROW},
    store=_STORE,
)
UTILISATION = TableSpec(
    "utilisation",
    {
        "window": TIME,
        **_PLACE,
        **dict.fromkeys(("capacity", "peak_people"), COUNT),
        "peak_ts": TIME,
        **dict.fromkeys(("mean_people", "hours_used", "hours_over"), REAL),
    },
    audience="site",
    published="with its window",
    outlives_retention=True,
    small_counts={"peak_people": ("peak_ts", "mean_people", "hours_used", "hours_over")},
    store="occupancy.store:Utilisation",
)
APS = TableSpec(
    "aps",
    {
        "window": TIME,
        "ap": TEXT,
        "last_heard": TIME,
        **dict.fromkeys(("peak_devices", "roams"), COUNT),
        "pingpong_share": SCORE,
        "finding": TEXT,
    },
    audience="site",
    published="with its window",
    small_counts={"peak_devices": ("roams", "pingpong_share")},
)


def final_instants(start: int, end: int) -> range:
    """The instants at which a closed window is counted. There is always one.

    >>> [len(final_instants(0, minutes * MINUTE_MS // 2)) for minutes in (1, 10, 120)]
    [1, 5, 12]
    """
    step_ms = STEP_MS if end - start >= HOUR_MS else min(MINUTE_MS, end - start)
    return range(-(-start // step_ms) * step_ms, end, step_ms)
