import json
from contextlib import closing
from itertools import pairwise

import pytest
from jsonschema import Draft202012Validator

from mobstream.publish.outbox import Outbox
from mobstream.simulate import Scenario, Simulation, write_inventory
from tests.conftest import ROOT
from tests.support.field import InProcessSite, at, fix

DEVICES = ("02:00:5e:10:00:01", "d1", "d2", "d3", "d9")
BUILDINGS = {"hall1": "library", "commons1": "commons"}


@pytest.fixture(scope="session")
def simulation():
    return Simulation(Scenario(devices=20, days=4, seed=1, events_per_device=50, messy=False))


@pytest.fixture(scope="session")
def events(simulation):
    """Those of the simulated campus, under the names that the examples use."""
    text = b"".join(chunk for day in simulation.days() for chunk in day.json_lines(500)).decode()
    for old, new in [*zip(simulation.device_names, DEVICES, strict=False), *BUILDINGS.items()]:
        text = text.replace(old, new)
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="session")
def site(simulation, events, tmp_path_factory):
    """A site that has run live for some days, and what it published. Do not change it."""
    folder = tmp_path_factory.mktemp("manual")
    write_inventory(simulation, folder / "aps.csv")
    inventory = (folder / "aps.csv").read_text()
    for old, new in BUILDINGS.items():
        inventory = inventory.replace(old, new)
    settings = ["privacy.keep_names=" + ",".join(DEVICES[1:])]
    field = InProcessSite(
        folder / "data", *settings, "privacy.min_count=1", inventory=inventory, live=True
    )
    published = []

    def send(messages):
        published.extend(messages)
        return True

    with closing(field):
        # A jump to another continent, for an alert.
        jump = [fix(at(f"13:{m}0", 3), "d8", lat=52 if m < 2 else -34, lon=18) for m in range(5)]
        for start, end in pairwise([0, at("09:00", 3), at("14:00", 3)]):
            timely = [event for event in [*events, *jump] if start <= event["ts"] < end]
            field.publish(*sorted(timely, key=lambda event: event["ts"]))
        field.publish({"type": "a reject"})
        outbox = Outbox(field.archive, field.settings)
        while outbox.send_some(send):
            pass
    return field.data.path, published


@pytest.fixture(scope="session")
def validator():
    """For a file of docs/schemas/, as a user would load it."""

    def load(name):
        schema = json.loads((ROOT / "docs" / "schemas" / f"{name}.json").read_text())
        return Draft202012Validator(schema)

    return load
