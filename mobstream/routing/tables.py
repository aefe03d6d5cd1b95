"""The tables of DTN routes."""

from mobstream.model.tables import COUNT, DEVICE, SCORE, TIME, TableSpec

ROUTES = TableSpec(
    "routes",
    {"window": TIME, "device": DEVICE, "destination": DEVICE, "utility": SCORE},
    published="by device",
    store="routing.store:RouteStore",
)
RELAYS = TableSpec(
    "relays",
    {"window": TIME, "device": DEVICE, "rank": COUNT, "utility": SCORE},
    published="with its window",
)
