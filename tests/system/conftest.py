import pytest

from tests.conftest import missing
from tests.support.chaos import Trial
from tests.support.processes import MOSQUITTO


@pytest.fixture
def trial(tmp_path):
    if not MOSQUITTO:
        missing("Mosquitto is not installed; on Debian, apt-get install mosquitto")
    with Trial(tmp_path) as trial:
        yield trial
