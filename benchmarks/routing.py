"""The published routes against PRoPHET on the public traces, through the product itself.

    python -m benchmarks.routing [--keep DIR] [--all-policies] [--away SHARE] [TRACE...]

Each trace is replayed into a data directory, with its local days, and judged by `Trial`.
"""

import argparse
import os
import random
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from mobstream.study.contacts import read_contacts
from mobstream.study.routing import Trial, shown
from tests.support import traces
from tests.support.field import IN_CLEAR, InProcessSite

DATA = Path(os.environ.get("MOBSTREAM_DATA", "../shared/data"))
TRACES = {
    "cambridge": (traces.cambridge, "Europe/London"),
    "nccu": (traces.nccu, "Asia/Taipei"),
    "high_school": (traces.high_school, "Europe/Paris"),
    "workplace": (traces.workplace, "UTC"),
    "hyccups": (traces.hyccups, "Europe/Bucharest"),
    "studentlife": (traces.studentlife, "America/New_York"),
}
MESSAGES = 20_000
SLACKS = 0.8 ** np.exp(np.arange(-3, 3, 0.25))


def at_equal_delivery(trial, theirs):
    """Our share of their transmissions with one slack throughout, between the two nearest tried."""
    below = None
    for slack in SLACKS:
        ours = trial.ours(slack)
        if ours.delivery >= theirs.delivery:
            ends = [ours if below is None else below, ours]
            sent = np.interp(
                theirs.delivery, *np.array([(e.delivery, e.transmissions) for e in ends]).T
            )
            return sent / theirs.transmissions
        below = ours
    return np.inf


def with_absences(events, share):
    """Each device is away on that share of the days, drawn at random."""

    @cache
    def about(device, day):
        return random.Random(f"{device} {day}").random() >= share

    return [
        event
        for event in events
        if all(
            about(event[end], event["ts"] // 86400) for end in ("device", "peer") if end in event
        )
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", default=list(TRACES))
    parser.add_argument("--keep", type=Path, help="keep the data directories here, and reuse them")
    parser.add_argument("--all-policies", action="store_true")
    parser.add_argument("--away", type=float, default=0, help=with_absences.__doc__)
    options, shares = parser.parse_args(), []
    print("| Trace | PRoPHET delivers | At equal delivery | Points | Transmissions | Load |")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.traces:
            if not (folder := Path(options.keep or scratch) / name).exists():
                events, zone = TRACES[name]
                site = InProcessSite(folder, IN_CLEAR, "analyses=routing", f"timezone={zone}")
                site.replay(with_absences(events(DATA), options.away)).close()
            trial = Trial(read_contacts(folder, days=100), MESSAGES)
            ours, theirs = trial.ours(), trial.prophet()
            shares.append(at_equal_delivery(trial, theirs))
            print(
                f"| {name} | {theirs.delivery:.1%} | {shares[-1]:.2f}"
                f" | {100 * (ours.delivery - theirs.delivery):+.1f}"
                f" | {ours.transmissions / theirs.transmissions:.2f}"
                f" | {ours.load / theirs.load:.2f} |"
            )
            for row in shown(trial.compare()) if options.all_policies else ():
                print("   ", *row, sep=" | ")
    print(f"geometric mean at equal delivery: {np.exp(np.log(shares).mean()):.3f}")


if __name__ == "__main__":
    main()
