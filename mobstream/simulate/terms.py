"""The academic year: which days are term, and which are not."""

import numpy as np

from mobstream.simulate.scenario import LONG_RUN_DAYS, SETTLING_DAYS, LocalDay

TERM, VACATION, READING, EXAMS, HOLIDAY = "term", "vacation", "reading", "exams", "holiday"
WEEKDAYS = 5

# Weeks from the first day of a run. They add up to 52, and then repeat.
_YEAR = (
    *((VACATION, 1), (TERM, 3), (READING, 1), (TERM, 6), (EXAMS, 2)),
    *((VACATION, 3), (TERM, 5), (READING, 1), (TERM, 5), (EXAMS, 2)),
    *((VACATION, 12), (TERM, 5), (READING, 1), (TERM, 3), (EXAMS, 1), (VACATION, 1)),
)
_FIRST_HOLIDAY_BY_DAY = 42
_DAYS_A_HOLIDAY = 91


def day_kinds(days: list[LocalDay], rng: np.random.Generator) -> list[str]:
    """The kind of each day. A weekend has the kind of its week, and a short run is all term."""
    if len(days) < LONG_RUN_DAYS:
        return [TERM] * len(days)
    weeks = [kind for kind, length in _YEAR for _ in range(length)]
    kinds = [weeks[index // 7 % len(weeks)] for index in range(len(days))]
    first = SETTLING_DAYS
    for until in range(_FIRST_HOLIDAY_BY_DAY, len(days) + _DAYS_A_HOLIDAY, _DAYS_A_HOLIDAY):
        span = range(first, min(until, len(days)))
        taught = [at for at in span if kinds[at] == TERM and days[at].date.weekday() < WEEKDAYS]
        if taught:
            kinds[rng.choice(taught)] = HOLIDAY
        first = until
    return kinds
