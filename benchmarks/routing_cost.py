"""What routing costs a window, in processor time, beside the graph and the embedding.

    python -m benchmarks.routing_cost [--days D] [--gateways N] [--topics all] DEVICES...

A simulated campus is closed in this process. Figures are means over the weekdays after the first.
"""

import argparse
import tempfile
import time
import tracemalloc
from collections import Counter
from pathlib import Path

from mobstream.analysis import Analysis
from mobstream.pipeline import close_window
from mobstream.pipeline.close_window import ANALYSES
from mobstream.publish.outbox import Outbox
from mobstream.results import parquet
from mobstream.results.progress import Job
from mobstream.routing.packed import PACKED_ROUTES
from mobstream.simulate import Scenario, Simulation
from tests.support.field import InProcessSite

spent = Counter()


def timed(name, work):
    def run(*arguments):
        began = time.process_time()
        result = work(*arguments)
        spent[name] += time.process_time() - began
        return result

    return run


def measure(devices, days, gateways, topics):
    simulation = Simulation(Scenario(devices, days, 1, gps_share=0, scan_share=0, messy=False))
    with tempfile.TemporaryDirectory() as folder:
        site, counted, total = None, 0, Counter()
        for number, day in enumerate(simulation.days()):
            content = b"".join(day.json_lines(100_000))
            listed = ",".join(sorted(set(_devices(content, gateways)))[:gateways])
            site = site or InProcessSite(
                Path(folder),
                "analyses=routing",
                f"routing.gateways={listed}",
                f"routing.topics={topics}",
            )
            spent.clear()
            site.replay(content)
            if number and number % 7 < 5:
                counted, total = counted + 1, total + spent
        context, state = last
        tracemalloc.start()
        result = routing.analyse(context, state)
        peak_mb = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        for name, rows in result.tables.items():
            timed("write", parquet.write)(Path(folder) / "trial", name, [rows])
        messages = Outbox(site.archive, site.settings)._window(
            Job(*(context.window.start if name == "start" else 0 for name in Job._fields))
        )
        sent_mb = timed("encode", _megabytes)(messages)
        routes_mb = sum(sent_mb[table] for table in ("routes", "relays", PACKED_ROUTES))
        site.close()
    print(
        f"| {devices:,} | {len(result.tables['routes']):,} | {total['routing'] / counted:.3f}"
        f" | {spent['write']:.3f} | {total['graph and embedding'] / counted:.3f} | {peak_mb:.0f}"
        f" | {spent['encode']:.2f} | {routes_mb:.1f} | {sent_mb.total():.1f} |",
        flush=True,
    )


def _megabytes(messages):
    """By table."""
    found = Counter()
    for topic, body in messages:
        found[topic.split("/")[4]] += len(body) / 2**20
    return found


def _devices(content, count):
    lines = content.split(b"\n", 20 * count)[:-1]
    return (line.partition(b'"device":"')[2].partition(b'"')[0].decode() for line in lines)


def _remembered(context, state):
    last[:] = context, state
    return routing.analyse(context, state)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+", type=int)
    parser.add_argument("--days", type=int, default=12)
    parser.add_argument("--gateways", type=int, default=0)
    parser.add_argument("--topics", choices=["auto", "all"], default="auto")
    options, routing, embedding, last = (
        parser.parse_args(),
        ANALYSES["routing"],
        ANALYSES["embedding"],
        [],
    )
    ANALYSES["routing"] = Analysis(
        "routing", timed("routing", _remembered), timed("routing", routing.gather)
    )
    ANALYSES["embedding"] = embedding._replace(
        analyse=timed("graph and embedding", embedding.analyse)
    )
    close_window.graph_of = timed("graph and embedding", close_window.graph_of)
    print(
        "| Devices | Rows | Routing s | Writing s | Graph, embedding s | MB | JSON s"
        " | MB of routes | MB sent |"
    )
    for devices in options.devices:
        measure(devices, options.days, options.gateways, options.topics)
