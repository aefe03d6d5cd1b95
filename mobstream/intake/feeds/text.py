"""Text for kernels, which read it eight bytes at a time."""

from typing import Any

import numpy as np

from mobstream.kernels import inner
from mobstream.model.events import Array

ONES = 0x0101010101010101
NEWLINE, _ZERO = b"\n0"
_LOW_BITS = 0x7F * ONES
# The compiler takes it that signed numbers never overflow, so what may do so is done unsigned.
_signed: Any = np.int64
_unsigned: Any = np.uint64
_LARGEST = 2**32
_PADDING = b"\n" + bytes(8)


def padded(text: bytes) -> tuple[bytes, Array]:
    """The text with a line's end and some zeros; and the eight bytes from each place, as a number.

    The last place is that of the first zero.
    """
    text += _PADDING
    return text, np.ndarray((len(text) - 7,), "<i8", text, 0, (1,))


@inner
def byte_at(eights: Array, place: int) -> int:
    """The unsigned index spares a test for a negative one."""
    return eights[np.uint64(place)] & 255  # type: ignore[no-any-return]


@inner
def first_bytes(eight: int, count: int) -> int:
    """The first `count` of eight bytes, or all of them."""
    return eight if count >= 8 else eight & ((1 << 8 * count) - 1)


@inner
def _times(one: int, other: int) -> int:
    product: int = _signed(_unsigned(one) * _unsigned(other))
    return product


@inner
def zero_bytes(eight: int) -> int:
    """Mark each byte that is zero, in its top bit."""
    carried: int = _signed(_unsigned(eight & _LOW_BITS) + _unsigned(_LOW_BITS))
    return ~(carried | eight | _LOW_BITS)


@inner
def first_marked(marks: int) -> int:
    """How many bytes come before the first that is marked."""
    below = _signed(_unsigned(marks) - _unsigned(1)) & ~marks
    return _times(below >> 7 & ONES, ONES) >> 56


@inner
def find(eights: Array, place: int, byte: int) -> int:
    """The first place from here on that holds `byte` or ends a line."""
    while True:
        eight = eights[np.uint64(place)]
        marks = zero_bytes(eight ^ byte * ONES) | zero_bytes(eight ^ NEWLINE * ONES)
        if marks:
            return place + first_marked(marks)
        place += 8


@inner
def mixed(value: int) -> int:
    """A hash of a number."""
    value = _times(value ^ (value >> 32 & 0xFFFFFFFF), 0x2545F4914F6CDD1D)
    return _times(value ^ (value >> 29 & 0x7FFFFFFFF), 0x5851F42D4C957F2D)


@inner
def hashed(value: int, eights: Array, start: int, stop: int) -> int:
    """`value` is the hash of what came before, or a secret seed, since clients choose names."""
    value = mixed(value ^ (stop - start))
    for place in range(start, stop, 8):
        value = mixed(value ^ first_bytes(eights[place], stop - place))
    return value


@inner
def slot_of(value: int, slots: Array, hashes: Array) -> int:
    """Open addressing: the slot that holds the entry with this hash, or else 0."""
    slot = value >> 32 & len(slots) - 1
    while slots[slot] and hashes[slots[slot]] != value:
        slot = slot + 1 & len(slots) - 1
    return slot


@inner
def whole_number(eights: Array, start: int, stop: int) -> int:
    """That of plain digits, if it fits in 32 bits, and otherwise -1."""
    number = 0
    for place in range(start, stop):
        digit = byte_at(eights, place) - _ZERO
        number = 10 * number + digit
        if not (0 <= digit <= 9 and number < _LARGEST):
            return -1
    return number


@inner
def within_hour_s(eights: Array, colon: int, stop: int) -> int:
    """The seconds of `:mm:ss` at `colon`, or -1."""
    if colon + 6 > stop or not byte_at(eights, colon) == byte_at(eights, colon + 3) == ord(":"):
        return -1
    minute = whole_number(eights, colon + 1, colon + 3)
    second = whole_number(eights, colon + 4, colon + 6)
    return 60 * minute + second if 0 <= minute < 60 and 0 <= second < 60 else -1
