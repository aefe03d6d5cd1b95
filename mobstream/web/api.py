"""The API under `/api`: its answers, the parameters of its tables, and its OpenAPI description."""

import difflib
import json
import re
import time
from collections import defaultdict
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

import pyarrow as pa

from mobstream import __version__
from mobstream.errors import UserError
from mobstream.model.calendar import Window, parse_time
from mobstream.model.events import SECOND_MS
from mobstream.model.tables import table_names, table_specs
from mobstream.publish.outbox import SCHEMA_VERSION
from mobstream.publish.routes import packed_head, packed_parts
from mobstream.results.query import EVERYTHING, RowFilter, latest_window, span_of
from mobstream.results.tables import SCHEMAS, TEXT, device_columns
from mobstream.results.text import (
    Schema,
    cell_schema,
    csv_header,
    csv_lines,
    json_objects,
    object_of,
    row_schema,
)
from mobstream.routing.packed import HEAD_SCHEMA, PACKED_ROUTES, ROW_SCHEMA
from mobstream.selection.newest import has_instants, latest_instant, newest_rows
from mobstream.selection.places import SitePlaces, has_places
from mobstream.settings import parsers
from mobstream.web.access import Access
from mobstream.web.requests import JSON, HttpError, ReadRequest, ReadResponse, need_devices
from mobstream.web.view import View

DEFAULT_ROWS, MAX_ROWS = 1000, 10_000  # In a page. Set by hand.
_NUMBERED = ("group", "cluster", "rank")
_LATEST_MS = 2**45  # In the year 3084.
_SECONDS_BELOW = 10**11  # A smaller epoch time is in seconds. As milliseconds, this is in 1973.
_GENERAL_PARAMETERS = {
    "site": "Which site, where the port serves several.",
    "limit": f"Rows in a page: {DEFAULT_ROWS:,} unless given, and {MAX_ROWS:,} at most.",
    "cursor": "Where to go on. Follow `next` rather than making one.",
    "format": "`json` or `csv`.",
}
_TIME_PARAMETERS = {
    "since": "From this instant: ISO 8601, in the site's zone unless it has an offset; or epoch"
    " seconds or milliseconds.",
    "until": "Up to, and not including, this instant.",
    "window": "A local date, an instant within a window, or `latest`.",
    "newest": f"Only the last rows that pass, up to {MAX_ROWS:,}. `next` leads to earlier ones.",
}
_LATEST = "With `true`, only the last instant, hour or window that the table has."
_PLACE = (
    "Rows at this AP, room, floor or building, in any letter case. Repeat it for any of several."
    " With a smaller `level`, or in a table of APs, it stands for the places within it."
)
SEARCH_S = 0.6
"""A page ends after this much processor time, however few rows it has."""
_DECISION_KEYS = ("carrier", "peers", "destination", "best")
_STRING, _NUMBER = {"type": "string"}, {"type": "number"}
_NAMES = {"type": "array", "items": _STRING}
_PARAMETER_SCHEMAS: dict[str, Schema] = {
    "limit": {"type": "integer", "minimum": 1, "maximum": MAX_ROWS, "default": DEFAULT_ROWS},
    "newest": {"type": "integer", "minimum": 1, "maximum": MAX_ROWS},
    "latest": {"type": "boolean", "default": False},
    "place": _NAMES,
    "format": {"type": "string", "enum": ["json", "csv"], "default": "json"},
}
_NEXT = "The next page, or null at the end. A page may be short, or empty, and still have a next."
_FOR_DEVICES = "Needs the device token."
_FOR_ALL = "Without the device token, small counts and alerts about devices are withheld."


class Cursor(NamedTuple):
    """Where a page starts: `at` and `number` name a `LazyChunk`."""

    at: int = 0
    number: int = 0
    skip: int = 0
    """Rows of that chunk that were already given. With `newest`, rows at the table's end."""

    def __str__(self) -> str:
        return ".".join(map(str, self))


_Changes = dict[str, object]
"""The parameters in which the next page differs. One that is None is left out."""


class Query(NamedTuple):
    """A checked request for one page of a table. `form` is `json` or `csv`."""

    row_filter: RowFilter
    limit: int
    cursor: Cursor
    form: str
    newest: int | None
    latest: bool


def answer(request: ReadRequest, view: View) -> ReadResponse:
    """Answer a request under `/api`. Raises `UserError` or `HttpError` if it is at fault."""
    name = request.path.removeprefix("/api").strip("/")
    if name == "routes/decide":
        return _decide(request, view)
    if name == "routes/packed":
        return _packed_routes(request, view)
    if name == "openapi.json":
        return _json(description())
    if not name:
        tables = {table: f"/api/{table}" for table in table_names()}
        return _json({"sites": request.sites, "tables": tables, "openapi": "/api/openapi.json"})
    if name not in table_names():
        raise HttpError(
            404, f"there is no table {name!r}; the tables are {', '.join(table_names())}"
        )
    return _table(name, request, view)


