"""Fifty `kill -9`s, aimed in turn at start, ingest, close and publishing.

Then fifteen more, beside late events, clock jumps and damage. Needs Mosquitto and libfaketime.

python -m benchmarks.chaos [SEED]
"""

import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support.chaos import CalmRun, Trial
from tests.support.mishaps import endure
from tests.support.processes import Mosquitto, Subscriber

KILLS, KILLS_WITH_MISHAPS = 50, 15

if __name__ == "__main__":
    seed = int(sys.argv[1]) if sys.argv[1:] else 1
    with (
        tempfile.TemporaryDirectory() as folder,
        Trial(Path(folder), CalmRun(Path(folder), 200, days=8, seed=seed, window="2h")) as trial,
    ):
        hits = trial.kill_repeatedly(KILLS)
        trial.start()
        repeats = trial.check()
        windows = len(trial.subscriber.rows("windows"))
    print(f"{KILLS} kills; those that landed where aimed: {hits}")
    print(f"All tables equal the undisturbed run's, and all {windows} windows were received.")
    print(f"{repeats} messages came again with their id; {trial.repeated_positions} under another.")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        broker = Mosquitto(Path(folder, "mosquitto"))
        cleanup.callback(broker.stop)
        subscriber = cleanup.enter_context(closing(Subscriber(broker.port)))
        size = {"kills": KILLS_WITH_MISHAPS, "devices": 200, "days": 8}
        cut = endure(Path(folder), broker, subscriber, cleanup, seed=seed, **size)
    print(f"With {len(cut)} files cut short, the window tables equal a clean replay's.")
