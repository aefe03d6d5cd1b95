"""The generated references of settings and commands, and the JSON Schemas."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from mobstream.cli.main import parser
from mobstream.model.tables import table_names
from mobstream.settings.declarations import DECLARATIONS
from tests.conftest import ROOT
from tests.support.field import MONDAY, contact, fix, join, scan
from tests.support.processes import exported
from tests.support.vendors import validated
from tools.reference import PUBLISHED, commands, commands_page, documents, generated

SPECTRUM = {"type": "spectrum", "ts": MONDAY, "ap": "a", "start_mhz": 2400, "step_mhz": 0.5}
ROWS_CHECKED = 20


def test_the_generated_files_are_up_to_date():
    files = generated(ROOT / "docs")
    stale = [file.name for file, text in files.items() if file.read_text("utf-8") != text]
    stale += [file.name for file in ROOT.glob("docs/schemas/**/*.json") if file not in files]
    assert not stale, "run `make docs`"


def test_the_reference_has_every_command_and_option_that_help_has():
    sections = dict(re.findall(r"^## `(.*?)`\n(.*?)(?=^## |\Z)", commands_page(), re.M | re.S))
    listed = re.findall(r"^    (\w+)", parser().format_help(), re.MULTILINE)
    assert {name.split()[0] for name in sections} == set(listed)
    for name, command in commands(parser()):
        options = set(re.findall(r"--[\w-]+", command.format_usage()))
        assert options - set(re.findall(r"--[\w-]+", sections[name])) == {
            "--data",
            "--config",
            "--set",
        }
    assert "| `--days D` | to simulate | 14 |" in sections["demo"]


def test_every_setting_has_help_and_one_default():
    for declared in DECLARATIONS.values():
        assert declared.help
        assert not declared.default or declared.when_unset == "none"


def test_the_schemas_are_schemas():
    for schema in documents().values():
        Draft202012Validator.check_schema(schema)


def test_simulated_events_validate(events, validator):
    for kind in ("assoc", "scan", "gps"):
        some = [event for event in events if event["type"] == kind][:200]
        assert some
        validator("events").validate(some)


@pytest.mark.parametrize(
    ("event", "accepted"),
    [
        (join("09:00", "d", "a", ssid="eduroam", rssi=None), True),
        (join("09:00", 7, 8, ts="2025-01-06T09:00:00Z", timeout_s=60), True),
        (scan("09:00", "d", {"a": [-52, -54], "b": -70}), True),
        (fix("09:00", "d", x=1, y=2), True),
        (contact("09:00", "d", "e", 20), True),
        (SPECTRUM | {"dbm": [-92, -91]}, True),
        (SPECTRUM | {"dbm": [-92]}, False),
        (join("09:00", "d", "a", event="roam"), False),
        (join("09:00", "d", "a", type="wifi"), False),
        (join("09:00", "d", None), False),
        (scan("09:00", "d", {}), False),
        (fix("09:00", "d", lat=52.1, y=2), False),
        (contact("09:00", "d", "e", None), False),
    ],
)
def test_the_schema_and_the_intake_agree(event, accepted, validator):
    assert validator("events").is_valid(event) == accepted
    assert validated([event])[0] == accepted


def test_published_messages_validate(site, validator):
    messages = {topic: json.loads(body) for topic, body in site[1]}.values()
    assert {message["table"] for message in messages} == set(PUBLISHED)
    check = validator("messages")
    for message in messages:
        assert message.keys() <= check.schema["properties"].keys()
        check.validate(message | {"rows": message["rows"][:ROWS_CHECKED]})
        assert not check.is_valid(message | {"rows": [{}]})


@pytest.mark.parametrize("table", table_names())
def test_exported_rows_validate(table, site, validator):
    check, rows = validator(f"rows/{table}"), exported(site[0], table).splitlines()
    assert rows
    for row in map(json.loads, rows[:: 1 + len(rows) // ROWS_CHECKED]):
        check.validate(row)
        assert list(row) == check.schema["required"]
