import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from mobstream.web.metrics import HELP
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
    absent = {"usual_devices", "usual_people", "remarks_total"}
    assert set(re.findall(r"(?m)^mobstream_(\w+)", text)) == set(HELP) - absent
    promtool("check", "metrics", input=text)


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
    page = (ROOT / "docs" / "http.md").read_text()
    assert [name for name in HELP if f"`{name}`" not in page] == []
