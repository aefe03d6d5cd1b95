import hashlib
import hmac
import json

import pytest

from mobstream.intake.feeds.mist import NO_SPAN, NOT_MIST, OTHER_TOPIC
from mobstream.model.events import IDLE_UNSTATED
from mobstream.model.ids import account_id
from tests.support.field import at, lines
from tests.support.vendors import (
    KEY,
    NINE,
    SECRET,
    USER,
    ap_mac,
    client_mac,
    feed_named,
    mist,
    mist_event,
    read,
    stored,
)


def test_a_join_and_its_session_are_one_stay_and_a_roam_starts_another(field):
    bodies = [
        mist(mist_event(at("09:00")), topic="client-join"),
        mist(mist_event(at("09:10"), ap=2), topic="client-join"),
        mist(mist_event(at("09:00"), at("09:10")), mist_event(at("09:10"), at("09:30"), ap=2)),
    ]
    site = field().replay(lines(bodies), feed="mist")
    assert [stay[:4] for stay in site.stays()] == [
        (client_mac(1), ap_mac(1), "09:00", "09:10"),
        (client_mac(1), ap_mac(2), "09:10", "09:30"),
    ]
    assert site.rejects() == {}


@pytest.mark.parametrize(
    ("missing", "duration_s"), [({}, 600.25), ({"disconnect_float": None}, 600)]
)
def test_a_session_is_as_exact_as_both_its_ends(missing, duration_s):
    (record,), _ = read(feed_named("mist"), mist(mist_event(NINE + 0.5, NINE + 600.75, **missing)))
    assert (record["ts"], record["duration_s"]) == (NINE + 0.5, duration_s)


def test_a_session_with_no_end_costs_only_itself():
    body = mist(mist_event(), mist_event(NINE, NINE + 60, client=2))
    records, rejects = read(feed_named("mist"), body)
    assert [record["device"] for record in records] == [client_mac(2, "")]
    assert rejects == {NO_SPAN: 1}


def test_aps_can_go_by_name_where_they_have_one():
    body = mist(mist_event(), mist_event(ap=2, ap_name=""), topic="client-join")
    records, _ = read(feed_named("mist", ap_field="ap_name"), body)
    assert [record["ap"] for record in records] == ["heron-1", ap_mac(2, "")]
    with pytest.raises(ValueError, match="ap_field must be one of"):
        feed_named("mist", ap_field="client_username")


@pytest.mark.parametrize(
    ("body", "rejects"),
    [
        (mist({"id": "1"}, topic="ping"), {}),
        (mist(mist_event(), topic="device-events"), {OTHER_TOPIC: 1}),
        ({"type": "assoc"}, {NOT_MIST: 1}),
    ],
)
def test_other_messages_give_no_events(body, rejects):
    assert read(feed_named("mist"), body) == ([], rejects)


def test_only_the_signature_of_this_body_with_this_secret_is_authentic():
    feed, body = feed_named("mist"), json.dumps(mist()).encode()
    signed = {"x-mist-signature-v2": hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()}
    assert feed.authentic(signed, body, SECRET)
    assert not feed.authentic(signed, body + b" ", SECRET)
    assert not feed.authentic(signed, body, "another")
    assert not feed.authentic({}, body, SECRET)
    assert not feed.authentic({"x-mist-signature-v2": "é\udcff"}, body, SECRET)


@pytest.mark.parametrize(
    ("options", "idle_s"), [({}, IDLE_UNSTATED), ({"idle_timeout": "5m"}, 300)]
)
def test_a_session_has_its_account_and_says_whether_it_timed_out(options, idle_s):
    sessions = (mist_event(NINE, NINE + 900, termination_reason=why) for why in (1, 2, 3, []))
    rows = stored(feed_named("mist", **options), mist(*sessions))[0]["assoc"]
    assert rows["idle_s"].tolist() == [0, idle_s, 0, 0]
    assert set(rows["account"]) == {account_id(USER, KEY)}
