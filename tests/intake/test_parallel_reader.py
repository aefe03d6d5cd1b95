import gzip
import json
import threading

import pytest

from mobstream.intake import parallel_reader
from mobstream.intake.feed_config import NATIVE, feed_named
from mobstream.intake.replay import Replay
from mobstream.simulate import Scenario, Simulation


@pytest.fixture
def files(tmp_path):
    """Lines of JSON with a broken one, a gzipped array, a CSV, and a file that is no events."""
    one, two = (b"".join(day.json_lines(999)) for day in Simulation(Scenario(30, 2, 4)).days())
    array = json.dumps(list(map(json.loads, two.splitlines()[:300])), indent=0).encode()
    content = {
        "a.jsonl": one + b'{"type": oops}\n' + two,
        "b.json.gz": gzip.compress(array),
        "c.csv": b"type,ts,device,ap\nassoc,1736154000,only-here,annex\n",
        "d.txt": b"hello\n",
    }
    for name, body in content.items():
        (tmp_path / name).write_bytes(body)
    return [tmp_path / name for name in content]


def replayed(site, files):
    replay = Replay(files, feed_named(NATIVE, site.settings), site.settings, site.data.path)
    replay.run(site.journal, site.ids, threading.Event())
    return replay.tally


@pytest.mark.parametrize("cores", [2, 3])
def test_several_readers_give_what_one_does(field, files, monkeypatch, cores):
    alone, shared = field("analyses="), field("analyses=")
    expected = replayed(alone, files)
    monkeypatch.setattr(parallel_reader, "LEAST_SHARE_BYTES", 1000)
    monkeypatch.setattr(parallel_reader, "CORES", cores)
    tally = replayed(shared, files)
    assert (expected.readers, tally.readers) == (1, cores)
    assert (tally.events, tally.rejects, tally.faults) == (
        expected.events,
        expected.rejects,
        expected.faults,
    )
    assert (sum(tally.rejects.values()), len(tally.faults)) == (1, 1)
    assert shared.catch_up().text("events") == alone.catch_up().text("events")
    assert shared.tables() == alone.tables()
