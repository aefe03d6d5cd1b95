import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from mobstream.pipeline.health import StatusCollector, summarise_rooms
from mobstream.results.query import RowFilter
from mobstream.status import LARGEST_ROOMS, MOST_ROOMS
from mobstream.web.access import Access
from mobstream.web.metrics import HELP, exposition
from mobstream.web.requests import SiteSource
from mobstream.web.view import View
from tests.conftest import ROOT, missing
from tests.support.field import at, join, lines
from tests.support.processes import request, wait_until
from tests.web.site import small_site

PROMETHEUS, GRAFANA = ROOT / "deploy" / "prometheus", ROOT / "deploy" / "grafana" / "mobstream.json"


@pytest.fixture
def promtool():
    folders = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    if not (program := shutil.which("promtool", path=folders)):
        missing("promtool is not installed; .ci/run shows how to unpack Debian's")

    def run(*arguments, **more):
        done = subprocess.run([program, *arguments], capture_output=True, text=True, **more)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_promtool_accepts_the_metrics_of_a_running_service(promtool, tmp_path, service, mosquitto):
    small_site(tmp_path / "data").close()
    running = service()
    events = [join(at("00:10", 2), n, "A") for n in range(6)]
    mosquitto.publish([lines([*events, join(at("00:15", 2), 0, "A")])])

    def complete():
        text = request(f"{running.url}/metrics").text
        return 'mobstream_devices{level="site",place="campus",site="campus"} 6.0' in text and text

    text = wait_until(complete, "the devices to be counted")
    absent = {"usual_devices", "usual_people", "remarks_total", "capacity"}
    assert set(re.findall(r"(?m)^mobstream_(\w+)", text)) == set(HELP) - absent
    promtool("check", "metrics", input=text)


def test_rooms_have_the_figures_that_an_aggregate_reader_of_the_api_gets(field):
    inventory = "ap,building,room,capacity\nA,hall,a,6\nA2,hall,a,6\nB,hall,b,1\nC,hall,c,\n"
    site = field(inventory=inventory, live=True)
    aps = ["A"] * 7 + ["A2"] + ["B"] * 2 + ["C"] * 5
    site.publish(*(join("09:00", f"d{n}", ap) for n, ap in enumerate(aps)))
    site.publish(*(join("09:20", f"d{n}", ap) for n, ap in enumerate(aps)))
    status = json.loads(json.dumps(StatusCollector(site.archive, site.settings).take()))
    found = {
        (sample.name.removeprefix("mobstream_"), sample.labels.get("place")): sample.value
        for family in text_string_to_metric_families(exposition([status]).decode())
        for sample in family.samples
    }
    view = View(SiteSource(site.data.path, site.settings, ()))
    with closing(view.archive):
        rows = view.rows(RowFilter("occupancy"), Access.AGGREGATES).to_pylist()
    for row in rows:
        if row["level"] != "ap" and row["ts"] == found["occupancy_timestamp_seconds", None] * 1000:
            for name in ("people", "usual_people", "capacity"):
                assert found.get((name, row["place"])) == row[name]
    # The eighth person is left out of room a, and room b is over capacity with too few to show.
    assert [found.get(("people", f"hall/{room}")) for room in "abc"] == [7, None, 5]
    assert (found["rooms", None], found["rooms_over_capacity", None]) == (3, 1)


def test_the_largest_rooms_are_listed_and_a_bounded_number_of_others():
    rooms = [
        {"place": f"r{n}", "people": 5, "usual_people": 5, "capacity": n, "unusual": None}
        for n in range(1, 3001)
    ]
    summary = summarise_rooms(rooms)
    seats = [*range(3000, 3000 - LARGEST_ROOMS, -1), 4, 3, 2, 1]
    assert [room[3] for room in summary["listed"]] == seats
    assert summary["over_capacity"] == 4
    summary = summarise_rooms([room | {"unusual": "low"} for room in rooms])
    assert (len(summary["listed"]), summary["low"], summary["high"]) == (MOST_ROOMS, 3000, 0)


def test_promtool_accepts_the_rules_and_they_fire(promtool):
    promtool("check", "config", "--syntax-only", PROMETHEUS / "prometheus.yml")
    promtool("check", "rules", PROMETHEUS / "rules.yml")
    promtool("test", "rules", Path(__file__).with_name("rules_test.yml"))


def test_promtool_accepts_the_queries_of_the_grafana_dashboard(promtool, tmp_path):
    queries = [t["expr"] for p in json.loads(GRAFANA.read_text())["panels"] for t in p["targets"]]
    rules = [{"record": f"query_{n}", "expr": query} for n, query in enumerate(queries)]
    (file := tmp_path / "rules.yml").write_text(
        yaml.dump({"groups": [{"name": "a", "rules": rules}]})
    )
    promtool("check", "rules", file)


def test_the_rules_and_the_dashboard_name_only_metrics_that_exist():
    text = (PROMETHEUS / "rules.yml").read_text() + GRAFANA.read_text()
    assert set(re.findall(r"mobstream_(\w+)", text)) <= set(HELP)


def test_every_metric_is_documented():
    page = (ROOT / "docs" / "reference" / "http.md").read_text()
    assert [name for name in HELP if f"`{name}`" not in page] == []
