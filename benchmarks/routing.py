"""The published routes against PRoPHET on the public traces, through the product itself.

    python -m benchmarks.routing [--keep DIR] [--all-policies] [--fit] [TRACE...]

Each trace is replayed into a data directory, with its local days, and judged by `Trial`.
"""

import argparse
import os
import random
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np

from mobstream.routing.adaptive import RULE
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
AWAY = 0.3
LIMITS = {"buffer": 20, "capacity": 5, "messages": 3000}
RULES = [
    RULE._replace(meeting=meeting, fading_h=fading_h, copies_power=power)
    for meeting, fading_h, power in product((0.4, 1.0), (4.0, 8.0, 16.0), (0.4, 0.7))
]


def at_equal_delivery(run, theirs, slack):
    """Our share of their transmissions with one slack throughout, between the two nearest tried."""
    tried = [run(slack)]
    step = 0.85 if tried[0].delivery < theirs.delivery else 1 / 0.85
    for _ in range(40):
        tried.append(run(slack := slack * step))
        delivery, sent = np.array(sorted((t.delivery, t.transmissions) for t in tried[-2:])).T
        if delivery[0] <= theirs.delivery <= delivery[1]:
            return np.interp(theirs.delivery, delivery, sent) / theirs.transmissions
    return np.inf


def against(ours, theirs):
    return 100 * (ours.delivery - theirs.delivery), ours.transmissions / theirs.transmissions


def figures(contacts):
    """Pairs of points of delivery and shares of transmissions, and a share at equal delivery."""
    trial, limited = Trial(contacts, MESSAGES), Trial(contacts, **LIMITS)
    theirs, refreshed = trial.prophet(), trial.refreshed()
    runs = trial.adaptive, refreshed.adaptive, trial.ours, refreshed.ours
    pairs = [against(run(), theirs) for run in runs]
    pairs += [against(trial.delegation(), theirs), against(limited.adaptive(), limited.prophet())]
    return theirs.delivery, pairs, at_equal_delivery(trial.ours, theirs, 0.8)


def left_out_in_turn(sites):
    """For each trace, the rule that is best on the others, at equal delivery."""
    shares = {}
    for key, contacts in sites.items():
        theirs = (trial := Trial(contacts, 3000)).prophet()
        runs = (partial(trial.adaptive, rule=rule) for rule in RULES)
        shares[key] = np.array([at_equal_delivery(run, theirs, 0.3) for run in runs])
    for name, away in sites:
        best = sum(np.log(each) for key, each in shares.items() if key[0] != name).argmin()
        print(f"{name}, {away:.0%} away: {shares[name, away][best]:.2f} with {RULES[best]}")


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
    parser.add_argument("--fit", action="store_true", help=left_out_in_turn.__doc__)
    options, sites = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        for away, name in product((0, AWAY), options.traces):
            if not (folder := Path(options.keep or scratch) / f"{name}{away}").exists():
                events, zone = TRACES[name]
                site = InProcessSite(folder, IN_CLEAR, "analyses=routing", f"timezone={zone}")
                site.replay(with_absences(events(DATA), away)).close()
            sites[name, away] = read_contacts(folder, days=100)
        if options.fit:
            left_out_in_turn(sites)
        else:
            print_table(sites, options.all_policies)


def print_table(sites, all_policies):
    print(
        "| Trace | PRoPHET delivers | Adaptive rule | Adaptive, refreshed | Table alone"
        " | Table, refreshed | Delegation | Adaptive, with limits |"
        " Table alone, at equal delivery |"
    )
    print("|---" * 9 + "|")
    for away in (0, AWAY):
        shares = []
        for name in (name for name, its in sites if its == away):
            delivery, pairs, equal = figures(sites[name, away])
            shares.append([*(share for _, share in pairs), equal])
            cells = " | ".join(f"{points:+.1f} / {share:.2f}" for points, share in pairs)
            print(f"| {name}{', away' * bool(away)} | {delivery:.1%} | {cells} | {equal:.2f} |")
            for row in shown(Trial(sites[name, away]).compare()) if all_policies else ():
                print("   ", *row, sep=" | ")
        means = " | ".join(f"**{mean:.2f}**" for mean in np.exp(np.log(shares).mean(axis=0)))
        print(f"| **Geometric mean** | | {means} |", flush=True)


if __name__ == "__main__":
    main()
