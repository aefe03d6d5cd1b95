"""The entries of `journalctl -o json`, as the lines of `journalctl -o short-unix`."""

import msgspec

MARK = '"__REALTIME_TIMESTAMP"'


class _Entry(msgspec.Struct):
    time_us: str = msgspec.field(name="__REALTIME_TIMESTAMP")
    message: str = msgspec.field(name="MESSAGE")
    host: str = msgspec.field(name="_HOSTNAME", default="")


def plain_line(line: str) -> str:
    """Any other line is returned as it is.

    >>> plain_line('{"MESSAGE":"up","_HOSTNAME":"heron","__REALTIME_TIMESTAMP":"1791190800120000"}')
    '1791190800120000 heron journal: up'
    """
    try:
        entry = msgspec.json.decode(line, type=_Entry)
    except (ValueError, RecursionError):
        return line
    return f"{entry.time_us} {entry.host} journal: {entry.message}"
