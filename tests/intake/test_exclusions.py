import gzip

import pytest

from mobstream.intake import messages
from mobstream.intake.records import TOO_DEEP
from mobstream.pipeline.close_window import TOO_MANY_DEVICES
from tests.intake.test_native import decode
from tests.support.field import at, contact, fix, lines, scan, stay
from tests.support.searching import files_with

INVENTORY = """ap,aliases,building,lat,lon
clinic-1,00:00:5e:00:53:c1,Clinic,52.1,9.2
chapel-1,,Chapel,,
A,,Heron,52.2,9.2
"""


def test_an_excluded_device_is_in_no_file_even_as_a_peer_or_in_the_settings(field):
    site = field("privacy.exclude_devices=02-00-5E-10-00-01")
    mac = "02:00:5e:10:00:01"
    site.publish(
        stay("09:00", mac, "A", 600), contact("09:00", "a", mac, 20), stay("09:00", "a", "A", 600)
    )
    assert len(site.flush().rows("events")) == 1
    assert site.rejects() == {"device is excluded": 1, "peer is excluded": 1}
    assert files_with(site.data.path, mac.encode(), b"02-00-5E") == []
    assert len(site.data.settings({}).exclude_devices) == 1


def test_nothing_is_recorded_at_an_excluded_place(field):
    site = field('privacy.exclude_places=["clinic", "chapel-1", "unlisted"]', inventory=INVENTORY)
    there = [
        stay("09:00", "a", ap, 60)
        for ap in ("00-00-5E-00-53-C1:eduroam", "Chapel-1", "unlisted:guest")
    ]
    there += [
        fix("09:00", "a", lat=52.1005, lon=9.2),
        scan("09:00", "a", {"clinic-1": -40, "A": -70}),
    ]
    elsewhere = [stay("10:00", "a", "A", 60), fix("10:00", "a", lat=52.102, lon=9.2)]
    site.publish(*there, *elsewhere, scan("10:00", "a", {"clinic-1": -80, "A": -50}))
    assert {row["ts"][11:13] for row in site.rows("events")} == {"10"}
    assert (len(site.rows("events")), sum(site.rejects().values())) == (4, len(there))


def test_named_infrastructure_keeps_its_name(field):
    site = field("privacy.keep_names=gateway-1,bus 7")
    site.replay([stay("09:00", name, "A", 600) for name in ("gateway-1", "bus 7", "alice")])
    names = [row["device"] for row in site.rows("nodes", named=False)]
    assert (names[:2], len(names[2])) == (["bus 7", "gateway-1"], 17)


def test_a_flood_of_new_ids_cannot_push_out_known_or_busy_devices(field):
    site = field("limits.new_devices=3").publish(*(stay("09:00", name, "A", 600) for name in "abc"))
    tuesday = [stay(at("09:00", 1), name, "A", 600) for name in ["a", "b", "c", "busy", *range(50)]]
    site.publish(*tuesday, stay(at("10:00", 1), "busy", "A", 600)).flush()
    names = {row["device"] for row in site.rows("nodes")[3:]}
    assert (len(names), names > {"a", "b", "c", "busy"}) == (6, True)
    assert (
        site.rejects()
        == {TOO_MANY_DEVICES: 48}
        == {TOO_MANY_DEVICES: site.rows("windows")[1]["refused"]}
    )


def test_messages_past_the_limits_are_cut_short_and_the_next_is_kept():
    good = lines([stay("09:00", "a", "A", 60)])
    for payload, reason in [
        (b"{x}\n" * 4_000_000, messages.GIVEN_UP),
        (gzip.compress(b"{}" * 8_000_000), messages.GIVEN_UP),
        (b'{"a":' * 50_000, TOO_DEEP),
    ]:
        commit = decode(payload, good)
        assert (commit.rejects[reason], len(commit.events["assoc"])) == (1, 1)
        assert commit.rejects.total() < 1_000_000


@pytest.mark.parametrize("together", [True, False])
def test_other_aps_reports_do_not_place_a_device_at_an_excluded_one(field, together):
    site = field("privacy.exclude_places=clinic", inventory=INVENTORY)
    heard = [(0, "clinic-1", -30), (1, "A", -70), (2, "chapel-1", -70), (60, "A", -70)]
    events = [scan(at("09:00") + after_s, "d", {ap: dbm}) for after_s, ap, dbm in heard]
    for group in [events] if together else [[event] for event in events]:
        site.publish(*group)
    assert [row["ts"][11:19] for row in site.rows("events")] == ["09:01:00"]
