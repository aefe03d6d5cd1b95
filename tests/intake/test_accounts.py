"""Accounts, networks and idle time in association events."""

import json
import re
from collections import Counter

import pytest

from mobstream.intake import columns
from mobstream.intake.columns import Assoc, BareAssoc, shaped_records
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.validation import AT_EXCLUDED_SSID
from mobstream.journal.records import ACCOUNT_KEPT_OUT
from mobstream.model.events import IDLE_UNSTATED
from mobstream.model.ids import account_id, account_name, name_id
from mobstream.model.reasons import EXPECTED
from mobstream.settings.declarations import Settings
from tests.support.vendors import KEY, NINE, feed_named, stored

WREN = account_id("wren", KEY)
EVENT = {"type": "assoc", "ts": NINE, "device": "d1", "ap": "A", "event": "leave"}


def native(*changes, ids=None):
    text = "".join(json.dumps(EVENT | change) + "\n" for change in changes)
    return stored(feed_named("events"), text.encode(), ids)


@pytest.mark.parametrize(
    "name",
    [
        *("anonymous", "Anonymous@quillmoor.example", "@quillmoor.example", "anon", "anon-7@q"),
        *("anonymous2026@q", "QUILL\\anonymous", "anonimo@q", "guest"),
        *("null", "(null)", "unknown", "-", "N/A", "", "  ", "0x00", None),
        *("host/lab-7.quillmoor.example", "LAB-7$", "QUILL\\LAB-7$", "lab-7$@q"),
        *("02005e100001", "02-00-5E-10-00-01", "0200.5e10.0001", "02005e-100001@mac"),
        *("w" * 300, "wr\x00en", True, 1.5, ["wren"], {"id": 1}),
    ],
)
def test_what_is_no_account_costs_only_itself(name):
    events, rejects = native({"account": name}, {"account": "wren"})
    assert (sorted(events["assoc"]["account"]), rejects) == ([0, WREN], {})


@pytest.mark.parametrize("name", ["anona", "nullman@q", "hostetler", "202512345678", "0xff01", 7])
def test_names_that_only_look_like_those_are_accounts(name):
    assert native({"account": name})[0]["assoc"]["account"].all()


def test_twelve_digits_are_no_account_for_the_device_that_they_name():
    events, _ = native(*({"account": "020055100001", "device": d} for d in ("0200.5510.0001", "d")))
    assert (events["assoc"]["account"] > 0).tolist() == [False, True]


def test_every_spelling_is_one_account():
    assert {account_name(name) for name in (" Wren ", "WREN", "0x7772656e00")} == {"wren"}


def test_the_id_needs_the_key_and_is_not_that_of_a_device():
    assert WREN not in (0, name_id("wren", KEY), name_id("wren"), account_id("wren", b"other"))
    for ids, expected in ((Ids(b"", account_key=KEY), WREN), (Ids(b""), 0)):
        assert native({"account": "wren"}, ids=ids)[0]["assoc"]["account"] == expected


def test_accounts_can_be_turned_off():
    ids = Ids(KEY, Settings(accounts=False))
    assert native({"account": "wren"}, ids=ids)[0]["assoc"]["account"] == 0


@pytest.mark.parametrize(
    ("change", "idle_s"),
    [
        ({}, 0),
        ({"timed_out": True}, IDLE_UNSTATED),
        ({"timed_out": "TRUE", "idle_s": "soon"}, IDLE_UNSTATED),
        ({"timed_out": True, "idle_s": 299.5}, 300),
        ({"idle_s": "300"}, 300),
        ({"idle_s": 1e30}, IDLE_UNSTATED - 1),
        ({"idle_s": 300, "event": "join", "duration_s": 900}, 300),
        ({"idle_s": 300, "timed_out": True, "event": "join"}, 0),
        ({"idle_s": 300, "event": "seen"}, 0),
        ({"timed_out": False, "idle_s": None}, 0),
        ({"timed_out": "false", "idle_s": -1}, 0),
        ({"timed_out": [1], "idle_s": {}}, 0),
    ],
)
def test_idle_time_is_stored_on_the_end_of_a_stay(change, idle_s):
    events, rejects = native(change)
    assert (events["assoc"]["idle_s"].tolist(), rejects) == ([idle_s], {})


def test_the_fields_keep_json_on_the_fast_path():
    more = {"account": "wren", "ssid": "eduroam", "timed_out": True, "idle_s": 300}
    for event, shape in ((EVENT, BareAssoc), (EVENT | more, Assoc)):
        for document in (event, [EVENT, event]):
            assert type(shaped_records(json.dumps(document).encode(), Counter())[-1]) is shape


def test_csv_has_them_too_and_may_repeat_one():
    text = "type;ts;device;ap;event;Account;ssid;SSID;timed_out;idle_s\n"
    text += "".join(f"assoc;{NINE};d1;A;leave;{rest}\n" for rest in ("Wren;;;1;", ";;;;299,5"))
    events, _ = stored(feed_named("events"), text.encode())
    assert events["assoc"][["account", "idle_s"]].tolist() == [(WREN, IDLE_UNSTATED), (0, 300)]


def test_a_mapping_has_them_too():
    feed = feed_named(
        "mapped",
        columns=["ts", "device", "ap", "account", "ssid", "timed_out", "idle_s"],
        constants={"type": "assoc", "event": "leave"},
        values={"timed_out": {"aged out": True}},
        scale={"idle_s": 60},
    )
    rows = ("wren,eduroam,aged out,?", "-,eduroam,left,5", "wren,IoT,left,")
    text = "".join(f"{NINE},d1,A,{row}\n" for row in rows)
    events, rejects = stored(feed, text.encode(), Ids(KEY, Settings(exclude_ssids=("iot",))))
    assert events["assoc"][["account", "idle_s"]].tolist() == [(WREN, IDLE_UNSTATED), (0, 300)]
    assert rejects == {AT_EXCLUDED_SSID: 1}


def test_an_excluded_network_is_left_out_in_any_letter_case():
    ids = Ids(KEY, Settings(exclude_ssids=("Quill-IoT", "7")))
    ssids = ["quill-iot", " QUILL-IOT", 7, "eduroam", None, "", ["quill-iot"], "x" * 999]
    scan = {"type": "scan", "rssi": -60, "ssid": "quill-iot"}
    events, rejects = native(*({"ssid": ssid} for ssid in ssids), scan, ids=ids)
    assert (len(events["assoc"]), len(events["scan"]), rejects) == (5, 1, {AT_EXCLUDED_SSID: 3})


def test_a_flood_of_accounts_is_not_remembered(monkeypatch):
    monkeypatch.setattr(columns, "_MAX_CHARACTERS", 16_000)
    ids = Ids(KEY)
    events, _ = native(*({"account": f"u{n}"} for n in range(1000)), ids=ids)
    assert len(set(events["assoc"]["account"])) == 1000
    assert len(ids._accounts._known) <= 100


@pytest.mark.parametrize("reason", [AT_EXCLUDED_SSID, ACCOUNT_KEPT_OUT])
def test_what_is_left_out_on_purpose_is_no_fault_of_the_feed(reason):
    assert re.fullmatch(EXPECTED, reason)
