"""Store an example of the present format, once, when it is new: python -m tests.formats.make"""

import json
import tarfile
import tempfile
from pathlib import Path

from mobstream.datadir import FORMAT
from mobstream.model.tables import table_names
from tests.support.field import join, lines
from tests.support.processes import cli, exported

NOON_OF_DAY_3 = 1736337600


def make(folder):
    site = ["--data=data", "--set=timezone=Europe/Berlin"]
    campus = ["--devices=12", "--days=3", "--events-per-device=45", "--truth=truth", "--tidy"]
    events = list(map(json.loads, cli("simulate", *campus, *site, cwd=folder).stdout.splitlines()))
    flapping = [join(NOON_OF_DAY_3 - 900 + 30 * n, "d1", "AB"[n % 2]) for n in range(20)]
    first = [event for event in events if event["ts"] < NOON_OF_DAY_3 + 3000]
    (folder / "first.jsonl").write_bytes(lines(first + flapping))
    (folder / "rest.jsonl").write_bytes(lines(events[len(first) :]))
    survey = (folder / "truth" / "survey.jsonl").read_text().splitlines(keepends=True)
    (folder / "survey.jsonl").write_text("".join(survey[::12]))
    cli("survey", "survey.jsonl", *site, cwd=folder)
    cli("silence", "--kind=surge", *site, cwd=folder)
    inventory = "--set=inventory=truth/inventory.csv"
    cli("replay", "first.jsonl", "--leave-open", inventory, *site, cwd=folder)
    stamp = json.loads((folder / "data" / "mobstream.json").read_text())
    stamp["settings"]["inventory"] = "inventory.csv"
    (folder / "data" / "mobstream.json").write_text(json.dumps(stamp, indent=2))
    (folder / "exports").mkdir()
    for table in table_names():
        if rows := exported(folder / "data", table).splitlines(keepends=True):
            (folder / "exports" / f"{table}.jsonl").write_text("".join(rows))
    with tarfile.open(Path(__file__).with_name(f"{FORMAT}.tar.xz"), "x:xz") as archive:
        for name in ("data", "exports", "rest.jsonl"):
            archive.add(folder / name, name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        make(Path(name))
