"""Associations in JSON lines, read straight into columns, for files that repay loading numba.

It takes only lines that are plain: one flat object with our own keys, text with no escape, and
numbers with no exponent. Every other line is left to the JSON decoder, so that one alone judges
what is broken, and the same validation follows both.
"""

from typing import Any

import numpy as np

from mobstream.intake.columns import ColumnBatch, Words
from mobstream.kernels import inner, kernel
from mobstream.model.events import Array

_KEYS = (
    *("type", "device", "ap", "event", "account", "ssid", "ts"),
    *("rssi", "duration_s", "timeout_s", "idle_s", "timed_out"),
)
_TS, _FLAG = _KEYS.index("ts"), _KEYS.index("timed_out")
"""The keys before `ts` take text, those after it numbers, and `ts` either."""
_NEEDED = sum(1 << _KEYS.index(key) for key in ("type", "device", "ap", "ts"))
_QUOTED = np.array([f'{key}"'.encode() for key in _KEYS]).view(np.uint8).reshape(len(_KEYS), -1)
_ASSOC = np.frombuffer(b'"assoc"', np.uint8)
_NULL, _TRUE, _FALSE = (np.frombuffer(word, np.uint8) for word in (b"null", b"true", b"false"))
_POWERS = 10.0 ** np.arange(23)  # These are exact, so dividing by one rounds as a parser does.
_EXACT_BELOW = 2**53
_SHORTEST_LINE = len('{"type":"assoc","ts":1,"device":"","ap":""}')
_QUOTE, _BACKSLASH, _NEWLINE, _SPACE = b'"\\\n '
_IS_SPACE = np.array([char in b" \t\r" for char in range(_SPACE + 1)])
_OPEN, _CLOSE, _COLON, _COMMA, _MINUS, _POINT, _ZERO, _NINE = b"{}:,-.09"
_NO_WORD, _NOT_PLAIN = 0, -1


def scan(text: bytes) -> tuple[ColumnBatch, bytes] | None:
    """The plain associations, and the other lines. None unless each line is an object by itself.

    >>> batch, rest = scan(b'{"type": "assoc", "ts": 1.5, "device": "d", "ap": "A"}\\n{"a": []}')
    >>> batch[0], rest
    ({'device': 'd', 'ap': 'A', 'ts': 1.5}, b'{"a": []}\\n')
    """
    chars = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
    room = len(chars) // _SHORTEST_LINE + 1
    # Memory that is never written to is never used, so keys that do not occur cost nothing.
    words, numbers = np.empty((_TS + 1, room), np.int32), np.empty((len(_KEYS), room))
    lexicon = np.zeros(1 << 16, np.int32), np.empty(len(chars) + 1, np.uint8)
    rest, starts = np.empty(len(chars), np.uint8), np.empty(room * _TS + 2, np.int32)
    rows, rest_bytes, spelt_bytes, as_words, as_numbers = _scan(
        chars, (*lexicon, starts), words, numbers, rest
    )
    if rows < 0 or (as_words & as_numbers):
        return None
    spelt = [None, *lexicon[1][:spelt_bytes].tobytes().decode(errors="replace").split("\n")[:-1]]
    columns: dict[str, Array | Words] = {}
    for number, key in enumerate(_KEYS):
        if as_words >> number & 1:
            columns[key] = Words(spelt, words[number, :rows])
        elif as_numbers >> number & 1 and number == _FLAG:
            columns[key] = Words([False, True], (numbers[number, :rows] == 1).view(np.int8))
        elif as_numbers >> number & 1:
            columns[key] = numbers[number, :rows]
    return ColumnBatch("assoc", rows, columns), rest[:rest_bytes].tobytes()


@kernel
def _scan(
    chars: Array, lexicon: tuple[Array, Array, Array], words: Array, numbers: Array, rest: Array
) -> tuple[int, int, int, int, int]:
    """Returns the rows or -1, the bytes used of `rest` and of the lexicon, and the keys found."""
    slots, spelt, starts = lexicon
    spans, values = np.zeros((len(_KEYS), 2), np.int64), np.zeros(len(_KEYS))
    following = np.zeros(len(_KEYS) + 1, np.int64)
    rows = rest_bytes = as_words = as_numbers = at = 0
    count, starts[1] = 1, 0
    while at < len(chars):
        end, texts, figures = _line(chars, at, following, spans, values)
        if end == _NOT_PLAIN or (texts | figures) & _NEEDED != _NEEDED:
            end = at
            while chars[end] != _NEWLINE:
                end += 1
            if not _is_one_object(chars, at, end):
                return -1, 0, 0, 0, 0
            rest[rest_bytes : rest_bytes + end + 1 - at] = chars[at : end + 1]
            rest_bytes, at = rest_bytes + end + 1 - at, end + 1
            continue
        if 2 * (count + len(_KEYS)) > len(slots):
            slots = _rehashed(spelt, starts, count, 4 * len(slots))
        for key in range(1, len(_KEYS)):
            if texts >> key & 1:
                if not as_words >> key & 1:
                    words[key, :rows], as_words = _NO_WORD, as_words | 1 << key
                word = _word(chars, spans[key, 0], spans[key, 1], (slots, spelt, starts), count)
                words[key, rows], count = word, max(count, word + 1)
            elif as_words >> key & 1:
                words[key, rows] = _NO_WORD
            if figures >> key & 1 and not as_numbers >> key & 1:
                numbers[key, :rows], as_numbers = np.nan, as_numbers | 1 << key
            if as_numbers >> key & 1:
                numbers[key, rows] = values[key] if figures >> key & 1 else np.nan
        rows, at = rows + 1, end + 1
    return rows, rest_bytes, starts[count], as_words, as_numbers


