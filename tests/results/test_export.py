import csv
import io

import pandas as pd
import pytest

from mobstream.journal.records import FOR_EVER
from mobstream.model.calendar import Calendar
from mobstream.model.tables import table_names
from mobstream.positioning.queue import PositionQueue
from mobstream.positioning.store import PositionStore
from mobstream.results.query import span_of
from mobstream.results.tables import SCHEMAS
from tests.support.field import IN_CLEAR, at, fix, stay

NAMES = ['=HYPERLINK("x")', "+1+1", "@a", "-1", 'a,"b"', "é\\ü;"]


@pytest.fixture
def site(field):
    events = [stay(at("09:00:00.25", day), name, name, 600) for name in NAMES for day in (0, 180)]
    events += [stay("10:00", name, "A", 600) for name in NAMES]
    return field(IN_CLEAR, "timezone=America/St_Johns").replay(
        [*events, fix("09:00", "d", x=1.5, y=0)]
    )


def test_text_stays_text_in_a_spreadsheet(site):
    cells = {row["ap"] for row in csv.DictReader(io.StringIO(site.text("stays").decode()))}
    assert cells == {"A", "'" + NAMES[0], "'+1+1", "'@a", *NAMES[3:]}
    assert {row["ap"] for row in site.rows("stays")} == {"A", *NAMES}


def test_times_carry_the_sites_offset_of_the_day(site):
    assert sorted({row["start"] for row in site.rows("stays")}) == [
        "2025-01-06T05:30:00.250-03:30",
        "2025-01-06T06:30:00-03:30",
        "2025-07-05T06:30:00.250-02:30",
    ]


@pytest.mark.parametrize("table", table_names())
def test_the_three_formats_agree(site, table):
    frame = pd.read_parquet(io.BytesIO(site.text(table, "parquet")))
    text = pd.read_csv(io.BytesIO(site.text(table)))
    rows = site.rows(table)
    assert list(frame.columns) == list(text.columns) == SCHEMAS[table].names
    assert len(frame) == len(text) == len(rows)
    for column in frame.columns:
        assert list(frame[column].isna()) == list(text[column].isna())
        assert list(frame[column].isna()) == [row[column] is None for row in rows]
        if pd.api.types.is_float_dtype(frame[column]):
            assert list(frame[column]) == pytest.approx(list(text[column]), nan_ok=True)


def test_a_date_selects_its_local_window(site):
    span = span_of("2025-07-05", Calendar(site.settings.zone, site.settings.window_ms))
    assert len(site.text("stays", span=span).splitlines()) == 1 + len(NAMES)
    assert len(site.text("positions", span=span).splitlines()) == 1


def test_positions_read_the_same_before_and_after_folding_and_repeats_count_once(field):
    site = field(IN_CLEAR).publish(fix("10:00", "b", x=1, y=1), fix("34:00", "a", x=2, y=2))
    positions = site.archive.of(PositionStore)
    positions.fold(FOR_EVER)
    site.publish(fix("10:00", "b", x=1, y=1), fix("10:00", "a", x=3, y=3))
    before = site.rows("positions")
    positions.fold(FOR_EVER)
    assert site.rows("positions") == before
    assert [(row["device"], row["x"]) for row in before] == [("a", 3), ("b", 1), ("a", 2)]
    assert site.archive.of(PositionQueue).days() == []


def test_a_file_from_before_a_column_was_added_still_reads(site):
    file = site.store.windows()[0].folder / "nodes.parquet"
    pd.read_parquet(file).drop(columns="role").to_parquet(file)
    assert [row["role"] for row in site.rows("nodes")][:2] == [None, None]