def _table(name: str, request: ReadRequest, view: View) -> ReadResponse:
    query = query_of(name, request, view)
    pinned: _Changes = {}
    if query.latest:
        read = partial(view.chunks, access=request.access)
        span = latest_instant(view.archive, query.row_filter, read)
        query = query._replace(row_filter=query.row_filter._replace(span=span))
        # A newer instant may come before the next page is asked for.
        since, until = map(view.calendar.iso, span)
        pinned = {"latest": None, "since": since, "until": until}
    parts, changes = (_newest_page if query.newest else _page)(query, request, view)
    following, headers = None, tuple[tuple[str, str], ...]()
    if changes:
        changes = pinned | changes
        kept = [(key, value) for key, value in request.parameters if key not in changes]
        kept += [(key, str(value)) for key, value in changes.items() if value is not None]
        following = f"/api/{name}?{urlencode(kept)}"
        headers = (("Link", f'<{following}>; rel="next"'),)
    if query.form == "csv":
        lines = [csv_header(SCHEMAS[name]), *(csv_lines(p, view.calendar) for p in parts)]
        return ReadResponse(200, "text/csv; charset=utf-8", b"".join(lines), headers)
    head = {"schema": SCHEMA_VERSION, "site": view.settings.site, "table": name, "next": following}
    rows = b"".join(json_objects(part, view.calendar, ",") for part in parts)[:-1]
    return ReadResponse(
        200, JSON, b'%b, "rows": [%b]}' % (json.dumps(head)[:-1].encode(), rows), headers
    )


def _page(query: Query, request: ReadRequest, view: View) -> tuple[list[pa.Table], _Changes]:
    """The cursor names a chunk, so a page costs the same however deep it lies."""
    cursor, room, deadline = query.cursor, query.limit, time.process_time() + SEARCH_S
    parts, searched = list[pa.Table](), False
    for chunk in view.chunks(query.row_filter, request.access, cursor.at):
        if chunk.at == cursor.at and chunk.number < cursor.number:
            continue
        if searched and time.process_time() > deadline:
            return parts, {"cursor": Cursor(chunk.at, chunk.number)}
        skip = cursor.skip if chunk[:2] == cursor[:2] else 0
        rows, searched = chunk.read(None).slice(skip), True
        if len(part := rows.slice(0, room)):
            parts.append(part)
        if len(rows) > room:
            return parts, {"cursor": Cursor(chunk.at, chunk.number, skip + room)}
        room -= len(rows)
    return parts, {}


def _newest_page(query: Query, request: ReadRequest, view: View) -> tuple[list[pa.Table], _Changes]:
    """Each page is oldest first, and the next one holds the rows before it."""
    newest, given, deadline = query.newest or 0, query.cursor.skip, time.process_time() + SEARCH_S
    rows, unread_before = newest_rows(
        view.archive,
        query.row_filter,
        count := min(newest, given + query.limit),
        partial(view.chunks, access=request.access),
        lambda: time.process_time() > deadline,
    )
    parts = [rows.slice(0, len(rows) - given)] if len(rows) > given else []
    if unread_before is not None:
        return parts, {
            "until": view.calendar.iso(unread_before),
            "newest": newest - len(rows),
            "cursor": Cursor(skip=given - len(rows)) if given > len(rows) else None,
        }
    return parts, {"cursor": Cursor(skip=count)} if len(rows) == count < newest else {}


def _decide(request: ReadRequest, view: View) -> ReadResponse:
    need_devices(request.access, "a routing decision")
    try:
        asked = json.loads(request.body)
    except (ValueError, RecursionError):
        asked = None
    if not (isinstance(asked, dict) and {*_DECISION_KEYS[:3]} <= set(asked) <= {*_DECISION_KEYS}):
        raise UserError("send a JSON object with carrier, peers, destination and optionally best")
    return _json(view.forwarder.decide(**asked)._asdict())


def _packed_routes(request: ReadRequest, view: View) -> ReadResponse:
    need_devices(request.access, "the table of routes")
    given = dict(request.parameters)
    if unknown := given.keys() - {"site", "unless"}:
        raise UserError(f"the packed routes have no parameter {min(unknown)!r}; they take unless")
    head = {"schema": SCHEMA_VERSION, "site": view.settings.site, "table": PACKED_ROUTES}
    if not (latest := view.forwarder.latest()):
        return _json(head | {"version": None, "rows": []})
    head |= packed_head(latest, view.archive.data.instance, view.calendar)
    if given.get("unless") == head["version"]:
        return ReadResponse(204, JSON, b"")
    rows = b",".join(packed_parts(latest.routes))
    return ReadResponse(200, JSON, b'%b, "rows": [%b]}' % (json.dumps(head)[:-1].encode(), rows))


