from contextlib import closing
from functools import cache

import pytest

from benchmarks import mannheim
from mobstream.cli import survey as command
from mobstream.cli.main import parser
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.journal.records import Journal
from mobstream.positioning.preparation import prepare
from mobstream.positioning.survey_files import read_survey_with_names
from tests.support.processes import cli

SURVEY = "x,y,floor,west,east,dead\n0,0,1,-40,-80,\n10,0,1,-60,-60,\n20,0,2,-80,-40,\n"
NEAREST = ["--set", "positioning.estimator=knn", "--set", "positioning.k=1"]


@cache
def read_once(paths):
    survey, *rest = read_survey_with_names(paths)
    return prepare(survey), *rest


@pytest.fixture
def survey(tmp_path, capsys, monkeypatch):
    """Runs the command in this process, in a folder with `survey.csv`, and returns its report."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "survey.csv").write_text(SURVEY)

    def run(*arguments):
        command.main(parser().parse_args(["survey", *map(str, arguments), "--data", "data"]))
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="module")
def online_events(shared_data):
    return mannheim.online_events(mannheim.traces(shared_data)[1])


@pytest.mark.parametrize("setup", mannheim.TABLE, ids=lambda setup: setup.squared_sum)
def test_the_mannheim_table(setup, survey, shared_data, online_events, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "read_survey_with_names", lambda paths: read_once(tuple(paths)))
    offline, online = mannheim.traces(shared_data)
    report = survey(offline, "--test", online, "--average", *setup.settings())
    assert "60 averaged scans" in report
    assert mannheim.figures(report) == (setup.k, setup.squared_sum)
    # A replay takes seconds. The benchmark replays every setup.
    if setup.k_given:
        served = mannheim.replayed(tmp_path / "data", online_events, setup.settings())
        assert served == setup.squared_sum


def test_a_test_file_is_scored(tmp_path):
    (tmp_path / "survey.csv").write_text(SURVEY)
    (tmp_path / "test.csv").write_text(
        "x,y,floor,west,east,new\n0,3,1,-41,-79,\n20,4,1,-79,-41,\n5,5,1,,,-50\n?,1,1,-50,,\n"
    )
    report = cli("survey", "survey.csv", "--test", "test.csv", *NEAREST, cwd=tmp_path).stdout
    assert "1 never heard: dead" in report
    test = report[report.index("Test error") :]
    assert "(3 scans): mean 3.50 m, median 3.50 m, 90% within 3.90 m" in test
    for fact in ("errors: 25.00", "floor: 50.0%", "error_m: 100.0%", "1 scan with no AP", "Set a"):
        assert fact in test


def test_the_report_says_where_coordinates_were_swapped(survey, tmp_path):
    swapped = {30: 50, 50: 30}
    rows = [f"{swapped.get(x, x)},0,Heron,2,{-30 - x},{x - 100},-60" for x in range(0, 60, 2)]
    (tmp_path / "long.csv").write_text("\n".join(["x,y,building,floor,a,b,flat", *rows]))
    report = survey("long.csv", *NEAREST, "--set", "positioning.k=2")
    areas = [line for line in report.splitlines() if "building Heron, floor 2, within 4 m" in line]
    centres = sorted(float(line.split("x=")[1].split()[0]) for line in areas)
    assert centres == pytest.approx([30, 50], abs=2)
    assert "nearest positions: flat\n" in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--test", "missing.csv"], "cannot read missing.csv"),
        (["--test", "other.csv", "notes.txt"], "notes.txt is not a survey"),
        (["--average"], "--test"),
        (["--set", 'positioning.aps=["WEST","eastt"]'], "names eastt, .* nearest name is east"),
    ],
)
def test_a_failure_keeps_the_old_map(arguments, message, survey, tmp_path):
    def stored():
        with closing(Journal(DataDir.open(tmp_path / "data").journal_file)) as journal:
            return journal.latest("survey").body

    (tmp_path / "other.csv").write_text(SURVEY.replace("20,0", "25,0"))
    (tmp_path / "notes.txt").write_text("walk the second floor again")
    survey("survey.csv", *NEAREST)
    before = stored()
    with pytest.raises(UserError, match=message):
        survey("other.csv", *arguments)
    assert stored() == before
    survey("other.csv", *NEAREST)
    assert stored() != before


def test_a_survey_in_degrees_is_scored_and_its_gap_is_named_in_degrees(survey, tmp_path):
    def write(name, steps):
        rows = [f"{52 + n / 1e5:.5f},9,{-30 - n},{n - 100}" for n in steps]
        (tmp_path / name).write_text("\n".join(["lat,lon,south,north", *rows]))

    write("walk.csv", [*range(21), *range(40, 60)])
    write("test.csv", [21, 50])
    (tmp_path / "aps.csv").write_text("ap,lat,lon\nsouth,52,9\nnorth,52.0006,9\nfar,52.003,9\n")
    report = survey("walk.csv", "--test", "test.csv", *NEAREST)
    assert "within 11 m of lat=52.000300 lon=9.000000: no scan" in report
    assert "(2 scans): mean 0.56 m" in report
    assert "too few scans round them (1 of 3): far" in survey(
        "walk.csv", "--set=inventory=aps.csv", "--set=positioning.estimator=auto"
    )
    with pytest.raises(UserError, match="both be in degrees"):
        survey("walk.csv", "--test", "survey.csv")
