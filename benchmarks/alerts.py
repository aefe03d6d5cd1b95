"""Recall and false alarms of all alerts together, on injections into raw events.

    python -m benchmarks.alerts [PART ...]

The parts are studentlife, visits, campus, messy, school, lasting, outages and other.
Each trace runs through a whole site at default settings. An injection is found if any alert names
its device on its day. benchmarks/alerts_cost.py measures time and memory.
"""

import gzip
import os
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.alerts_peers import half_space_trees
from tests.support import injections, traces
from tests.support.campus import replay, simulate
from tests.support.field import InProcessSite, seconds
from tests.support.injections import DAY_S, KINDS, SWAP, Trace, black_out, campus, inject

DATA = Path(os.environ.get("MOBSTREAM_DATA", Path(__file__).parents[2] / "shared" / "data"))
SEEDS = (101, 102, 103)
WEEK, SHARE, BUDGET = 7, 0.08, 0.01
EASTERN_H = -4


@dataclass
class Outcome:
    trace: Trace
    devices: dict
    """The kinds of alert for each (day, device)."""
    site: list
    mobility: dict

    def untouched(self, after_days):
        """A planted mover is untouched, so its alert counts as a false one."""
        first = list(self.trace.days)[after_days]
        touched = self.trace.injected.keys() | self.trace.hit
        return {key for key in self.trace.device_days() - touched if key[0] >= first}


