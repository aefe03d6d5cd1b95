"""The tables of where devices were, and whom they met."""

from mobstream.model.tables import DEVICE, REAL, TEXT, TIME, TableSpec

STAYS = TableSpec(
    "stays", {"device": DEVICE, "ap": TEXT, "start": TIME, "end": TIME, "ended_by": TEXT}
)
EDGES = TableSpec("edges", {"window": TIME, "a": DEVICE, "b": DEVICE, "seconds": REAL})