def _json(value: object) -> ReadResponse:
    return ReadResponse(200, JSON, json.dumps(value).encode())


def parameters_of(table: str) -> dict[str, str]:
    """Those that a table takes, with their descriptions."""
    found = {} if table == "rejects" else dict(_TIME_PARAMETERS)
    found |= dict.fromkeys(columns_of(table), "Rows with this value. Repeat it for any of several.")
    if has_instants(table):
        found["latest"] = _LATEST
    if has_places(table):
        found["place"] = _PLACE
    if device_columns(table):
        found["device"] = "Rows that name this device in any column, by its id or its pseudonym."
    return found | _GENERAL_PARAMETERS


def columns_of(table: str) -> list[str]:
    """Those that can be filtered on. Counts are not among them, since some are withheld."""
    return [
        field.name
        for field in SCHEMAS[table]
        if field.name not in ("device", "place")
        and (field.type in (TEXT, pa.bool_()) or field.name in _NUMBERED)
    ]


def query_of(table: str, request: ReadRequest, view: View) -> Query:
    """What a request asks of a table. Raises a `UserError` that names a wrong parameter."""
    given, known, columns = defaultdict(list), parameters_of(table), columns_of(table)
    for name, value in request.parameters:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {near[0]}?" if near else f"it takes {', '.join(known)}"
            raise UserError(f"{table} has no parameter {name!r}; {hint}")
        if name in given and name not in (*columns, "place"):
            raise UserError(f"{name} can be given only once")
        given[name].append(value)
    one = {name: values[0] for name, values in given.items()}
    if "device" in one:
        need_devices(request.access, "the parameter device")
    try:
        name = "newest"
        newest = parsers.up_to(MAX_ROWS)(one[name]) if name in one else None
        name = "latest"
        latest = parsers.flag(one.get(name, "false"))
        name = "limit"
        limit = parsers.up_to(MAX_ROWS)(one.get(name, newest or DEFAULT_ROWS))
        name = "format"
        form = parsers.one_of("json", "csv")(one.get(name, "json"))
        equal_to = []
        for name in filter(given.__contains__, columns):
            equal_to.append((name, tuple(_value(table, name, text) for text in given[name])))
    except ValueError as expected:
        raise UserError(f"{name} must be {expected}") from None
    device = view.device(one["device"]) if "device" in one else None
    row_filter = RowFilter(table, _span(one, view), device, tuple(equal_to))
    if "place" in given:
        places, exact = (
            SitePlaces(view.archive, view.settings.site),
            request.access is Access.DEVICES,
        )
        row_filter = places.narrowed(row_filter, given["place"], exact=exact)
    return Query(row_filter, limit, _cursor(one.get("cursor"), table), form, newest, latest)


def instant_of(text: str, zone: str, name: str) -> int:
    """The epoch milliseconds of an ISO 8601 time, or of epoch seconds or milliseconds.

    A time with no offset is in `zone`. Raises a `UserError` about the parameter `name`.

    >>> [instant_of(t, "UTC", "since") for t in ("1736121600", "2025-01-06T01:00 01:00")]
    [1736121600000, 1736121600000]
    """
    try:
        if re.fullmatch(r"\d{1,15}(\.\d+)?", text):
            ts = float(text) * (SECOND_MS if float(text) < _SECONDS_BELOW else 1)
        else:
            ts = parse_time(_with_its_plus(text), zone, name).timestamp() * SECOND_MS
    except (ValueError, OverflowError):
        ts = -1
    if not 0 <= ts < _LATEST_MS:
        raise UserError(f"{name} must be a time such as 2026-10-05T09:30, or epoch seconds")
    return round(ts)


def window_of(text: str, view: View) -> Window:
    """The windows of a local date, of an instant, or `latest`. Raises `UserError`."""
    if text != "latest":
        return span_of(_with_its_plus(text), view.calendar, "window")
    return latest_window(view.archive, view.calendar)


def _with_its_plus(text: str) -> str:
    """In an address, an offset's unescaped plus arrives as a space."""
    return re.sub(r"(?<=\d\d:\d\d)([\d.]*) (\d\d:?\d\d)$", r"\1+\2", text)


