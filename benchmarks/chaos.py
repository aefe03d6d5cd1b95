"""Fifty `kill -9`s, aimed in turn at start, ingest, close and publishing. Needs Mosquitto.

python -m benchmarks.chaos [SEED]
"""

import sys
import tempfile
from pathlib import Path

from tests.support.chaos import Trial

KILLS = 50

if __name__ == "__main__":
    seed = int(sys.argv[1]) if sys.argv[1:] else 1
    with (
        tempfile.TemporaryDirectory() as folder,
        Trial(Path(folder), devices=200, days=8, seed=seed, window="2h") as trial,
    ):
        hits = trial.kill_repeatedly(KILLS)
        trial.start()
        repeats = trial.check()
        windows = len(trial.subscriber.rows("windows"))
    print(f"{KILLS} kills; those that landed where aimed: {hits}")
    print(f"All tables equal the undisturbed run's, and all {windows} windows were received.")
    print(f"{repeats} messages came again with their id; {trial.repeated_positions} under another.")
