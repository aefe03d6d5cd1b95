import fcntl
import os
import pickle

import pytest

from tests.conftest import missing
from tests.support.chaos import CalmRun, Trial
from tests.support.processes import MOSQUITTO


@pytest.fixture(scope="session")
def calm_run(tmp_path_factory):
    """Made once, by the first of pytest's workers that needs it."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with (shared / "calm.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (file := shared / "calm.pickle").exists():
            file.write_bytes(pickle.dumps(CalmRun(tmp_path_factory.mktemp("calm"))))
        return pickle.loads(file.read_bytes())


@pytest.fixture
def trial(tmp_path, calm_run):
    if not MOSQUITTO:
        missing("Mosquitto is not installed; on Debian, apt-get install mosquitto")
    with Trial(tmp_path, calm_run) as trial:
        yield trial
