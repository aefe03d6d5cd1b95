import io
import json
from argparse import Namespace

import pytest

from mobstream.alerts.store import AlertStore
from mobstream.cli.data import forget_device
from mobstream.cli.export import main as export_table
from mobstream.errors import UserError
from mobstream.journal.config import in_force
from mobstream.journal.records import ACCOUNT_KEPT_OUT, FOR_EVER, KEPT_OUT
from mobstream.model.alert import Alert
from mobstream.model.calendar import Calendar
from mobstream.model.ids import device_id, pseudonym
from mobstream.positioning.live import LivePositioning
from mobstream.positioning.queue import PositionQueue
from mobstream.positioning.store import PositionStore
from mobstream.results import erasure
from mobstream.results.erasure import MOST_DEVICES_A_DAY, forget, keep_out
from mobstream.results.export import export
from mobstream.results.query import Device, RowFilter
from tests.support.field import at, contact, fix, scan, stay
from tests.support.searching import files_with, forms_of

GONE = "the-forgotten-one"
SURVEY = [{"type": "scan", "x": x, "y": 0, "rssi": {"A": -40 - x}} for x in range(5)]


def day_of(day, names):
    events = [stay(at("09:00", day), name, "A", 600) for name in names]
    events += [fix(at("10:00", day), name, x=1, y=1) for name in names]
    events += [scan(at("11:00", day), name, {"A": -42}) for name in names]
    return events + [contact(at("12:00", day), names[0], name, 20) for name in names[1:]]


@pytest.fixture(params=["true", "false"])
def site(field, request):
    site = field(f"privacy.pseudonymise={request.param}", survey=SURVEY)
    site.publish(*day_of(0, ["a", GONE, "b"])).publish(fix("13:00", GONE, x=5, y=5))
    site.archive.of(PositionStore).fold(FOR_EVER)
    site.publish(*day_of(1, ["a", "b"])).publish(*day_of(2, [GONE, "a", "b"]))
    site.gone = device_id(GONE, site.key)
    site.shown = pseudonym(site.gone) if site.key else GONE
    ts = 1736154000000
    alerts = [
        Alert(ts, "clone", site.shown, "warning", "two places at once", "device"),
        Alert(ts, "swap", "x", "warning", f"behaves like {site.shown}", "device", ts, site.shown),
        Alert(ts, "ap_silent", "A", "warning", "silent", "site"),
    ]
    site.archive.of(AlertStore).add(alerts, ["mqtt"])
    return site


def traces(site):
    return files_with(site.data.path, GONE.encode(), *forms_of(pseudonym(site.gone)))


def test_no_byte_of_the_device_is_left_and_nothing_else_is_lost(site):
    tables = ("stays", "edges", "nodes", "embeddings", "positions", "events", "alerts")
    before = {table: site.rows(table, named=False) for table in tables}
    assert len(traces(site)) > 8
    removed = forget(site.archive, site.gone)
    assert traces(site) == []
    for table, rows in before.items():
        assert site.rows(table, named=False) == [
            row for row in rows if site.shown not in str(row)
        ], table
    assert (removed["edges"], removed["alerts"]) == (2, 2)
    assert [(row["nodes"], row["edges"]) for row in site.rows("windows")] == [(2, 1), (2, 1)]
    site.flush().rebuild()
    assert traces(site) == []
    assert forget(site.archive, site.gone) == {}


def test_a_position_on_its_way_is_not_stored_afterwards(site):
    [record] = list(site.journal.of_kind("gps"))[-1:]
    positioning = LivePositioning()
    for context in (*in_force(site.journal, record.seq), site.journal.all_names()):
        positioning.apply(context)
    on_its_way = positioning.apply(record, part=1)
    assert site.gone in on_its_way.rows["device"]
    forget(site.archive, site.gone)
    site.archive.of(PositionQueue).add([on_its_way])
    assert traces(site) == []


def test_it_may_come_back_unless_it_is_kept_out(site):
    keep_out(site.archive, site.gone, barred=True)
    forget(site.archive, site.gone)
    site.publish(*day_of(3, ["a", GONE])).replay(day_of(4, [GONE, "b"]))
    assert (traces(site), site.rejects()) == ([], {KEPT_OUT: 8})
    keep_out(site.archive, site.gone, barred=False)
    assert site.shown in site.replay(day_of(5, [GONE, "b"])).text("nodes").decode()


def test_all_that_is_held_on_a_device_can_be_exported(site):
    out = io.BytesIO()
    export(
        site.archive,
        RowFilter("all", device=Device.of(site.archive, site.gone)),
        "jsonl",
        Calendar("UTC", 86_400_000),
        out,
    )
    rows = list(map(json.loads, out.getvalue().splitlines()))
    for table in ("stays", "edges", "nodes", "embeddings", "positions", "events", "alerts"):
        theirs = [
            {"table": table} | row
            for row in site.rows(table, named=False)
            if site.shown in str(row)
        ]
        assert theirs
        assert [row for row in rows if row["table"] == table] == theirs


