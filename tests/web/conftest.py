import os
from contextlib import closing

import pytest

from tests.conftest import missing
from tests.support.browser import CHROMIUM, Browser
from tests.support.processes import MOBSTREAM, NGINX, Nginx, Service
from tests.web.site import AGGREGATES, DEVICES, Pages, small_site


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Tests must leave it as it is."""
    with closing(small_site(tmp_path_factory.mktemp("web") / "data")) as made:
        yield made


@pytest.fixture(scope="session")
def served(site):
    """`mobstream serve` over `site`, with one token from a file and one from the environment."""
    (file := site.data.path.parent / "token").write_text(f"{AGGREGATES}\n")
    command = [*MOBSTREAM, "serve", "--data", site.data.path, f"--set=http.token_file={file}"]
    environment = os.environ | {"MOBSTREAM_HTTP_DEVICE_TOKEN": DEVICES}
    service = Service(command, file.with_name("log"), env=environment)
    try:
        yield service
        service.stop()
        assert AGGREGATES not in service.log
        assert DEVICES not in service.log
        assert "sign-in=" not in service.log
    finally:
        service.kill()


@pytest.fixture
def nginx(tmp_path, cleanup):
    """Starts nginx in front of a service."""
    if not NGINX:
        missing("nginx is not installed; on Debian, apt-get install nginx-light")
    return lambda *target: cleanup.enter_context(closing(Nginx(tmp_path / "nginx", *target)))


@pytest.fixture
def pages_of(cleanup):
    return lambda *arguments: cleanup.enter_context(closing(Pages(*arguments)))


@pytest.fixture
def browser(tmp_path):
    if not CHROMIUM:
        missing("Chromium is not installed; on Debian, apt-get install chromium")
    with closing(Browser(tmp_path / "chromium")) as opened:
        yield opened
