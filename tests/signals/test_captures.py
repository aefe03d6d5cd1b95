import csv
from argparse import Namespace

import numpy as np
import pytest

from mobstream.cli.analysis import signals
from mobstream.errors import UserError
from mobstream.signals.captures import read_captures


def saved(tmp_path, text):
    (path := tmp_path / "captures.csv").write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "ap,2400,2400.5\na,-90,-80.5\nb,-70,\n",
        "\ufeffSweep of 2025-01-06\r\nModem;2400,0;2400,5\r\n\r\na;-90;-80,5\r\nb;-70;n/a\r\n",
        ",2400500000,2400000000\na,-80.5,-90\nb,,-70\n",
        "ts\tAP\t2.4 GHz\t2400.5 MHz\n"
        "1\ta\t-91\t-80\n2\tb\t-70\t\n3\ta\t-89\t-81\n4\ta\t-89\t-81\n",
    ],
)
def test_spellings_of_one_file(tmp_path, text):
    read = read_captures(saved(tmp_path, text))
    assert ([s.name for s in read.sources], read.in_mhz) == (["a", "b"], True)
    np.testing.assert_allclose(read.axis, [2400, 2400.5])
    np.testing.assert_array_equal(read.levels_db, [[-90, -80.5], [-70, np.nan]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("a,-90,-80\nb,-70,-60\n", "'-90' is no frequency"),
        ("ap,999,1 000,1001\na,1,2,3\n", "'1 000' is no frequency"),
        ("ap,1,2\n", "no rows"),
        ("ap,1,2,2.0\na,1,2,3\n", "more than one column"),
        ("ap,1,2\na,-90\n", "row 1 has 2 cells"),
        ("ap,1,2\na,-90,5,-80\n", "row 1 has 4 cells"),
        ("ap,1,2\n,-90,-80\n", "names no source"),
        ("ap,1,2\na,-90,loud\n", "row 1, column '2': 'loud' is not a number"),
        ("ap,1,2\na,-90,-9999\n", "not a level"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read_captures(saved(tmp_path, text))


def test_the_command_writes_safe_csv_and_explains_k(tmp_path, capsys):
    levels = np.random.default_rng(0).normal(-80, 0.5, (8, 40)).round(1)
    levels[0, 10:15] -= 12
    rows = [["modem", *(f"bin{n}" for n in range(40))]]
    rows += [[f"=m{n}", *map(str, row)] for n, row in enumerate(levels)]
    path = saved(tmp_path, "\n".join(map(",".join, rows)))
    signals(Namespace(file=path, clusters=None))
    out, err = capsys.readouterr()
    first, *rest = csv.DictReader(out.splitlines())
    assert first["ap"] == "'=m0" and "below the rest at bins 10–14" in first["finding"]
    assert [(row["cluster"], row["finding"]) for row in rest] == [("0", "")] * 7
    assert all(rule in err for rule in ("elbow", "stable classes", "F rule"))
    with pytest.raises(UserError, match="--clusters"):
        signals(Namespace(file=path, clusters=9))