@inner
def _line(
    chars: Array, at: int, following: Array, spans: Array, values: Array
) -> tuple[int, int, int]:
    """Where a plain line ends, and a bit for each of its keys that has text, and a number.

    `following` remembers which key came after each the last time, and so is tried first.
    """
    texts = figures = seen = 0
    at, key = _past_spaces(chars, at), len(_KEYS)
    mark = _OPEN
    while chars[at] == mark:
        at, mark = _past_spaces(chars, at + 1), _COMMA
        if chars[at] != _QUOTE:
            return _NOT_PLAIN, 0, 0
        before, key, tried = key, following[key], 0
        after = _past(chars, at + 1, _QUOTED[key])
        while not after:
            key, tried = (key + 1) % len(_KEYS), tried + 1
            if tried == len(_KEYS):
                return _NOT_PLAIN, 0, 0
            after = _past(chars, at + 1, _QUOTED[key])
        following[before], at = key, _past_spaces(chars, after)
        if chars[at] != _COLON or seen >> key & 1:
            return _NOT_PLAIN, 0, 0
        at, seen = _past_spaces(chars, at + 1), seen | 1 << key
        if key == 0:
            at, texts = _past(chars, at, _ASSOC), texts | 1
        elif chars[at] == _QUOTE and key <= _TS:
            spans[key, 0] = at + 1
            at, texts = _past_text(chars, at + 1), texts | 1 << key
            spans[key, 1] = at - 1
        elif chars[at] == _NULL[0]:
            at = _past(chars, at, _NULL)
        elif key == _FLAG:
            values[key] = chars[at] == _TRUE[0]
            at, figures = _past(chars, at, _TRUE if values[key] else _FALSE), figures | 1 << key
        elif key >= _TS:
            at, values[key] = _number(chars, at)
            figures |= 1 << key
        else:
            at = 0
        if not at:
            return _NOT_PLAIN, 0, 0
        at = _past_spaces(chars, at)
    if chars[at] != _CLOSE or chars[_past_spaces(chars, at + 1)] != _NEWLINE:
        return _NOT_PLAIN, 0, 0
    return _past_spaces(chars, at + 1), texts, figures


@inner
def _char(chars: Array, at: int) -> Any:
    return np.int64(chars[np.uint64(at)])  # An unsigned index is not checked for being negative.


@inner
def _past_spaces(chars: Array, at: int) -> int:
    while _char(chars, at) <= _SPACE and _IS_SPACE[_char(chars, at)]:
        at += 1
    return at


@inner
def _past(chars: Array, at: int, word: Array) -> int:
    """Where the word ends if it stands here, and otherwise 0. A word ends at its first 0."""
    for char in word:
        if not char:
            break
        if _char(chars, at) != char:
            return 0
        at += 1
    return at


@inner
def _past_text(chars: Array, at: int) -> int:
    """Past the closing quote, or 0 if an escape or a control character comes first."""
    while _char(chars, at) != _QUOTE:
        if _char(chars, at) < _SPACE or _char(chars, at) == _BACKSLASH:
            return 0
        at += 1
    return at + 1


@inner
def _number(chars: Array, at: int) -> tuple[int, float]:
    """Where it ends and its value, or 0 if it is no decimal that a float can hold the digits of."""
    negative = _char(chars, at) == _MINUS
    first = at = at + negative
    digits, point = 0, -1
    while True:
        char = _char(chars, at)
        if _ZERO <= char <= _NINE and digits < _EXACT_BELOW:
            digits = 10 * digits + (char - _ZERO)
        elif char == _POINT and point < 0:
            point = at
        else:
            break
        at += 1
    whole, decimals = (at - first, 0) if point < 0 else (point - first, at - point - 1)
    padded = whole > 1 and _char(chars, first) == _ZERO
    if not whole or padded or point == at - 1 or decimals >= len(_POWERS) or digits >= _EXACT_BELOW:
        return 0, 0.0
    return at, (-digits if negative else digits) / _POWERS[decimals]


@inner
def _is_one_object(chars: Array, at: int, end: int) -> bool:
    """Whether a line is blank, or begins and ends as an object does."""
    at = _past_spaces(chars, at)
    while end > at and chars[end - 1] <= _SPACE:
        end -= 1
    return bool(at == end or (chars[at] == _OPEN and chars[end - 1] == _CLOSE))


@inner
def _word(
    chars: Array, first: int, stop: int, lexicon: tuple[Array, Array, Array], count: int
) -> int:
    """The number of a text among the `count` so far. A new one is added, and gets the next."""
    slots, spelt, starts = lexicon
    slot = _hash(chars, first, stop) & (len(slots) - 1)
    while slots[slot]:
        word = slots[slot]
        start, differs = starts[word], 1
        if starts[word + 1] - start == stop - first + 1:
            differs = 0
            for index in range(stop - first):
                differs |= _char(spelt, start + index) ^ _char(chars, first + index)
        if not differs:
            return int(word)
        slot = (slot + 1) & (len(slots) - 1)
    start, slots[slot] = starts[count], count
    for index in range(stop - first):
        spelt[start + index] = chars[first + index]
    spelt[start + stop - first], starts[count + 1] = _NEWLINE, start + stop - first + 1
    return count


@inner
def _hash(chars: Array, first: int, stop: int) -> int:
    mixed = 0
    for at in range(first, stop):
        mixed = mixed * 257 + _char(chars, at)
    return (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D >> 32


@kernel
def _rehashed(spelt: Array, starts: Array, count: int, size: int) -> Array:
    slots = np.zeros(size, np.int32)
    for word in range(1, count):
        slot = _hash(spelt, starts[word], starts[word + 1] - 1) & (size - 1)
        while slots[slot]:
            slot = (slot + 1) & (size - 1)
        slots[slot] = word
    return slots
