"""What alerts add to a site's processor time, and what those at a close take.

    python -m benchmarks.alerts_cost [DEVICES] [DAYS]

Two sites replay the same simulated days in turn, one with alerts and one without. The detectors
at a close all run from the fifth day.
"""

import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from pathlib import Path

from mobstream.analysis import Analysis
from mobstream.pipeline.close_window import ANALYSES
from mobstream.simulate import Scenario, Simulation
from tests.support.field import InProcessSite

spent = Counter()


def measured(step):
    """Memory is measured in a second call, whose time is set apart."""

    def call(*arguments):
        began = time.process_time()
        result = step(*arguments)
        spent["close"] += (ended := time.process_time()) - began
        tracemalloc.start()
        step(*arguments)
        spent["peak"] = max(spent["peak"], tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        spent["measuring"] += time.process_time() - ended
        return result

    return call


def main(devices=50_000, days=6):
    ANALYSES["alerts"] = Analysis("alerts", *map(measured, ANALYSES["alerts"][1:]))
    scenario = Scenario(devices, days, 101, events_per_device=200, scan_share=0, messy=False)
    with tempfile.TemporaryDirectory() as folder:
        sites = [
            InProcessSite(Path(folder) / "without", "analyses=groups,signals,routing"),
            InProcessSite(Path(folder) / "with"),
        ]
        for day in Simulation(scenario).days():
            lines, taken = b"".join(day.json_lines(100_000)), []
            spent.clear()
            for site in sites:
                began = time.process_time()
                site.replay(lines)
                taken.append(time.process_time() - began - spent["measuring"])
            print(
                f"{day.date}: {day.event_count:,} events in {taken[0]:.2f} s, with alerts"
                f" {taken[1] / taken[0] - 1:+.1%}; at the close {spent['close']:.3f} s"
                f" and {spent['peak'] / 2**20:.0f} MB; {len(sites[1].rows('alerts'))} alerts",
                flush=True,
            )
        for site in sites:
            site.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
