"""How soon live alerts follow faults of APs and feeds, and how many come with no fault.

python -m benchmarks.live_alerts [FIRST_SEED]
"""

import copy
import random
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

from tests.support import faults
from tests.support.field import InProcessSite, seconds
from tests.support.injections import DAY_S, HOUR_S, black_out, campus

BUSY = 15
WITHIN_MIN = 15
DAYS = 19


def alerts_of(trace, inventory):
    with tempfile.TemporaryDirectory() as folder:
        site = InProcessSite(Path(folder) / "site", inventory=inventory, live_only=True)
        with closing(site):
            rows = site.replay(trace.events()).rows("alerts")
    return [row for row in rows if row["severity"] != "info"]


def plant(trace, kind, day, chance):
    """Returns when it begins."""
    loads = Counter()
    while max(loads.values(), default=0) < BUSY:
        hour = round(chance.uniform(9, 16), 2)
        loads = faults.loads(trace, day, hour)[0]
    ap = chance.choice([ap for ap, count in loads.items() if count >= BUSY])
    if kind == "building dies":
        building = ap.split("-")[0] + "-"
        black_out(trace, day, hour, 3, lambda event: event.get("ap", "").startswith(building))
    elif kind == "feed dies":
        black_out(trace, day, hour := round(chance.uniform(0, 20), 2), 3)
    elif kind == "crowd":
        faults.crowd(trace, day, hour, ap, 4 * max(loads.values()))
    else:
        faults.kill_ap(trace, day, hour, 3, ap, clients_roam="roam" in kind)
    return day * DAY_S + hour * HOUR_S


def main(first_seed=101):
    kinds = ("AP dies", "AP dies, clients roam", "building dies", "feed dies", "crowd")
    delays, counts, calm = defaultdict(list), defaultdict(list), Counter()
    for seed, devices in enumerate((200, 200, 600, 600), first_seed):
        clean, chance = campus(devices, DAYS, seed), random.Random(seed)
        inventory, days = clean.inventory if seed % 2 else None, list(clean.days)
        calm.update(alert["kind"] for alert in alerts_of(clean, inventory))
        calm["device-days"] += len(clean.device_days())
        for kind in kinds:
            trace = copy.copy(clean)
            trace.days = {day: list(events) for day, events in clean.days.items()}
            begins = [plant(trace, kind, day, chance) for day in days[7:] if (day + 3) % 7 < 5]
            found = [seconds(a["ts"]) for a in alerts_of(trace, inventory) if a["about"] == "site"]
            for start in begins:
                after = [(ts - start) / 60 for ts in found if -60 <= ts - start < 4 * HOUR_S]
                delays[kind].append(min(after, default=float("inf")))
                counts[kind].append(len(after))
        faults.holiday(clean, days[16], like=days[13])
        found = [seconds(a["ts"]) // DAY_S for a in alerts_of(clean, inventory)]
        counts["holiday"].append(found.count(days[16]))
    print("| Fault | Trials | Within 15 min | Median delay | Trials with more than one warning |")
    print("|---|---|---|---|---|")
    for kind, times in delays.items():
        soon, many = sum(t <= WITHIN_MIN for t in times), sum(n > 1 for n in counts[kind])
        print(f"| {kind} | {len(times)} | {soon} | {median(times):.0f} min | {many} |")
    device_days = calm.pop("device-days")
    false_alarms = ", ".join(f"{count} `{kind}`" for kind, count in calm.items()) or "none"
    print(f"\nWarnings with no fault, in {device_days:,} device-days: {false_alarms}.")
    print(f"On each of four holidays: {', '.join(map(str, counts['holiday']))}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
