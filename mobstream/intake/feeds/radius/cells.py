"""Packets as places in a text, so that no Python object is made for a packet or a value."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from mobstream.intake.feeds.text import NEWLINE, byte_at, find, first_bytes, padded
from mobstream.kernels import inner, kernel
from mobstream.model.events import Array

_QUOTE, _ESCAPED_QUOTE = ord('"'), int.from_bytes(b'\\"', "little")
_IS_BLANK = np.isin(np.arange(256), list(b" \t"))
_SHORT_PACKET_BYTES = 256  # Room is first made for packets of this size. Set by hand.


class Cells(NamedTuple):
    """Attribute `a` of packet `p` is `text[spans[p, a, 0] : spans[p, a, 1]]`, or empty for none."""

    text: bytes
    """Padded, so that eight bytes can be read from any place in a value."""
    eights: Array
    """The eight bytes from each place in `text`, as one little-endian number."""
    spans: Array
    errors: str
    """How to decode what is not UTF-8."""

    def value(self, packet: int, attribute: int) -> str:
        start, stop = self.spans[packet, attribute].tolist()
        return self.text[start:stop].decode(errors=self.errors)


def cells_of(packets: Sequence[Sequence[str | int]], width: int) -> Cells:
    """From each packet's `width` values.

    >>> cells_of([["Start", 7], ["", "é"]], 2).value(1, 1)
    'é'
    """
    values: Sequence[str | bytes] = (texts := list(map(str, chain.from_iterable(packets))))
    text = "".join(texts).encode(errors="surrogatepass")
    if not text.isascii():
        values = [value.encode(errors="surrogatepass") for value in texts]
    lengths = np.fromiter(map(len, values), np.int32, len(values))
    return Cells(*padded(text), _end_to_end(lengths, width), "surrogatepass")


@kernel
def _end_to_end(lengths: Array, width: int) -> Array:
    spans, place = np.empty((len(lengths) // width, width, 2), np.int32), 0
    for packet in range(len(spans)):
        for attribute in range(width):
            spans[packet, attribute, 0] = place
            place += lengths[packet * width + attribute]
            spans[packet, attribute, 1] = place
    return spans


class Prefix(NamedTuple):
    """How a line that gives an attribute begins, after its indent."""

    text: str
    attribute: int
    may_open_quote: bool
    """Whether a quote after it is passed over."""
    may_have_quotes: bool
    """Whether the value goes on past a quote that has a backslash before it and is not the last."""


_LENGTH, _ATTRIBUTE, _MAY_OPEN, _MAY_HAVE, _NEXT, _TEXT = range(6)
_FIRST_ROWS = 256


class Scanner:
    """Cuts detail text, in which a packet is a run of indented lines.

    The first prefix that fits a line counts, and the last line that gives an attribute.
    A value ends at a quote, or else with its line.

    >>> Scanner([Prefix("A = ", 0, True, False)], 1).cells(b'date\\n\\tA = "7"').value(0, 0)
    '7'
    """

    def __init__(self, prefixes: Sequence[Prefix], width: int) -> None:
        # Row `b` leads to the chain of the prefixes whose first byte is `b`.
        eights = max(len(prefix.text.encode()) for prefix in prefixes) // 8 + 1
        self._table = np.zeros((_FIRST_ROWS + len(prefixes), _TEXT + eights), np.int64)
        for row, (text, *rest) in enumerate(reversed(prefixes), _FIRST_ROWS):
            start = text.encode()
            self._table[row, :_TEXT] = len(start), *rest, self._table[start[0], _NEXT]
            self._table[row, _TEXT:] = np.frombuffer(start.ljust(8 * eights, b"\0"), np.int64)
            self._table[start[0], _NEXT] = row
        self._width = width

    def cells(self, text: bytes) -> Cells:
        text, eights = padded(text.replace(b"\r", b""))
        room = len(text) // _SHORT_PACKET_BYTES + 1
        while True:
            spans = np.zeros((room, self._width, 2), np.int32)
            if (count := _scan(eights, self._table, spans)) >= 0:
                return Cells(text, eights, spans[:count], "replace")
            room *= 2


@inner
def _prefix_at(eights: Array, place: int, table: Array) -> int:
    """The row of the first prefix that is there, or 0. None fits across the end of a line."""
    row: int = table[byte_at(eights, place), _NEXT]
    while row:
        length = table[row, _LENGTH]
        for done in range(0, length, 8):
            if first_bytes(eights[place + done], length - done) != table[row, _TEXT + (done >> 3)]:
                break
        else:
            break
        row = table[row, _NEXT]
    return row


@inner
def _value_end(eights: Array, start: int, may_have_quotes: int) -> int:
    end = find(eights, start, _QUOTE)
    while may_have_quotes and eights[end - 1] & 0xFFFF == _ESCAPED_QUOTE:
        later = find(eights, end + 1, _QUOTE)
        if byte_at(eights, later) != _QUOTE:
            break
        end = later
    return end


@inner
def _scan(eights: Array, table: Array, spans: Array) -> int:
    """Fill `spans`, and return the number of packets, or -1 if there are too many."""
    place, packets, within = 0, 0, False
    while place < len(eights) - 2:
        line = place
        while _IS_BLANK[eights[place] & 255]:
            place += 1
        if place > line and not within:
            if packets == len(spans):
                return -1
            packets += 1
        within = place > line
        row = _prefix_at(eights, place, table) if within else 0
        if row:
            start = place + table[row, _LENGTH]
            if table[row, _MAY_OPEN] and byte_at(eights, start) == _QUOTE:
                start += 1
            place = _value_end(eights, start, table[row, _MAY_HAVE])
            spans[packets - 1, table[row, _ATTRIBUTE], 0] = start
            spans[packets - 1, table[row, _ATTRIBUTE], 1] = place
        place = find(eights, place, NEWLINE) + 1
    return packets
