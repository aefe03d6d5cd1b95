"""Durations and distances as people read them. It loads no NumPy, since `status` uses it."""


def duration_text(seconds: float) -> str:
    """A duration, rounded, in the largest unit that leaves a number of 2 or more.

    >>> [duration_text(seconds) for seconds in (0.42, 75, 600, 9000, 14 * 86_400)]
    ['0.4 s', '75 s', '10 min', '2.5 h', '14 days']
    """
    if seconds < 120:
        return f"{round(seconds, 1 if seconds < 1 else 0):g} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    unit, unit_s = ("h", 3600) if seconds < 2 * 86_400 else ("days", 86_400)
    return f"{round(seconds / unit_s, 1):,g} {unit}"


def length(metres: float) -> str:
    """A distance, in whole metres or else in kilometres."""
    return f"{metres:.0f} m" if metres < 1000 else f"{metres / 1000:,.1f} km"
