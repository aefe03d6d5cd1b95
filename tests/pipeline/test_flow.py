import re
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

from mobstream.journal.config import ALERTMANAGER, MQTT, WEBHOOK
from mobstream.pipeline import flow, steps
from mobstream.pipeline.close_window import ANALYSES
from mobstream.pipeline.cluster import shard_keys
from mobstream.pipeline.flow import build
from mobstream.pipeline.site import Deployment
from mobstream.pipeline.steps import WatermarkStep
from tests.conftest import ROOT


def test_step_ids_are_those_of_the_stored_format():
    steps = build(Deployment({}, (), Path()), print).flow.substeps
    stateful = {
        step.step_id for step in steps if type(step).__name__ in ("input", "stateful_batch")
    }
    assert stateful == {
        f"mobstream.{name}" for name in ("journal", "locate", "news", "watch", "window", "closed")
    }


def test_the_window_steps_snapshot_is_that_of_the_stored_format():
    stored = {
        "zone": "UTC",
        "window_ms": 1000,
        "grace_ms": 0,
        "reach_ms": {"assoc": 1000},
        "publish": True,
        "provisional_ms": 0,
        "unscored_hour": 0,
        "last_hour": 0,
        "closed_until": 5000,
        "reopened_until": 0,
        "waiting": {(5000, 6000)},
    }
    assert WatermarkStep(stored).snapshot() == stored


def test_the_picture_names_every_step_and_analysis_and_is_the_manuals_too():
    picture = flow.__doc__.split("\n\n")[1]
    steps = build(Deployment({}, (), Path()), print).flow.substeps
    threads = {"intake", "scheduler", MQTT, WEBHOOK, ALERTMANAGER}
    named = {step.step_name for step in steps} | set(ANALYSES) | threads
    assert set(re.findall(r"`(\w+)`", picture)) == named
    assert picture in (ROOT / "docs" / "development" / "architecture.md").read_text()


def test_bytewax_can_still_be_asked_where_it_places_a_key():
    keys = shard_keys(("north", "south"), 3)
    assert [len(set(keys[site])) for site in ("north", "south")] == [3, 3]


def test_a_clock_that_jumps_ahead_during_a_poll_does_not_put_a_source_to_sleep(field, monkeypatch):
    now = datetime(2025, 1, 6, tzinfo=UTC)
    monkeypatch.setattr(steps, "datetime", SimpleNamespace(now=lambda _zone: now))
    site = SimpleNamespace(progress=field().progress, all_closed=threading.Event(), active_at=0)
    source = steps.ClosedWindows.follower(None, site, 0)
    assert source.next_batch() == []
    assert now < source.next_awake() < now + timedelta(seconds=1)
    now += timedelta(days=1)
    assert (source.next_batch(), source.next_awake()) == ([], None)
