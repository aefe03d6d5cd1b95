"""What the dtn7 adapter's rule delivers and sends on the public traces, beside the documented rule.

    python -m benchmarks.routing_dtn7 [TRACE...]

Copies are shares of the documented rule's. Repeats go to a peer that has had the bundle before.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.routing import DATA, MESSAGES, TRACES
from mobstream.routing.dtn7_simulator import through_dtn7
from mobstream.routing.simulator import score
from mobstream.study.contacts import read_contacts
from mobstream.study.routing import Trial
from tests.support.field import IN_CLEAR, InProcessSite

if __name__ == "__main__":
    print("| Trace | Delivery, in points | Copies | With repeats |")
    for name in sys.argv[1:] or TRACES:
        events, zone = TRACES[name]
        with tempfile.TemporaryDirectory() as folder:
            site = InProcessSite(Path(folder), IN_CLEAR, "analyses=routing", f"timezone={zone}")
            site.replay(events(DATA)).close()
            trial = Trial(read_contacts(folder, days=100), MESSAGES)
        arrivals, repeats = through_dtn7(trial.trace, trial.messages, trial._routes)
        ours, adapter = trial.ours(), score(arrivals, trial.messages)
        sent = adapter.transmissions + repeats.sum() / len(trial.messages.born)
        print(
            f"| {name} | {100 * (adapter.delivery - ours.delivery):+.1f}"
            f" | {adapter.transmissions / ours.transmissions:.2f}"
            f" | {sent / ours.transmissions:.1f} |",
            flush=True,
        )
