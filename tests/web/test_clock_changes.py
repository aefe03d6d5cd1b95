"""The dashboard in the hours that daylight saving repeats and skips."""

import re
from contextlib import closing
from datetime import datetime

import pytest

from tests.support.field import InProcessSite, stay
from tests.web.site import Pages

FIRST, SECOND = "2025-10-26T02:00:00+02:00", "2025-10-26T02:00:00+01:00"


@pytest.fixture(scope="module")
def get(tmp_path_factory):
    """Three devices are present in the first 02:00 to 03:00, and seven in the second."""
    events = [
        stay(datetime.fromisoformat(start).timestamp(), f"{count}-{n}", "A", 3500)
        for start, count in ((FIRST, 3), (SECOND, 7))
        for n in range(count)
    ]
    folder = tmp_path_factory.mktemp("clocks") / "data"
    with closing(InProcessSite(folder, "timezone=Europe/Berlin", "window.length=1h")) as site:
        site.replay(events)
        with closing(Pages(site)) as pages:
            yield pages


def devices(page):
    return int(re.search(r"<dt>Devices</dt>\s*<dd>(\d+)", page)[1])


def test_the_time_box_shows_the_first_of_a_repeated_hour_and_an_offset_either(get):
    assert devices(get("/?at=2025-10-26T02:30")) == 3
    assert devices(get("/?at=2025-10-26T02:30%2B02:00")) == 3
    assert devices(get("/?at=2025-10-26T02:30+01:00")) == 7


@pytest.mark.parametrize("path", ["/", "/map"])
def test_the_time_box_moves_on_from_a_skipped_hour(get, path):
    assert 'value="2025-03-30T03:30"' in get(f"{path}?at=2025-03-30T02:30")


def test_the_pages_own_links_reach_both_hours(get):
    assert {devices(get(link)) for link in get("/").part("people").links()} >= {3, 7}
    bars = get("/windows").part("nodes").links()
    assert {devices(get(link)) for link in bars} >= {3, 7}
