"""Cutting messages that are over a broker's limit on the size of a packet."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from mobstream.broker import Message, packet_bytes

_RENUMBERING_BYTES = 12  # Room for `part` and `parts` to gain digits.


def cut_to_fit(messages: Iterable[Message], max_packet_bytes: float) -> Iterator[Message]:
    """The same rows in the same order, in packets within the limit unless one row is over it.

    A piece's id is that of its message with the range of its rows, and `part` and `parts` count
    the pieces. The parts of one table must follow each other.
    """
    for topic, group in groupby(messages, key=lambda message: message[0]):
        whole = list(group)
        if max(map(packet_bytes, whole)) <= max_packet_bytes:
            yield from whole
            continue
        room = max_packet_bytes - packet_bytes((topic, b"")) - _RENUMBERING_BYTES
        bodies = (json.loads(payload) for _, payload in whole)
        pieces = [piece for body in bodies for piece in _pieces(body, 0, len(body["rows"]), room)]
        for part, piece in enumerate(pieces, 1):
            numbers = {"part": part, "parts": len(pieces)} if "parts" in piece else {}
            yield topic, _encoded(piece | numbers)


def _pieces(body: dict[str, Any], first: int, stop: int, room: float) -> list[dict[str, Any]]:
    piece = body
    if stop - first < len(body["rows"]):
        piece = body | {"id": f"{body['id']}/{first + 1}-{stop}", "rows": body["rows"][first:stop]}
    if stop - first < 2 or len(_encoded(piece)) <= room:
        return [piece]
    middle = (first + stop) // 2
    return _pieces(body, first, middle, room) + _pieces(body, middle, stop, room)


def _encoded(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
