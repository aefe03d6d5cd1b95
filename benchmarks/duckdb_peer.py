"""The peer of `replay`: the daily contact graphs as an analyst would make them in DuckDB.

    python -m benchmarks.duckdb_peer EVENTS.jsonl FOLDER

It writes `stays.parquet` and `edges.parquet`, with devices by their numbers in `devices.parquet`.
It has no journal, pseudonyms, occupancy, embedding or alerts. The tests use it as an oracle.
"""

import sys

import duckdb

TIMEOUT_S, DAY_S, LEAST_CONTACT_S = 7200, 86400, 60

# An event puts its device at its AP until the next one, or until the timeout. A stay is a run of
# such spells at one AP, and is cut at each UTC midnight.
STAYS = f"""
WITH spells AS (
    SELECT devices.id AS device, aps.id AS ap, ts, leaving,
        least(lead(ts) OVER own, ts + {TIMEOUT_S}) AS until,
        coalesce(
            lag(leaving) OVER own OR lag(aps.id) OVER own != aps.id
                OR lag(ts) OVER own < ts - {TIMEOUT_S},
            true
        ) AS begins
    FROM events JOIN devices USING (device) JOIN aps USING (ap)
    WINDOW own AS (PARTITION BY devices.id ORDER BY ts)
), runs AS (
    SELECT device, ap, min(ts) AS since, max(until) AS until
    FROM (
        SELECT *, sum(begins::INT) OVER (
            PARTITION BY device ORDER BY ts ROWS UNBOUNDED PRECEDING
        ) AS run
        FROM spells
    )
    WHERE NOT leaving GROUP BY device, ap, run
)
SELECT device, ap, day,
    greatest(since, day * {DAY_S}) AS since, least(until, (day + 1) * {DAY_S}) AS until
FROM runs, range(since // {DAY_S}, (until - 1) // {DAY_S} + 1) AS days(day)
"""
EDGES = f"""
SELECT one.day, one.device AS a, other.device AS b,
    sum(least(one.until, other.until) - greatest(one.since, other.since))::INT AS seconds
FROM stays AS one JOIN stays AS other USING (day, ap)
WHERE one.device < other.device AND one.since < other.until AND other.since < one.until
GROUP BY ALL HAVING seconds >= {LEAST_CONTACT_S}
"""


def write_graphs(events, folder):
    db = duckdb.connect()
    db.execute(
        "CREATE TABLE events AS SELECT ts, device, ap, event = 'leave' AS leaving"
        " FROM read_json(?, format = 'newline_delimited',"
        " columns = {ts: 'BIGINT', device: 'VARCHAR', ap: 'VARCHAR', event: 'VARCHAR'})",
        [str(events)],
    )
    for name in ("device", "ap"):
        db.execute(
            f"CREATE TABLE {name}s AS SELECT {name}, (row_number() OVER ())::INT AS id"
            f" FROM (SELECT DISTINCT {name} FROM events)"
        )
    db.execute(f"CREATE TABLE stays AS {STAYS}")
    for name, rows in {"devices": "devices", "stays": "stays", "edges": f"({EDGES})"}.items():
        db.execute(f"COPY {rows} TO ? (FORMAT parquet)", [f"{folder}/{name}.parquet"])


if __name__ == "__main__":
    write_graphs(*sys.argv[1:])
