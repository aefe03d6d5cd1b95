"""The answers under `/api`."""

import json
import time
from urllib.parse import urlencode

import pyarrow as pa

from mobstream.errors import UserError
from mobstream.model.tables import table_names
from mobstream.publish.outbox import SCHEMA_VERSION
from mobstream.results import text
from mobstream.results.tables import SCHEMAS
from mobstream.web.openapi import description
from mobstream.web.parameters import Cursor, Query, query_of
from mobstream.web.requests import JSON, HttpError, ReadRequest, ReadResponse, need_devices
from mobstream.web.view import View

SEARCH_S = 0.6
"""A page ends after this much processor time, however few rows it has."""
_OF_A_DECISION = ("carrier", "peers", "destination", "best")


def answer(question: ReadRequest, view: View) -> ReadResponse:
    name = question.path.removeprefix("/api").strip("/")
    if name == "routes/decide":
        return _decide(question, view)
    if name == "openapi.json":
        return _json(description())
    if not name:
        tables = {table: f"/api/{table}" for table in table_names()}
        return _json({"sites": question.sites, "tables": tables, "openapi": "/api/openapi.json"})
    if name not in table_names():
        raise HttpError(
            404, f"there is no table {name!r}; the tables are {', '.join(table_names())}"
        )
    return _table(name, question, view)


def _table(name: str, question: ReadRequest, view: View) -> ReadResponse:
    query = query_of(name, question, view)
    parts, cursor = _page(query, question, view)
    following, headers = None, tuple[tuple[str, str], ...]()
    if cursor:
        kept = [(key, value) for key, value in question.parameters if key != "cursor"]
        following = f"/api/{name}?{urlencode([*kept, ('cursor', '.'.join(map(str, cursor)))])}"
        headers = (("Link", f'<{following}>; rel="next"'),)
    if query.form == "csv":
        lines = [text.csv_header(SCHEMAS[name]), *(text.csv_lines(p, view.calendar) for p in parts)]
        return ReadResponse(200, "text/csv; charset=utf-8", b"".join(lines), headers)
    head = {"schema": SCHEMA_VERSION, "site": view.settings.site, "table": name, "next": following}
    rows = b"".join(text.json_objects(part, view.calendar, ",") for part in parts)[:-1]
    return ReadResponse(
        200, JSON, b'%b, "rows": [%b]}' % (json.dumps(head)[:-1].encode(), rows), headers
    )


def _page(query: Query, question: ReadRequest, view: View) -> tuple[list[pa.Table], Cursor | None]:
    """The cursor names a piece, so a page costs the same however deep it lies."""
    cursor, room, deadline = query.cursor, query.limit, time.process_time() + SEARCH_S
    parts, searched = list[pa.Table](), False
    for piece in view.pieces(query.sieve, question.access, cursor.at):
        if piece.at == cursor.at and piece.number < cursor.number:
            continue
        if searched and time.process_time() > deadline:
            return parts, Cursor(piece.at, piece.number)
        skip = cursor.skip if piece[:2] == cursor[:2] else 0
        rows, searched = piece.read(None).slice(skip), True
        if len(part := rows.slice(0, room)):
            parts.append(part)
        if len(rows) > room:
            return parts, Cursor(piece.at, piece.number, skip + room)
        room -= len(rows)
    return parts, None


def _decide(question: ReadRequest, view: View) -> ReadResponse:
    need_devices(question.access, "a routing decision")
    try:
        asked = json.loads(question.body)
    except (ValueError, RecursionError):
        asked = None
    if not (isinstance(asked, dict) and {*_OF_A_DECISION[:3]} <= set(asked) <= {*_OF_A_DECISION}):
        raise UserError("send a JSON object with carrier, peers, destination and optionally best")
    return _json(view.forwarder.decide(**asked)._asdict())


def _json(value: object) -> ReadResponse:
    return ReadResponse(200, JSON, json.dumps(value).encode())
