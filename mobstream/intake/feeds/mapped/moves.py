"""Tables in which a row only says where a device is from then on, or that it has left."""

from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np

from mobstream.intake.columns import Words
from mobstream.intake.feeds.feed import Recent
from mobstream.intake.feeds.mapped.mapping import word
from mobstream.intake.records import Record
from mobstream.model.events import Array, run_starts
from mobstream.model.ids import mac_address
from mobstream.model.reasons import SKIPPED

LEFT_NOWHERE = SKIPPED + "device left, and no earlier row says where it was"
_MOST_DEVICES = 400_000  # Whose last AP is remembered. Set by hand, to bound memory.


@lru_cache(1 << 16)
def _one_spelling(device: str) -> str:
    return mac_address(device.strip()) or device.strip()


class Moves:
    """A row whose AP is one of the words for `left` is a leave from the device's last AP."""

    def __init__(self, left: set[str]) -> None:
        self._left = left
        self._last_ap: Recent[str, Any] = Recent(_MOST_DEVICES)

    def of_records(self, records: list[Record], rejects: Counter[str]) -> list[Record]:
        kept = []
        for record in records:
            device, ap = _one_spelling(str(record["device"])), record.get("ap")
            if word(ap) not in self._left:
                self._last_ap.put(device, ap)
            elif (last := self._last_ap[device]) is None:
                rejects[LEFT_NOWHERE] += 1
                continue
            else:
                record.update(ap=last, event="leave")
            kept.append(record)
        return kept

    def of_columns(self, device: Words, ap: Words, kept: Array) -> tuple[Words, Words, Array]:
        """The AP and the event of each row that is `kept`, and which are leaves from nowhere."""
        numbers: dict[str, int] = {}
        number = device.each(
            lambda name: numbers.setdefault(_one_spelling(str(name)), len(numbers))
        )
        names, leaves = list(numbers), ap.each(lambda name: word(name) in self._left)
        rows = np.flatnonzero(kept)[number[kept].argsort(kind="stable")]
        number, firsts = number[rows], run_starts(number[rows])
        # A device's first row, if it is a leave, is given the AP that earlier blocks left it at.
        index, earlier = ap.index.copy(), firsts & leaves[rows]
        aps = ap.words + [self._last_ap[names[each]] for each in number[earlier].tolist()]
        index[rows[earlier]] = np.arange(len(ap.words), len(aps))
        places = np.where(firsts | ~leaves[rows], np.arange(len(rows)), 0)
        index[rows] = index[rows[np.maximum.accumulate(places)]]
        lasts = np.roll(firsts, -1)
        for each, place in zip(number[lasts].tolist(), index[rows[lasts]].tolist(), strict=True):
            self._last_ap.put(names[each], aps[place])
        placed = Words(aps, index)
        nowhere = leaves & placed.each(lambda name: name is None)
        return placed, Words([None, "leave"], leaves.astype(np.intp)), nowhere
