"""Endpoints and bundles (RFC 9171) as dtn7-rs spells them in JSON."""

from typing import Any

_DTN = 1
_SOURCE, _CREATED = 4, 6
_PREVIOUS_NODE = 6
_NUMBER, _TEXT, _ARRAY = 0, 3, 4


def node_of(endpoint: Any) -> str | None:
    """The node's name, or None for `dtn:none`.

    >>> node_of([1, "//heron/inbox"]), node_of([2, [23, 1]]), node_of([1, 0])
    ('heron', '23', None)
    """
    match endpoint:
        case [1, str(address)]:
            return address.removeprefix("//").partition("/")[0] or None
        case [2, [int(number), *_]]:
            return str(number)
    return None


def bundle_id(bundle: list[Any]) -> str:
    """The id by which the daemon asks about a bundle that is not a fragment."""
    (scheme, address), (time, sequence) = bundle[0][_SOURCE], bundle[0][_CREATED]
    source = f"dtn:{address or 'none'}" if scheme == _DTN else f"ipn:{address[0]}.{address[1]}"
    return f"{source}-{time}-{sequence}"


def previous_node(bundle: list[Any]) -> str | None:
    """Who sent the bundle here. The block holds an endpoint, or the bytes of one in CBOR."""
    for kind, _number, _flags, _crc, content, *_ in bundle[1:]:
        if kind == _PREVIOUS_NODE:
            return node_of(content) or node_of(_decoded(bytearray(content)))
    return None


def _decoded(rest: bytearray) -> Any:
    """Take one CBOR item off the front. Endpoints have only numbers, text and arrays."""
    kind, size = divmod(rest.pop(0), 32)
    if size >= 24:
        size = int.from_bytes(_taken(rest, 1 << size - 24))
    if kind == _ARRAY:
        return [_decoded(rest) for _ in range(size)]
    if kind == _TEXT:
        return _taken(rest, size).decode()
    if kind != _NUMBER:
        raise ValueError("not an endpoint")
    return size


def _taken(rest: bytearray, count: int) -> bytearray:
    taken, rest[:count] = rest[:count], b""
    return taken
