import io
import json
from collections import Counter

import pytest

from mobstream.intake import records

OBJECTS = [{"n": n, "inner": [{"a": "},{"}, {"b": "\n{"}]} for n in range(200)]


def read(text):
    rejects = Counter()
    batches = records.json_batches(io.BytesIO(text.encode()), rejects)
    return [record for batch in batches for record in batch], +rejects


@pytest.mark.parametrize("chunk", [97, 500, 4096])
@pytest.mark.parametrize(
    "text",
    [json.dumps(OBJECTS), json.dumps(OBJECTS, indent=1), "\n".join(map(json.dumps, OBJECTS))],
    ids=["array", "indented", "lines"],
)
def test_where_the_chunks_are_cut_changes_nothing(monkeypatch, text, chunk):
    monkeypatch.setattr(records, "CHUNK_BYTES", chunk)
    assert read(text) == (OBJECTS, {})


def test_an_endless_record_costs_only_itself():
    text = '{"n": 1}\n{"n": "' + "x" * 5_000_000 + '"}\n{"n": 3}\n'
    assert read(text) == ([{"n": 1}, {"n": 3}], {records.TOO_LONG: 1})