def test_a_scan_that_was_still_growing_does_not_come_back_with_the_device(field):
    site = field(survey=SURVEY).publish(scan("09:00", GONE, {"A": -42}))
    forget(site.archive, site.id(GONE))
    site.publish(scan("09:00:03", GONE, {"B": -80}))
    assert site.rows("positions") == []


WREN = "wren@quillmoor.example"
WRENS = ["wrens-laptop", *(f"wrens-phone-{day}" for day in range(3))]


def signed_in(day, account, *names):
    return [stay(at("09:00", day), name, "A", 3600) | {"account": account} for name in names]


@pytest.fixture(params=["true", "false"])
def campus(field, request):
    """Three days, the last still open. The phone has a new address on each."""
    site = field(f"privacy.pseudonymise={request.param}")
    for day in range(3):
        site.publish(*signed_in(day, WREN, WRENS[0], WRENS[1 + day]), *signed_in(day, "finch", "a"))
        site.publish(fix(at("12:00", day), WRENS[0], x=1, y=1))
    return site.checkpoint()


def run(command, site, name, **given):
    common = {"data": site.data.path, "config": None, "set": [], "device": name}
    flags = dict.fromkeys(("keep_out", "let_in", "force", "window", "format"))
    flags |= dict.fromkeys(("start", "until", "place", "level", "newest", "latest"))
    command(Namespace(**common, **flags | given))


def traces_of_wren(site):
    ids = [site.data.account(WREN, site.settings), *map(site.id, WRENS)]
    return files_with(site.data.path, b"wren", *(f for i in ids for f in forms_of(pseudonym(i))))


def test_an_account_takes_all_its_devices_in_one_pass(campus, capsys):
    assert traces_of_wren(campus)
    revisions = [window.revision for window in campus.store.windows()]
    run(forget_device, campus, WREN.upper())
    assert "account of 4 devices" in capsys.readouterr().out
    assert traces_of_wren(campus) == []
    assert [window.revision - 1 for window in campus.store.windows()] == revisions
    assert {stay[0] for stay in campus.catch_up().checkpoint().flush().stays()} == {"a"}
    assert traces_of_wren(campus) == []


def test_an_accounts_devices_are_found_once_their_events_have_expired(campus):
    campus.flush().journal.db.change("DELETE FROM records WHERE last_end IS NOT NULL")
    run(forget_device, campus, WREN)
    assert traces_of_wren(campus) == []


@pytest.mark.parametrize("step", ["_from_journal", "_from_window", "replacing"])
def test_forgetting_an_account_goes_on_after_being_cut_short(campus, monkeypatch, step):
    real = getattr(erasure, step)

    def cut_short(*arguments):
        real(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(erasure, step, cut_short)
        run(forget_device, campus, WREN)
    run(forget_device, campus, WREN)
    assert traces_of_wren(campus) == []


@pytest.mark.parametrize("expired", [False, True])
def test_a_shared_account_is_erased_only_by_force(field, expired):
    guests = [f"guest-{number}" for number in range(MOST_DEVICES_A_DAY + 1)]
    site = field().replay(signed_in(0, "conference", *guests))
    if expired:
        site.journal.db.change("DELETE FROM records WHERE last_end IS NOT NULL")
    with pytest.raises(UserError, match=r"shared: 13 devices .* --force"):
        run(forget_device, site, "conference", keep_out=True)
    with pytest.raises(UserError, match="shared"):
        run(export_table, site, "conference", table="all")
    assert (len(site.stays()), site.journal.db.value("SELECT * FROM barred")) == (13, None)
    run(forget_device, site, "conference", force=True)
    assert site.stays() == []


def test_an_account_is_kept_out_with_its_devices_and_let_in_with_them(campus):
    def come_back(day):
        events = [*signed_in(day, WREN, "wrens-new"), *signed_in(day, "finch", "a")]
        campus.publish(*events, *(fix(at("12:00", day), name, x=1, y=1) for name in WRENS[:2]))

    run(forget_device, campus, WRENS[1], keep_out=True)
    run(forget_device, campus, WREN, keep_out=True)
    come_back(3)
    assert (traces_of_wren(campus), campus.rejects()) == ([], {ACCOUNT_KEPT_OUT: 1, KEPT_OUT: 2})
    run(forget_device, campus, WREN, let_in=True)
    come_back(4)
    assert {row["device"] for row in campus.rows("events")} == {"a", "wrens-new", WRENS[0]}


def test_all_that_is_held_on_an_account_can_be_exported(campus, capsys):
    run(export_table, campus, WREN, table="all")
    rows = campus.named(list(map(json.loads, capsys.readouterr().out.splitlines())))
    assert {row["device"] for row in rows if row["table"] == "events"} == set(WRENS)
