import gzip
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from tests.support.field import join, lines, scan, stay
from tests.support.processes import MOBSTREAM, cli, exported, free_port

PAIR = [stay("09:00", name, "A", 600) for name in ("alice", "bob")]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(table, data="mobstream-data"):
    return list(map(json.loads, exported(Path(data), table).splitlines()))


def test_the_demo_shows_two_weeks_of_windows_scores_and_positions(tmp_path):
    shown = cli("demo", "--exit", "--devices", 60).stdout
    for words in ("closed:", "most mobile", "most important", "kNN", "GPS"):
        assert shown.count(words) == 14, shown
    assert "The dashboard is at http://127.0.0.1:" in shown
    assert list(tmp_path.iterdir()) == []


def test_simulate_survey_replay_export(tmp_path):
    events = cli("simulate", "--devices", 40, "--days", 2, "--seed", 3, "--truth", "truth").stdout
    assert "Cross-validated error" in cli("survey", "truth/survey.jsonl").stdout
    summary = cli("replay", "-", "--set", "inventory=truth/inventory.csv", input=events).stdout
    assert "Closed 2 windows" in summary
    assert sum(row["events"] for row in rows("windows")) == len(set(events.splitlines()))
    assert {row["source"] for row in rows("positions")} == {"gps", "scan"}
    nodes = cli("export", "nodes", "--format", "jsonl", "--window", "2025-01-07").stdout
    assert {json.loads(row)["window"][:10] for row in nodes.splitlines()} == {"2025-01-07"}
    stored = b"".join(
        f.read_bytes() for f in (tmp_path / "mobstream-data").rglob("*") if f.is_file()
    )
    assert not any(
        json.loads(line)["device"].encode() in stored for line in events.splitlines()[::50]
    )


def test_the_summary_names_rejects_and_scans_that_lack_a_survey(tmp_path):
    events = [*PAIR, join(5, "x", "A"), scan("09:00", "alice", {"A": -50})]
    (tmp_path / "events").write_bytes(lines(events))
    summary = cli("replay", "events").stdout
    assert "1  ts is before the year 2000" in summary
    assert "mobstream survey" in summary
    assert rows("rejects") == [
        {"feed": "events", "reason": "ts is before the year 2000", "count": 1}
    ]


def test_a_bad_file_is_named_and_the_others_are_kept(tmp_path):
    (tmp_path / "good.gz").write_bytes(gzip.compress(lines(PAIR)))
    (tmp_path / "notes.txt").write_text("remember the milk\n")
    (tmp_path / "cut.gz").write_bytes(gzip.compress(lines(PAIR))[:30])
    command = ("replay", "notes.txt", "cut.gz", "good.gz", "--set", "timezone=UTC")
    said = cli(*command, status=1).stderr.splitlines()
    assert [line.split()[1] for line in said] == ["cut.gz", "notes.txt"]
    assert [row["seconds"] for row in rows("edges")] == [600]


def test_csv_files_in_any_order(tmp_path):
    (tmp_path / "late.csv").write_text(
        "Type;TS;Device;AP;Event\nassoc;06.01.2025 10:10;a;A;leave\n"
    )
    joins = "".join(f"assoc,2025-01-06T10:00,{name},A\n" for name in "ab")
    (tmp_path / "early.csv.gz").write_bytes(gzip.compress(f"type,ts,device,ap\n{joins}".encode()))
    cli("replay", "late.csv", "early.csv.gz", "--set", "timezone=Europe/Berlin")
    [edge] = rows("edges")
    assert (edge["window"], edge["seconds"]) == ("2025-01-06T00:00:00+01:00", 600)


def test_rebuild_applies_a_changed_setting(tmp_path):
    (tmp_path / "events").write_bytes(lines(PAIR))
    cli("replay", "events")
    assert "0 windows changed" in cli("rebuild").stdout
    assert "1 window changed" in cli("rebuild", "--set", "contacts.min_duration=11m").stdout
    assert [(row["edges"], row["revision"]) for row in rows("windows")] == [(0, 2)]


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "events").write_bytes(lines(PAIR))
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*MOBSTREAM, "replay", "events"], stderr=theirs, env=environment
    ) as process:
        drawn = b""
        while b"100%" not in drawn:
            drawn += os.read(ours, 4096)
        assert process.wait() == 0
    os.close(ours), os.close(theirs)
    assert b"Reading" in drawn


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "absent.csv"], "absent.csv: No such file"),
        (["replay", "."], "is a directory"),
        (["replay", "naive.csv"], "timezone setting"),
        (["replay", "naive.csv", "--set", "inventory=absent.csv"], "absent.csv"),
        (["replay", "naive.csv", "--config", "naive.csv"], "not valid TOML"),
        (["replay", "naive.csv", "--data", "naive.csv"], "is a file"),
        (["replay", "naive.csv", "--publish"], "--broker"),
        (["export", "nodes"], "holds no mobstream data"),
        (["export", "nodes", "--format", "xls"], "invalid choice"),
        (["run"], "--broker"),
        (["serve"], "holds no mobstream data"),
        (["status"], "holds no mobstream data"),
        (["serve", "--set", "http.token=a-secret-of-some-length"], "give it in http.token_file"),
        (["run", "--broker", "http://user:secret@localhost"], "must be mqtt://"),
        (["survey", "naive.csv"], "naive.csv"),
        (["simulate", "--devices", "0"], "devices must be"),
        (["simulate", "--broker", f"mqtt://127.0.0.1:{free_port()}"], "cannot reach"),
        (["dance"], "invalid choice"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_mistake_gives_one_line(tmp_path, arguments, message):
    (tmp_path / "naive.csv").write_text("type,ts,device,ap\nassoc,2025-01-06 09:00,d1,A\n")
    done = subprocess.run([*MOBSTREAM, *arguments], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert message in line
    assert "secret" not in line


def test_a_device_that_no_longer_keeps_its_name_gets_its_pseudonym(tmp_path):
    for hour, names in ((9, "alice"), (33, "")):
        (tmp_path / "events").write_bytes(lines([stay(f"{hour}:00", "alice", "A", 600)]))
        cli("replay", "events", f"--set=privacy.keep_names={names}")
    assert [row["device"] for row in rows("nodes")] == [
        "alice",
        cli("pseudonym", "alice").stdout.strip(),
    ]
    cli("forget", "alice")
    assert rows("nodes") == []


def test_a_restored_backup_keeps_the_positions_of_a_rebuild(tmp_path):
    named = "--set=privacy.pseudonymise=false"
    (tmp_path / "aps.csv").write_text("ap,x,y\nA,5,5\n")
    (tmp_path / "events").write_bytes(lines([scan("09:00", "a", {"A": -50, "B": -60})]))
    (tmp_path / "later").write_bytes(lines([join("33:00", "a", "A")]))
    (tmp_path / "survey.csv").write_text("x,y,A,B\n1,0,-50,-60\n")
    cli("replay", "events", named, "--set=inventory=aps.csv")
    cli("survey", "survey.csv")
    cli("rebuild")
    cli("backup", "copy")
    cli("replay", "later", "--data=copy")
    assert [(row["source"], row["x"]) for row in rows("positions", "copy")] == [("scan", 1)]
