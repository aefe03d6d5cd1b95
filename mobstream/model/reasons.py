"""The kinds of reason under which input is counted when it does not simply become an event.

A reason is a reject unless it begins with `SKIPPED` or `KEPT`. No reason ever quotes the data.
"""

SKIPPED = "skipped: "
"""The input is sound, but about something else, as most lines of a controller's log are."""
KEPT = "kept: "
"""The event is stored, and there is something that its sender's operator should know."""

EXPECTED = (
    "late: .*|no fix: .*|.* set aside: .*|.*excluded.*|.* kept out|retained message is stale.*"
    "|ap is a placeholder.*"
)
"""The rejects that a sound feed gives too, and that so raise no alarm.

deploy/prometheus/rules.yml has the same pattern.
"""


def is_reject(reason: str) -> bool:
    """Whether something was refused.

    >>> is_reject("ts is missing"), is_reject(SKIPPED + "log line is not a join or a leave")
    (True, False)
    """
    return not reason.startswith((SKIPPED, KEPT))
