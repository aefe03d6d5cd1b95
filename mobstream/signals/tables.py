"""The table of what each AP's signals show."""

from mobstream.model.tables import COUNT, TEXT, TIME, TableSpec

SIGNALS = TableSpec(
    "signals",
    {"window": TIME, "ap": TEXT, "profile": TEXT, "cluster": COUNT, "finding": TEXT},
    audience="site",
    published="with its window",
)
