import datetime as dt

import pytest

from mobstream.errors import UserError
from mobstream.simulate import Scenario


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("devices", 0),
        ("devices", 2.5),
        ("devices", True),
        ("days", -1),
        ("days", 10**12),
        ("seed", -1),
        ("seed", "1"),
        ("events_per_device", 0),
        ("events_per_device", 10**6),
        ("gps_share", 1.5),
        ("scan_share", -0.1),
        ("mover_share", float("nan")),
        ("lost_leave_share", "none"),
        ("repeat_share", None),
        ("start", "2025-01-06"),
        ("start", dt.datetime(2025, 1, 6, tzinfo=dt.UTC)),
        ("start", dt.date(1970, 1, 1)),
        ("timezone", "Mars/Olympus"),
        ("timezone", "Europe"),
        ("timezone", ""),
        ("timezone", None),
    ],
)
def test_a_bad_value_is_refused_in_one_line_that_names_it(name, value):
    with pytest.raises(UserError, match=name) as refusal:
        Scenario(**{"devices": 5, "days": 1, "seed": 0, name: value})
    assert "\n" not in str(refusal.value)
