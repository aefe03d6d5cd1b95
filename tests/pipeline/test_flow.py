from pathlib import Path

from mobstream.pipeline.cluster import Deployment
from mobstream.pipeline.flow import build
from mobstream.pipeline.steps import WatermarkStep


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
