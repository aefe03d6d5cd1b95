import itertools
import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support import clocks
from tests.support.field import InProcessSite
from tests.support.processes import MOBSTREAM, MOSQUITTO, Mosquitto, Service, Subscriber

ROOT = Path(__file__).parent.parent
os.environ["MOBSTREAM_HTTP_PORT"] = "0"  # No service of the tests takes the usual port.
# The Makefile installs no bytecode. Unless Python may cache it, each of the hundreds of processes
# that the tests start compiles every library again, which takes four times as long as loading it.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def missing(reason):
    """Skip a test that lacks something, except in CI, which must have everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("MOBSTREAM_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        missing(f"no public traces in {folder}; set MOBSTREAM_DATA to their folder")
    return folder


@pytest.fixture
def field(tmp_path):
    """Makes in-process sites."""
    made = []

    def make(*settings, **files):
        made.append(InProcessSite(tmp_path / f"field{len(made)}", *settings, **files))
        return made[-1]

    yield make
    for site in made:
        site.close()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_mosquitto(tmp_path, cleanup):
    if not MOSQUITTO:
        missing("Mosquitto is not installed; on Debian, apt-get install mosquitto")

    def start(*config):
        server = Mosquitto(tmp_path / "mosquitto", *config)
        cleanup.callback(server.stop)
        return server

    return start


@pytest.fixture
def mosquitto(start_mosquitto):
    return start_mosquitto()


@pytest.fixture
def subscriber(mosquitto, cleanup):
    return cleanup.enter_context(closing(Subscriber(mosquitto.port)))


@pytest.fixture
def start(tmp_path, cleanup):
    """Starts a process that is ended with the test."""
    numbers = itertools.count()

    def start(*command, **more):
        process = Service(command, tmp_path / f"process{next(numbers)}.log", **more)
        cleanup.callback(process.kill)
        return process

    return start


@pytest.fixture
def service(tmp_path, mosquitto, start):
    """Starts `mobstream run` on the test's broker and folder `data`, and waits until it listens."""

    def run(*settings, **more):
        options = [word for setting in settings for word in ("--set", setting)]
        command = [*MOBSTREAM, "run", "--broker", mosquitto.url, "--data", tmp_path / "data"]
        return start(*command, *options, **more).wait_for("listening on")

    return run


@pytest.fixture
def wrong_clock(tmp_path):
    if not clocks.LIBRARY:
        missing("libfaketime is not installed; on Debian, apt-get install faketime")
    return clocks.WrongClock(tmp_path / "clock")


def pytest_make_parametrize_id(val):
    """Gzip stamps the time into its bytes, which would give each test worker other ids."""
    return "bytes" if isinstance(val, bytes) else None
