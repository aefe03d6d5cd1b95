"""Each archive holds a small simulated data directory of one format, and what it exported."""

import json
import tarfile
from pathlib import Path

import pytest

from mobstream.datadir import FORMAT
from tests.support.processes import cli


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_data_of_every_format_opens_whole_and_goes_on(tmp_path, version):
    def exported(table):
        text = cli("export", table, "--format=jsonl", "--data", tmp_path / "data").stdout
        return list(map(json.loads, text.splitlines()))

    with tarfile.open(Path(__file__).with_name(f"{version}.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    for file in (tmp_path / "exports").iterdir():
        then = list(map(json.loads, file.read_text().splitlines()))
        now = [{column: row[column] for column in then[0]} for row in exported(file.stem)]
        assert now == then, file.stem
    cli("replay", tmp_path / "rest.jsonl", "--data", tmp_path / "data")
    last = exported("windows")[2]
    assert (last["failed"], last["new_share"] < 0.5) == (None, True)
