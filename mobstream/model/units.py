"""Times and distances as an alert's sentence gives them."""


def span(ms: int) -> str:
    """In the largest unit that leaves a number of 2 or more.

    >>> span(45_000), span(600_000), span(9_000_000)
    ('45 s', '10 min', '2.5 h')
    """
    seconds = ms / 1000
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{round(seconds / 3600, 1):g} h"


def length(metres: float) -> str:
    return f"{metres:.0f} m" if metres < 1000 else f"{metres / 1000:,.1f} km"
