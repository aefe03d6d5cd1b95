import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from mobstream.model.events import Scans
from mobstream.positioning import Survey

SCANS = Scans(
    np.array([0, 2, 3]),
    np.array([7, 2**62, 7]),
    np.array([-50, -60.5, -70], np.float32),
    np.array([90, np.nan], np.float32),
)
LEVELS = [(None, None), ("Häher\n", "2")]
SURVEY = Survey(SCANS, np.array([0.0, 4864920.7782]), np.array([1.0, -2]), np.array([1, 0]), LEVELS)


def test_a_stored_survey_comes_back_whole():
    back = Survey.from_bytes(SURVEY.to_bytes())
    assert (len(back), back.levels) == (2, LEVELS)
    np.testing.assert_equal(vars(back.scans), vars(SCANS))
    np.testing.assert_equal([back.x, back.y, back.level], [SURVEY.x, SURVEY.y, SURVEY.level])


def test_equal_surveys_give_equal_bytes():
    twin = replace(
        SURVEY,
        scans=replace(SCANS, heading_deg=np.array([90, -np.nan])),
        x=np.array([-0.0, 4864920.7782]),
        level=SURVEY.level.astype(np.int8),
    )
    assert twin.to_bytes() == SURVEY.to_bytes()
    assert twin == SURVEY != replace(SURVEY, y=SURVEY.y + 1)


def test_any_cut_or_changed_byte_is_noticed():
    stored = SURVEY.to_bytes()
    for at in range(len(stored)):
        for damaged in (stored[:at], stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]):
            with pytest.raises(ValueError, match="survey"):
                Survey.from_bytes(damaged)


@pytest.mark.parametrize(
    "fault",
    [
        {"x": np.array([0.0])},
        {"y": np.array([0, np.nan])},
        {"level": np.array([0, 2])},
        {"scans": replace(SCANS, offsets=np.array([0, 3, 3]))},
    ],
)
def test_an_inconsistent_survey_is_refused(fault):
    with pytest.raises(ValueError, match="survey"):
        replace(SURVEY, **fault)


def test_reading_a_survey_does_not_import_numba():
    code = "import sys, mobstream.positioning.survey_files; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