def run(trace, inventory=False):
    def day(row):
        return int(seconds(row["window"]) // DAY_S)

    with tempfile.TemporaryDirectory() as folder:
        aps = trace.inventory if inventory else None
        site = InProcessSite(Path(folder) / "site", "analyses=alerts", inventory=aps).replay(
            trace.events()
        )
        alerts, nodes = site.rows("alerts"), site.rows("nodes")
        site.close()
    mobility = {(day(row), row["device"]): row["mobility"] or 0 for row in nodes}
    names, devices = {name for _, name in mobility}, defaultdict(list)
    for row in alerts:
        if row["subject"] in names:
            devices[day(row), row["subject"]].append(row["kind"])
    about_site = [(day(row), row["kind"]) for row in alerts if row["subject"] not in names]
    return Outcome(trace, dict(devices), about_site, mobility)


def report(name, outcomes, after_days=WEEK, peers=True):
    """The peers get the threshold that meets the budget in hindsight, which favours them."""
    found, total, false = defaultdict(Counter), Counter(), Counter()
    for outcome in outcomes:
        untouched, injected = outcome.untouched(after_days), outcome.trace.injected
        flagged = {"mobstream": outcome.devices}
        if peers:
            scores = {"HalfSpaceTrees": half_space_trees(outcome.trace), "drift": outcome.mobility}
            for peer, score in scores.items():
                limit = np.quantile([score.get(key, 0) for key in untouched], 1 - BUDGET)
                flagged[peer] = {key for key, value in score.items() if value > limit}
        for method, keys in flagged.items():
            found[method].update(kind for key, kind in injected.items() if key in keys)
        total.update(injected.values())
        alerted = untouched & outcome.devices.keys()
        false.update(days=len(untouched), all=len(alerted))
        false.update(movers=len(alerted & outcome.trace.movers))
    print(
        f"{name}: alerts on {false['all'] / false['days']:.2%} of {false['days']:,} untouched"
        f" device-days, {false['movers'] / false['days']:.2%} being movers"
    )
    for method, counts in found.items() if total else ():
        recalls = (f"{k} {counts[k] / total[k]:.1%} of {total[k]}" for k in sorted(total))
        print(f"  {method:15}", ", ".join(recalls), flush=True)


def students():
    return Trace.of(traces.studentlife(DATA), EASTERN_H)


def studentlife():
    report("StudentLife", [run(inject(students(), seed, WEEK, SHARE, KINDS)) for seed in SEEDS])
    report("StudentLife as it is", [run(students())], peers=False)


def visits():
    made = (injections.inject_visits(students(), seed, WEEK, SHARE) for seed in SEEDS)
    report("StudentLife, visits", map(run, made), peers=False)


def messy():
    """The window detectors alone, on campuses of 800 people that are fed as RADIUS."""
    for seed in SEEDS[:2]:
        with tempfile.TemporaryDirectory() as folder:
            made = simulate(Path(folder), "--people=800", "--days=42", f"--seed={seed}")
            alerts = replay(made, "data", "analyses=alerts").table("found_alerts")
        counts = alerts.groupby(["severity", "kind"]).size().to_dict()
        print(f"Messy campus, seed {seed}: {counts}")
        print(f"  highest scores {alerts.groupby('kind').score.max().round(1).to_dict()}")


def simulated():
    for devices, days, seeds in ((50, 42, SEEDS), (200, 21, SEEDS), (2000, 12, SEEDS[:1])):
        for inventory in (False, True):
            made = (inject(campus(devices, days, s), s, WEEK, SHARE, KINDS) for s in seeds)
            name = f"{devices} devices, {days} days, {'an' if inventory else 'no'} inventory"
            report(name, (run(trace, inventory) for trace in made), peers=inventory)


def school():
    events = traces.high_school(DATA)
    made = (inject(Trace.of(events), seed, 1, SHARE, [SWAP]) for seed in range(101, 111))
    report("High school", map(run, made), after_days=1)


def lasting():
    """Every later day of a swap counts as untouched."""
    for name, trace in (("StudentLife", students()), ("Campus", campus(200, 21, SEEDS[0]))):
        days, rng, used = list(trace.days), np.random.default_rng(SEEDS[0]), set()
        for index in range(WEEK, 2 * WEEK):
            counts = trace.counts(days[index])
            free = sorted(n for n in counts.keys() - used if counts[n] >= injections.LEAST_EVENTS)
            for pair in rng.permutation(free)[: len(counts) // 50 * 2 or 2].reshape(-1, 2).tolist():
                injections.swap(trace, days[index:], *pair)
                used.update(pair)
        outcome = run(trace)
        report(f"{name}, swaps that last", [outcome], peers=False)
        again = sum(day > first and name == device for first, device in trace.injected
                    for day, name in outcome.devices if day <= first + WEEK)  # fmt: skip
        print(f"  {again} more alerts on those devices in the week after")


def outages():
    """Each loses six hours from 09:00, on a day of its own."""
    places = {
        "a fifth of APs": lambda event: event.get("ap", "").endswith(("1f-02", "0f-03", "2f-01")),
        "a building": lambda event: event.get("ap", "").startswith("hall1-"),
        "the feed": lambda event: True,
    }
    town = {"half the town": lambda event: event["lon"] < -72.289, "the feed": lambda event: True}
    for name, trace, kinds, inventory in (
        ("Campus, no inventory", campus(600, 18, SEEDS[0]), places, False),
        ("Campus, an inventory", campus(600, 18, SEEDS[1]), places, True),
        ("StudentLife", students(), town, False),
    ):
        days = dict(zip(kinds, np.array(list(trace.days))[[8, 14, 16]].tolist(), strict=False))
        for kind, lost in kinds.items():
            black_out(trace, days[kind], 9, 6, lost)
        outcome = run(trace, inventory)
        for kind, day in days.items():
            hit = {key for key in trace.hit if key[0] == day}
            causes = Counter(found for when, found in outcome.site if when == day)
            share = len(hit & outcome.devices.keys()) / len(hit)
            print(f"{name}, {kind}: {share:.1%} of {len(hit)} devices alerted; {dict(causes)}")


def other():
    """False alarms on traces with nothing injected."""

    def rows(path, separator=None):
        with gzip.open(DATA / "traces" / path, "rt") as text:
            return [line.strip().split(separator) for line in text]

    def met(a, b, start_s, duration_s):
        event = {"type": "contact", "ts": start_s, "device": a, "peer": b}
        return event | {"duration_s": min(max(duration_s, 1), DAY_S)}

    nccu = 1418767200
    contacts = {
        "Workplace": [
            met(a, b, 1372032000 + int(t), 20) for t, a, b in rows("sp_workplace2013/InVS13.dat.gz")
        ],
        "NCCU": [
            met(a, b, nccu + float(start) / 1000, (float(end) - float(start)) / 1000)
            for a, b, start, end in rows("nccu/nccu_contacts.dat.gz")
        ],
        "UPB": [
            met(a, b, int(start) / 1000, int(length) / 1000)
            for a, b, start, length in rows("upb_hyccups2012/full_output.txt.gz", ",")
        ],
    }
    for name, events in contacts.items():
        report(name, [run(Trace.of(events))], after_days=1, peers=False)


PARTS = {"studentlife": studentlife, "visits": visits, "campus": simulated, "messy": messy}
PARTS |= {"school": school, "lasting": lasting, "outages": outages, "other": other}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
