"""Predicted contacts as commands for ION's `ionadmin`."""

import time
from collections.abc import Iterator

from mobstream.events import SECOND_MS, Array

_LIGHT_TIME_S = 1


def contact_plan(predicted: Array, numbers: list[int], bytes_a_second: int) -> Iterator[str]:
    """A contact each way, and the range without which ION does not use them. Times are in UTC.

    The rate is cut to the share of the span for which the pair is expected to be in contact, so
    that ION books no more volume than will pass.
    """
    for a, b, start, end, confidence, share in predicted.tolist():
        span, rate = f"{_utc(start)} {_utc(end)}", max(round(bytes_a_second * share), 1)
        low, high = sorted((numbers[a], numbers[b]))
        yield f"a contact {span} {low} {high} {rate} {confidence:.2f}\n"
        yield f"a contact {span} {high} {low} {rate} {confidence:.2f}\n"
        yield f"a range {span} {low} {high} {_LIGHT_TIME_S}\n"


def _utc(ts: int) -> str:
    return time.strftime("%Y/%m/%d-%H:%M:%S", time.gmtime(ts // SECOND_MS))
