"""The filters of `export` and the API, against plain Python on the whole table."""

import io
import json
import random
from contextlib import closing, redirect_stdout
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
import pytest

from mobstream.alerts.store import AlertStore
from mobstream.cli.main import parser, run_command
from mobstream.errors import UserError
from mobstream.model.alert import DEVICE, SITE, WARNING, Alert
from mobstream.model.tables import table_names, table_specs
from mobstream.results import parquet
from mobstream.results.store import StoredWindow
from mobstream.results.tables import SCHEMAS
from mobstream.web import api
from mobstream.web.access import Access
from mobstream.web.requests import ReadRequest, SiteSource
from mobstream.web.view import View
from tests.support.field import IN_CLEAR, InProcessSite, at, join, scan, seconds, stay

INVENTORY = """ap,aliases,building,floor,room,capacity,x,y
A1,first,Hall,1,Aula,6,0,0
A2,,Hall,1,Aula,6,10,0
B,,Hall,2,Lab,4,0,10
C,,annex,1,,,200,0
"""
PATHS = {
    "A1": ("A1", "Hall/Aula", "Hall/1", "Hall"),
    "A2": ("A2", "Hall/Aula", "Hall/1", "Hall"),
    "B": ("B", "Hall/Lab", "Hall/2", "Hall"),
    "C": ("C", None, "annex/1", "annex"),
    "Stray": ("Stray", None, None, None),
}
LEVELS = ("ap", "room", "floor", "building")
LEVEL_OF = {name: LEVELS[n] for path in PATHS.values() for n, name in enumerate(path) if name}
HOUR, DAY = 3600, 86400
TIMED = [name for name in table_names() if name not in ("rejects", "forecast")]
WITHOUT_INSTANTS = ("stays", "positions", "events", "alerts")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Three closed days, and the first hour of a fourth. One device alone goes to `Stray`."""
    chance, events = random.Random(1), []
    for day in range(3):
        for device in (f"d{n}" for n in range(14)):
            for hour, ap in enumerate(["C", "A1", chance.choice(["A2", "B"])], 9):
                start = at("00:00", day) + hour * HOUR + chance.randrange(300)
                events.append(stay(start, device, ap, 3000))
        events.append(stay(at("13:00", day), "d0", "Stray", 900))
        events += [scan(at(f"1{n}:00", day), "d1", {ap: -40}) for n, ap in enumerate(PATHS)]
    folder = tmp_path_factory.mktemp("filters") / "data"
    with closing(InProcessSite(folder, IN_CLEAR, inventory=INVENTORY, live=True)) as made:
        made.replay(events)
        for n in range(12):
            made.publish(join(at(f"00:{n * 4:02}", 3), f"d{n}", "first" if n else "B"))
        alerts = [
            Alert(int(at("10:00", day) + n) * 1000, "flapping", subject, WARNING, "So.", about)
            for day in range(3)
            for n, (subject, about) in enumerate([("A1", SITE), ("annex", SITE), ("d2", DEVICE)])
        ]
        alerts = [alert._replace(places=PATHS["B"]) for alert in alerts[:3]] + alerts[3:]
        made.archive.of(AlertStore).add(alerts, ())
        yield made


@pytest.fixture(scope="module")
def ask(site):
    """Gives the pages of an answer."""
    view = View(source := SiteSource(site.data.path, site.settings, ()))

    def ask(table, parameters=(), access=Access.DEVICES):
        pages = []
        while parameters is not None:
            given = tuple((key, str(value)) for key, value in parameters)
            reply = api.answer(ReadRequest(source, f"/api/{table}", given, access), view)
            page = json.loads(reply.body)
            pages.append(page["rows"])
            assert len(pages) < 200, "the pages get nowhere"
            parameters = page["next"] and parse_qsl(urlsplit(page["next"]).query)
        return pages

    with closing(view.archive):
        yield ask


def export(site, *words):
    pa.array([])  # Arrow finds pandas now, before the command can hide it from this process.
    words = ["export", *map(str, words), "--format=jsonl", f"--data={site.data.path}"]
    with redirect_stdout(io.TextIOWrapper(out := io.BytesIO())):
        run_command(parser().parse_args(words))
        return list(map(json.loads, out.getvalue().splitlines()))


def within(place):
    return {
        name for path in PATHS.values() if place in path for name in path[: path.index(place) + 1]
    } - {None}


def is_at(row, place, levels, concerned):
    if "level" in row:
        inner = levels and LEVEL_OF[place] not in levels
        return row["place"] in (within(place) if inner else {place})
    if "subject" in row:
        return bool(within(place) & {row["subject"], *concerned.get(row["id"], ())})
    if "floor" in row and LEVEL_OF[place] == "floor":
        return f"{row['building']}/{row['floor']}" == place
    if "ap" in row:
        return {"first": "A1"}.get(row["ap"], row["ap"]) in within(place)
    return place in map(row.get, ("place", "building", "origin", "target"))


def is_between(row, start, end):
    if "ts" in row:
        return start <= seconds(row["ts"]) < end
    if "start" in row:
        return seconds(row["start"]) < end and seconds(row["end"]) > start
    return start - DAY < seconds(row["window"]) < end


def random_filter(table, chance):
    columns, wanted = SCHEMAS[table].names, {"place": [], "level": []}
    if table == "alerts" or {"place", "ap", "building", "origin"} & {*columns}:
        levels = {"positions": ("floor", "building")}.get(table, LEVELS)
        levels = ("building",) if table in ("flows", "building_hours") else levels
        names = [name for name, level in LEVEL_OF.items() if level in levels]
        wanted["place"] = chance.sample(names, chance.randrange(3))
    if "level" in columns:
        wanted["level"] = chance.sample(LEVELS[table == "utilisation" :], chance.randrange(3))
    start = at("00:00") + chance.randrange(-DAY, 2 * DAY)
    end = chance.choice([start + chance.randrange(HOUR, 2 * DAY), at("00:31", 3), at("00:00", 9)])
    wanted |= {"since": int(start), "until": int(end), "newest": chance.choice([0, 1, 7, 150])}
    return wanted | {"latest": table not in WITHOUT_INSTANTS and chance.random() < 0.3}


def plainly_filtered(table, rows, wanted, concerned):
    rows = [row for row in rows if is_between(row, wanted["since"], wanted["until"])]
    if wanted["latest"] and rows:
        column = "ts" if "ts" in rows[0] else "window"
        last = max(row[column] for row in rows)
        rows = [row for row in rows if row[column] == last]
    if levels := wanted["level"]:
        rows = [row for row in rows if row["level"] in levels]
    if places := wanted["place"]:
        rows = [row for row in rows if any(is_at(row, p, levels, concerned) for p in places)]
    if wanted["newest"] and (column := {"stays": "start", "events": "ts"}.get(table)):
        rows = sorted(rows, key=lambda row: seconds(row[column]))
    return rows[-wanted["newest"] :]


def parameters_of(wanted, chance):
    found = [(key, value) for key, value in wanted.items() if value and not isinstance(value, list)]
    found += [("level", level) for level in wanted["level"]]
    return found + [("place", chance.choice([p, p.upper(), p.lower()])) for p in wanted["place"]]


def concerned_places(site):
    return {each.alert.id: each.alert.places for each in site.archive.of(AlertStore).between()}


@pytest.mark.parametrize("table", TIMED)
def test_the_api_keeps_what_plain_python_would_of_the_rows_that_are_shown(
    site, ask, table, monkeypatch
):
    chance, aggregate = random.Random(table), table_specs()[table].audience != "device"
    for access in [Access.DEVICES, Access.AGGREGATES][: 1 + aggregate]:
        rows = [row for page in ask(table, [("limit", 10_000)], access) for row in page]
        concerned = concerned_places(site) if access is Access.DEVICES else {}
        for _ in range(12):
            monkeypatch.setattr(api, "SEARCH_S", chance.choice([-1, 60]))
            wanted = random_filter(table, chance)
            expected = plainly_filtered(table, rows, wanted, concerned)
            limit = chance.choice([len(expected) // 3 + 1, 10_000])
            pages = ask(table, [*parameters_of(wanted, chance), ("limit", limit)], access)
            assert max(map(len, pages)) <= limit
            pages = pages[::-1] if wanted["newest"] else pages
            assert [row for page in pages for row in page] == expected, (wanted, access)


@pytest.mark.parametrize("table", TIMED)
def test_export_keeps_what_plain_python_would(site, table):
    chance, rows = random.Random(f"export {table}"), export(site, table)
    assert rows or table in ("signals", "routes", "relays", "nodes_provisional")
    for _ in range(4):
        wanted = random_filter(table, chance)
        if levels := wanted["level"]:
            wanted["place"] = [
                p for p in wanted["place"] if {*map(LEVEL_OF.get, within(p))} & {*levels}
            ]
        words = [f"--{key}={name.upper()}" for key in ("place", "level") for name in wanted[key]]
        for key, ts in (("since", wanted["since"]), ("until", wanted["until"] - 1)):
            words.append(f"--{key}={datetime.fromtimestamp(ts, UTC).isoformat()}")
        words += ["--latest"] * wanted["latest"]
        words += [f"--newest={wanted['newest']}"] * bool(wanted["newest"])
        expected = plainly_filtered(table, rows, wanted, concerned_places(site))
        assert export(site, table, *words) == expected, words


def test_until_includes_its_date(site):
    rows = export(site, "windows", "--from", "2025-01-07", "--until", "2025-01-08")
    assert [row["window"][:10] for row in rows] == ["2025-01-07", "2025-01-08"]
    assert export(site, "windows", "--window", "latest") == rows[-1:]


def test_an_alias_names_its_ap_and_the_site_names_everything(site):
    assert export(site, "stays", "--place=FIRST") == export(site, "stays", "--place=A1") != []
    assert export(site, "stays", "--place=Campus") == export(site, "stays")
    rooms = export(site, "forecast", "--place=campus", "--level=room", "--newest=2")
    assert [row["place"] for row in rooms] == ["Hall/Aula", "Hall/Lab"]


def test_the_newest_rows_are_found_without_opening_earlier_windows(site, monkeypatch):
    opened, chunks = [], StoredWindow.chunks
    monkeypatch.setattr(StoredWindow, "chunks", lambda w, n: opened.append(w) or chunks(w, n))
    [now] = export(site, "occupancy", "--latest", "--level=site")
    assert now["ts"].startswith("2025-01-09T00:4")
    opened.clear()
    export(site, "stays", "--newest=3")
    assert opened == site.store.windows()[-1:]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("occupancy --place hal", "there is no place 'hal'; did you mean Hall?"),
        ("stays --place aula", "did you mean Hall/Aula?"),
        ("group_places --place nowhere", "there is no place 'nowhere'"),
        ("occupancy --level rooms", "its levels are ap, room, floor, building, site"),
        ("utilisation --level ap", "utilisation has no level 'ap'"),
        ("occupancy --place annex --level room", "there is no room in annex"),
        ("flows --place hall/lab", "only buildings, and Hall/Lab is none; it is in Hall"),
        ("nodes --place hall", "nodes has no places"),
        ("stays --level ap", "stays has no levels"),
        ("alerts --latest", "use --newest N"),
        ("alerts --newest 0", "from 1"),
        ("rejects --from 2025-01-06", "leave out --from"),
        ("occupancy --device d1 --newest 1", "leave out --device"),
        ("all --device d1 --place hall", "leave out --place"),
        ("nodes --from 2025-01-07 --until 2025-01-06", "--until must come after --from"),
        ("nodes --from 2025-01-07 --window 2025-01-06", "--window lies outside"),
        ("nodes --until soon", "--until takes a date"),
    ],
)
def test_export_names_a_mistake(site, words, message):
    with pytest.raises(UserError) as raised:
        export(site, *words.split())
    assert message in str(raised.value)


@pytest.mark.parametrize("table", ["occupancy", "aps", "flows", "alerts", "building_hours"])
def test_an_aggregate_reader_cannot_tell_that_an_unlisted_ap_was_heard(ask, table):
    for name in ("Stray", "stray", "never-heard"):
        assert ask(table, [("place", name), ("newest", 5)], Access.AGGREGATES) == [[]]


def test_a_mark_that_is_withheld_passes_no_filter(field):
    site = field(inventory=INVENTORY).replay([stay("09:00", "d", "B", 3600)])
    [window] = site.store.windows()
    rows = pa.concat_tables(window.parts("occupancy"))
    high = pa.array(["high"] * len(rows)).dictionary_encode()
    rows = rows.set_column(rows.column_names.index("unusual"), "unusual", high)
    parquet.write(window.folder / "occupancy.parquet", "occupancy", [rows])
    view = View(source := SiteSource(site.data.path, site.settings, ()))
    with closing(view.archive):
        for access, some in ((Access.DEVICES, True), (Access.AGGREGATES, False)):
            request = ReadRequest(source, "/api/occupancy", (("unusual", "high"),), access)
            assert bool(json.loads(api.answer(request, view).body)["rows"]) == some
