import pytest

from mobstream.errors import UserError
from mobstream.model.inventory import Inventory, read_inventory


def read(tmp_path, text):
    (tmp_path / "aps.csv").write_text(text)
    return read_inventory(tmp_path / "aps.csv")


def test_a_spreadsheets_version_equals_the_clean_one(tmp_path):
    clean = read(tmp_path, "ap,aliases,lat,lon\nA,a1|a2,52.125,9.5\nB,,,\n")
    saved = '\ufeffAPs\r\n\r\nLon;AP;Aliases;LAT\r\n;B;;\r\n;;;\r\n9,5; A ;"a1; a2";52,125\r\n'
    assert read(tmp_path, saved).aps == clean.aps == Inventory.from_bytes(clean.to_bytes()).aps


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\nA\n", "column named ap"),
        ("ap,aliases\nA,x\nB,X\n", "listed for A and B"),
        ("ap,floor\nA,1\nA,2\n", "listed twice"),
        ("ap,lat,lon\nA,north,9\n", "lat is not a number in the row that starts 'A'"),
        ("ap,lat,lon\nA,52,\n", "only one of a pair"),
        ("ap,lat,lon\nA,52,1,9,2\n", "more cells"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
