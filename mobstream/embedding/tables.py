"""The tables of each device's scores and vector."""

from mobstream.model.tables import COUNT, DEVICE, SCORE, TEXT, TIME, VECTOR, TableSpec

_SCORES = {
    "device": DEVICE,
    **dict.fromkeys(("mobility", "importance", "importance_pct", "contact_change"), SCORE),
    "degree": COUNT,
    "role": TEXT,
    "places": COUNT,
    **dict.fromkeys(("distance_m", "gyration_m", "entropy", "bridging"), SCORE),
}
NODES = TableSpec("nodes", {"window": TIME, **_SCORES}, published="with its window")
PROVISIONAL_NODES = TableSpec(
    "nodes_provisional",
    {"window": TIME, "ts": TIME, **_SCORES},
    published="live",
    store="embedding.store:ProvisionalStore",
)
EMBEDDINGS = TableSpec("embeddings", {"window": TIME, "device": DEVICE, "vector": VECTOR})