def _span(given: dict[str, str], view: View) -> Window:
    start, end = (
        instant_of(given[name], view.calendar.zone, name) if name in given else default
        for name, default in zip(("since", "until"), EVERYTHING, strict=True)
    )
    if start >= end:
        raise UserError("since must come before until")
    window = window_of(given["window"], view) if "window" in given else EVERYTHING
    start, end = max(start, window.start), min(end, window.end)
    return Window(start, end) if start < end else Window(0, 0)


def _value(table: str, column: str, text: str) -> object:
    kind = SCHEMAS[table].field(column).type
    if kind == TEXT:
        return text.lower() if column == "level" else text
    return parsers.flag(text) if kind == pa.bool_() else parsers.up_to(2**53, least=0)(text)


def _cursor(text: str | None, table: str) -> Cursor:
    if text is None:
        return Cursor()
    if re.fullmatch(r"(\d{1,15}\.){2}\d{1,15}", text):
        cursor = Cursor(*map(int, text.split(".")))
        if cursor.at < _LATEST_MS:
            return cursor
    raise UserError(f"that is no cursor of {table}; take it from `next`")


def description() -> Schema:
    """The OpenAPI description, made from the tables' schemas."""
    paths = {f"/api/{name}": {"get": _table_operation(name)} for name in table_names()}
    text = {"text/plain": {"schema": _STRING}}
    health = object_of(ok={"type": "boolean"}, failing=_NAMES)
    paths["/api/routes/decide"] = {"post": _decision_operation()}
    paths["/api/routes/packed"] = {"get": _packed_operation()}
    paths["/healthz"] = {
        "get": {
            "operationId": "health",
            "security": [],
            "parameters": [_parameter("skip", "Checks to leave out, with commas.", _STRING)],
            "responses": {"200": _body("Well", health), "503": _body("A part is stuck", health)},
        }
    }
    paths["/metrics"] = {
        "get": {
            "operationId": "metrics",
            "responses": {"200": {"description": "For Prometheus", "content": text}},
        }
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "mobstream", "version": __version__},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"refused": _body("Refused, with the reason", object_of(error=_STRING))},
            "schemas": {name: row_schema(name) for name in table_names()},
        },
    }


def _table_operation(name: str) -> Schema:
    schemas = _PARAMETER_SCHEMAS | {
        column: {"type": "array", "items": cell_schema(SCHEMAS[name].field(column).type)}
        for column in columns_of(name)
    }
    page = object_of(
        schema={"type": "integer"},
        site=_STRING,
        table=_STRING,
        next={"type": ["string", "null"], "description": _NEXT},
        rows={"type": "array", "items": {"$ref": f"#/components/schemas/{name}"}},
    )
    found = _body("A page of rows. The `Link` header also has the next page.", page)
    found["content"]["text/csv"] = {"schema": _STRING}
    return {
        "operationId": name,
        "description": _FOR_ALL if table_specs()[name].audience != "device" else _FOR_DEVICES,
        "parameters": [
            _parameter(key, meaning, schemas.get(key, _STRING))
            for key, meaning in parameters_of(name).items()
        ],
        "responses": _or_refused(found),
    }


def _decision_operation() -> Schema:
    asked = object_of(carrier=_STRING, peers=_NAMES, destination=_STRING)
    asked["properties"]["best"] = {"type": ["number", "null"]}
    decision = object_of(copy_to=_NAMES, best=_NUMBER, basis=_STRING)
    return {
        "operationId": "decide",
        "description": f"Which peers a carrier should copy a message to. {_FOR_DEVICES}",
        "parameters": [_parameter("site", parameters_of("routes")["site"], _STRING)],
        "requestBody": _body("Names as the tables show them", asked) | {"required": True},
        "responses": _or_refused(_body("The decision", decision)),
    }


def _packed_operation() -> Schema:
    found = object_of(rows={"type": "array", "items": ROW_SCHEMA})
    found["properties"] |= HEAD_SCHEMA | {"version": {"type": ["string", "null"]}}
    unchanged = {"204": {"description": "They are still the version in `unless`"}}
    return {
        "operationId": PACKED_ROUTES,
        "description": f"The latest routes, whole. {_FOR_DEVICES}",
        "parameters": [
            _parameter("site", _GENERAL_PARAMETERS["site"], _STRING),
            _parameter("unless", "The `version` that the caller has.", _STRING),
        ],
        "responses": _or_refused(_body("With no routes, `version` is null", found)) | unchanged,
    }


def _parameter(name: str, meaning: str, schema: Schema) -> Schema:
    return {"name": name, "in": "query", "description": meaning, "schema": schema}


def _body(meaning: str, schema: Schema) -> Schema:
    return {"description": meaning, "content": {JSON: {"schema": schema}}}


def _or_refused(found: Schema) -> Schema:
    return {"200": found, "4XX": {"$ref": "#/components/responses/refused"}}
