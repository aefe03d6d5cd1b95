"""Runs `re` patterns over ASCII lines in a kernel, which makes no objects and releases the GIL.

It backtracks in the order that `re` does, and so finds the same match. A pattern is parsed by `re`
itself, and becomes steps that only ever lead forward. What cannot be put so is `Unsupported`.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mobstream.intake.feeds.text import ONES, byte_at, first_bytes, first_marked, zero_bytes
from mobstream.kernels import inner
from mobstream.model.events import Array

# A step is one of these, and up to three numbers.
(
    _TEXT,  # Up to eight bytes, and how many.
    _GREEDY, _LAZY, _POSSESSIVE,  # A set of bytes, and the least and the most of them.
    _EITHER,  # Where to go on if what follows fails.
    _JUMP,
    _SAVE,  # The register that takes the place.
    _IF_SAVED,  # Where to go on if it is empty, and the register.
    _LOOK,  # Where to go on if what follows fails, two registers, and how far behind to start.
    _LOOKED,  # Whether that is a failure, and the same registers.
    _AT_START, _AT_END, _AT_WORD_EDGE, _FAIL, _MATCH,
) = range(15)  # fmt: skip
_REPEATS = {"MAX_REPEAT": _GREEDY, "MIN_REPEAT": _LAZY, "POSSESSIVE_REPEAT": _POSSESSIVE}
_ANCHORS = {"AT_BEGINNING": _AT_START, "AT_BEGINNING_STRING": _AT_START, "AT_END": _AT_END}
_ANCHORS |= {"AT_END_STRING": _AT_END, "AT_BOUNDARY": _AT_WORD_EDGE}
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_ONE_BYTE = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_BYTES = np.arange(256)
_MOST_COPIES, _MOST_STEPS = 32, 20_000  # Of a repeated group, and in all. Set by hand.


class Unsupported(Exception):
    """The pattern has a flag, a back reference, or a group that may be repeated many times."""


class Programs(NamedTuple):
    """Patterns as steps. Group `g` is in the registers `2 * g` and `2 * g + 1`, or they are -1."""

    steps: Array
    sets: Array
    opens_with: Array
    """For each step, the bytes at which going on from it may succeed."""
    entries: Array
    """For each pattern, its first step."""
    registers: int
    group_registers: int


def compiled(patterns: Sequence[re.Pattern[str]], groups: Sequence[str]) -> Programs:
    """Only the `groups` of these names are captured, and numbered in that order."""
    writer = _Writer(groups)
    entries = [writer.pattern(pattern) for pattern in patterns]
    steps, sets = np.array(writer.steps, np.int64), np.array(writer.sets)
    opens_with = np.ones((len(steps), 256), bool)
    for at, (kind, a, b, _) in reversed(list(enumerate(writer.steps))):
        if kind == _TEXT:
            opens_with[at] = a & 255 == _BYTES
        elif kind in _REPEATS.values():
            opens_with[at] = sets[a] | (opens_with[at + 1] & (b == 0))
        elif kind in (_EITHER, _IF_SAVED):
            opens_with[at] = opens_with[at + 1] | opens_with[a]
        elif kind in (_JUMP, _SAVE):
            opens_with[at] = opens_with[a if kind == _JUMP else at + 1]
        elif kind in (_AT_END, _FAIL):
            opens_with[at] = False
    return Programs(steps, sets, opens_with, np.array(entries), writer.registers, 2 * len(groups))


def _category(name: str) -> Array:
    found = re.compile(_CATEGORIES[name.rpartition("_")[2]], re.ASCII).match
    return np.array([bool(found(chr(byte))) != ("NOT" in name) for byte in range(256)])


def _set_of(kind: str, value: Any) -> Array:
    found: Array
    if kind == "IN":
        parts = [_set_of(str(part), its) for part, its in value if str(part) != "NEGATE"]
        found = np.any(parts, axis=0) != (len(parts) < len(value))
    elif kind == "CATEGORY":
        found = _category(str(value))
    elif kind == "RANGE":
        found = (value[0] <= _BYTES) & (value[1] >= _BYTES)
    else:
        found = np.isin(_BYTES, ord("\n") if kind == "ANY" else value, invert=kind != "LITERAL")
    return found


class _Writer:
    def __init__(self, groups: Sequence[str]) -> None:
        self._groups, self.registers = groups, 2 * len(groups)
        self.steps: list[list[int]] = []
        self.sets = [_category("WORD")]

    def pattern(self, pattern: re.Pattern[str]) -> int:
        if pattern.flags != re.ASCII:
            raise Unsupported
        named = pattern.groupindex.items()
        self._saved = {at: 2 * self._groups.index(n) for n, at in named if n in self._groups}
        entry = len(self.steps)
        # The parser is private to `re`, so a test compares the results.
        self._sequence(re._parser.parse(pattern.pattern, re.ASCII), True)  # type: ignore[attr-defined]
        self._add(_MATCH)
        return entry

    def _add(self, kind: int, a: int = 0, b: int = 0, c: int = 0) -> list[int]:
        if len(self.steps) > _MOST_STEPS:
            raise Unsupported
        self.steps.append([kind, a, b, c])
        return self.steps[-1]

    def _run(self, kind: int, item: Any, least: int, most: int) -> list[int]:
        self.sets.append(_set_of(str(item[0]), item[1]))
        return self._add(kind, len(self.sets) - 1, least, int(most))

    def _sequence(self, items: Any, may_save: bool) -> None:
        """Groups in repeats and in assertions have subtle rules, so there `may_save` is false."""
        last, before = [_FAIL], None
        for item in items:
            kind, value = str(item[0]), item[1]
            if kind == "LITERAL" and value < 128:
                last = last if last[0] == _TEXT and last[2] < 8 else self._add(_TEXT)
                last[1:3] = last[1] | value << 8 * last[2], last[2] + 1
            elif kind in _ONE_BYTE and item == before:
                last[2:] = last[2] + 1, last[3] + 1
            elif kind in _ONE_BYTE:
                last = self._run(_POSSESSIVE, item, 1, 1)
            else:
                last = [_FAIL]
                self._compound(kind, value, may_save)
            before = item

    def _compound(self, kind: str, value: Any, may_save: bool) -> None:
        if kind in _REPEATS:
            self._repeat(_REPEATS[kind], *value, may_save=may_save)
        elif kind == "BRANCH":
            self._branch(value[1], may_save)
        elif kind == "SUBPATTERN" and not any(value[1:3]):
            self._group(self._saved.get(value[0]), value[3], may_save)
        elif kind in ("ASSERT", "ASSERT_NOT"):
            self._look(value[1], behind=value[0] < 0, negated=kind == "ASSERT_NOT")
        elif kind == "GROUPREF_EXISTS" and value[0] in self._saved:
            test = self._add(_IF_SAVED, 0, self._saved[value[0]] + 1)
            self._sequence(value[1], may_save)
            jump, test[1] = self._add(_JUMP), len(self.steps)
            self._sequence(value[2] or (), may_save)
            jump[1] = len(self.steps)
        elif kind == "AT" and str(value) in _ANCHORS:
            self._add(_ANCHORS[str(value)])
        else:
            raise Unsupported

    def _group(self, register: int | None, body: Any, may_save: bool) -> None:
        if register is None:
            self._sequence(body, may_save)
            return
        if not may_save:
            raise Unsupported
        self._add(_SAVE, register)
        self._sequence(body, may_save)
        self._add(_SAVE, register + 1)

    def _branch(self, choices: Any, may_save: bool) -> None:
        jumps = []
        for choice in choices[:-1]:
            either = self._add(_EITHER)
            self._sequence(choice, may_save)
            jumps.append(self._add(_JUMP))
            either[1] = len(self.steps)
        self._sequence(choices[-1], may_save)
        for jump in jumps:
            jump[1] = len(self.steps)

    def _repeat(self, kind: int, least: int, most: int, body: Any, *, may_save: bool) -> None:
        if len(body) == 1 and str(body[0][0]) in _ONE_BYTE:
            self._run(kind, body[0], least, most)
            return
        if kind == _POSSESSIVE or most > _MOST_COPIES or (most > 1 and not body.getwidth()[0]):
            raise Unsupported
        exits = []
        for copy in range(most):
            if copy >= least:
                if kind == _LAZY:
                    self._add(_EITHER, len(self.steps) + 2)
                exits.append(self._add(_JUMP if kind == _LAZY else _EITHER))
            self._sequence(body, may_save and most == 1)
        for step in exits:
            step[1] = len(self.steps)

    def _look(self, body: Any, *, behind: bool, negated: bool) -> None:
        registers, self.registers = self.registers, self.registers + 2
        look = self._add(_LOOK, 0, registers, body.getwidth()[0] * behind)
        self._sequence(body, False)
        self._add(_LOOKED, negated, registers)
        if not negated:
            jump = self._add(_JUMP, len(self.steps) + 2)
            self._add(_FAIL)
            look[1] = jump[1] - 1
        else:
            look[1] = len(self.steps)


def room_for(programs: Programs) -> tuple[Array, Array]:
    """The registers and the stack that one thread needs. Each step is on the stack once at most."""
    return np.empty(programs.registers, np.int64), np.empty((len(programs.steps), 3), np.int64)


@inner
def _may_go_on(programs: Programs, step: int, eights: Array, place: int, stop: int) -> bool:
    return place >= stop or programs.opens_with[np.uint64(step), np.uint64(byte_at(eights, place))]


@inner
def _is_in(programs: Programs, number: int, eights: Array, place: int) -> bool:
    return programs.sets[np.uint64(number), np.uint64(byte_at(eights, place))]  # type: ignore[no-any-return]


@inner
def match(
    programs: Programs,
    step: int,
    eights: Array,
    start: int,
    place: int,
    stop: int,
    registers: Array,
    stack: Array,
) -> int:
    """Where the pattern that begins at `step` ends, from `place` in the line at `start`; or -1.

    It writes the registers of the groups that take part, and leaves all others as they were.
    """
    steps, height = programs.steps, 0
    while step >= 0:
        at = np.uint64(step)
        kind, a, b, c = steps[at, 0], steps[at, 1], steps[at, 2], steps[at, 3]
        fits, goes_to = True, step + 1
        # What to put on the stack, so as to come back to this step: a place, and a limit.
        comes_back, back_place, limit = False, place, place
        if kind == _TEXT:
            fits = place + b <= stop and first_bytes(eights[np.uint64(place)], b) == a
            place += b
        elif kind <= _POSSESSIVE:
            least, most = place + b, min(place + c, stop)
            end = min(least, most) if kind == _LAZY else most
            while place < end and _is_in(programs, a, eights, place):
                place += 1
            fits = place >= least
            back_place, limit = place, most if kind == _LAZY else least
            comes_back = fits and kind != _POSSESSIVE and place != limit
        elif kind == _EITHER:
            comes_back = _may_go_on(programs, step + 1, eights, place, stop)
            goes_to = goes_to if comes_back else a
        elif kind == _JUMP:
            goes_to = a
        elif kind == _SAVE:
            comes_back, limit = True, registers[a]
            registers[a] = place
        elif kind == _MATCH:
            return place
        elif kind == _IF_SAVED:
            goes_to = goes_to if registers[b] >= 0 else a
        elif kind == _LOOK:
            registers[b], registers[b + 1], comes_back = place, height, True
            place -= c
            fits = place >= start
        elif kind == _LOOKED:
            place, height, fits = registers[b], registers[b + 1], a == 0
        elif kind == _AT_WORD_EDGE:
            before = place > start and _is_in(programs, a, eights, place - 1)
            fits = before != (place < stop and _is_in(programs, a, eights, place))
        else:
            fits = kind != _FAIL and place == (start if kind == _AT_START else stop)
        if comes_back:
            stack[height, 0], stack[height, 1], stack[height, 2] = step, back_place, limit
            height += 1
        if fits:
            step = goes_to
        else:
            step, place, height = _go_back(programs, eights, stop, registers, stack, height)
    return -1


@inner
def _go_back(
    programs: Programs, eights: Array, stop: int, registers: Array, stack: Array, height: int
) -> tuple[int, int, int]:
    """The step and the place of the latest choice that is left, or -1; and the stack's height."""
    for top in range(height - 1, -1, -1):
        step, place, limit = stack[top, 0], stack[top, 1], stack[top, 2]
        kind, a = programs.steps[step, 0], programs.steps[step, 1]
        if kind == _SAVE:
            registers[a] = limit
        elif kind == _GREEDY:
            for shorter in range(place - 1, limit - 1, -1):
                if _may_go_on(programs, step + 1, eights, shorter, stop):
                    stack[top, 1] = shorter
                    return step + 1, shorter, top + 1
        elif kind == _LAZY:
            for longer in range(place + 1, limit + 1):
                if not _is_in(programs, a, eights, longer - 1):
                    break
                if _may_go_on(programs, step + 1, eights, longer, stop):
                    stack[top, 1] = longer
                    return step + 1, longer, top + 1
        else:
            return a, place, top
    return -1, 0, 0


@inner
def _next_try(programs: Programs, step: int, eights: Array, place: int, stop: int) -> int:
    """The first place from here on at which a match may begin, or one past `stop`."""
    if programs.steps[step, 0] != _TEXT:
        while not _may_go_on(programs, step, eights, place, stop):
            place += 1
        return place
    # Its first and its last byte are looked for in eight places at once.
    text, last = programs.steps[step, 1], programs.steps[step, 2] - 1
    firsts, lasts = (text & 255) * ONES, (text >> 8 * last) * ONES
    for at in range(place, stop - last, 8):
        marks = zero_bytes(
            (eights[np.uint64(at)] ^ firsts) | (eights[np.uint64(at + last)] ^ lasts)
        )
        if marks:
            return at + first_marked(marks)
    return stop + 1


@inner
def search(
    programs: Programs,
    step: int,
    eights: Array,
    start: int,
    place: int,
    stop: int,
    registers: Array,
    stack: Array,
) -> int:
    """As `match`, but it gives where the first match from `place` on begins, or -1."""
    place = _next_try(programs, step, eights, place, stop)
    while place <= stop:
        if match(programs, step, eights, start, place, stop, registers, stack) >= 0:
            return place
        place = _next_try(programs, step, eights, place + 1, stop)
    return -1
