"""What becomes of alerts once they are found: revisions, the daily limit, marks and watches."""

import json
import random

import pytest

from mobstream.alerts.store import AlertStore, Silence
from mobstream.alerts.watch import Watches
from mobstream.errors import UserError
from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import FOR_EVER, now_ms
from mobstream.model.alert import CRITICAL, DEVICE, INFO, SITE, WARNING, WATCHED, Alert
from mobstream.pipeline.health import StatusCollector
from mobstream.publish.outbox import Envelopes
from mobstream.results.erasure import forget
from tests.support.field import MONDAY, at, contact, fix, join, leave, scan, seen

T = MONDAY * 1000
DEAD = Alert(T, "ap_silent", "A", WARNING, "silent", SITE)
INVENTORY = "ap,aliases,building\nA,,Hall\nB,00:00:5e:00:53:0b,Library\n"


def odd(subject, score=1.0, severity=WARNING, ts=T, places=("A",)):
    return Alert(ts, "new_place", subject, severity, "odd", DEVICE, ts, None, places, score)


@pytest.fixture
def site(field):
    return field("alerts.max_per_day=2", "timezone=Asia/Tokyo", live_only=True, live=True)


@pytest.fixture
def store(site):
    return site.archive.of(AlertStore)


def sent(site, outlet="mqtt"):
    """Empty the queue. Gives each message's id after the alert's own, its severity and state."""
    store = site.archive.of(AlertStore)
    queued = store.unsent(outlet)
    store.mark_sent(outlet, [each.alert for each in queued])
    bodies = [json.loads(Envelopes("", site.settings).alert(each)[1]) for each in queued]
    return [
        (b["id"].partition(r["id"])[2], r["severity"], r["state"])
        for b in bodies
        for r in b["rows"]
    ]


def severe(store):
    return {each.alert.subject for each in store.between() if each.alert.severity != INFO}


def test_a_revision_is_delivered_if_it_rises_or_reopens_and_never_twice(site, store):
    story = [
        (DEAD, [("", WARNING, "open")]),
        (DEAD._replace(revision=1, score=2), []),
        (DEAD._replace(revision=2, severity=CRITICAL), [("/2", CRITICAL, "open")]),
        (DEAD._replace(revision=2, end=T + 9), [("/2/ended", CRITICAL, "ended")]),
        (DEAD._replace(revision=3, score=3, reason="again"), [("/3", WARNING, "open")]),
    ]
    for alert, messages in story:
        store.add([alert])
        assert sent(site) == messages
    for alert, _ in story:
        store.add([alert])
        assert sent(site) == []
    [row] = site.rows("alerts")
    assert (row["reason"], row["score"], row["end"]) == ("again", 3, None)


@pytest.mark.parametrize("seed", range(3))
def test_the_strongest_of_a_local_day_are_kept_in_any_order(store, seed):
    found = [odd("a", 9), odd("b", 8), odd("c", 1, CRITICAL), odd("d", 99, INFO), DEAD]
    found.append(odd("tomorrow in Tokyo", ts=T + 15 * 3_600_000))
    random.Random(seed).shuffle(found)
    for alert in found:
        store.add([alert])
    assert severe(store) == {"a", "c", "A", "tomorrow in Tokyo"}


def test_a_revised_window_gives_its_places_back(store):
    store.add([odd("live", 2)])
    store.add([odd("a", 3), odd("b", 4)], window=T)
    assert severe(store) == {"a", "b"}
    store.add([odd("a", 1), odd("c", 3)], window=T)
    assert severe(store) == {"live", "c"}


def test_ever_stronger_alerts_do_not_flood_the_outlets_and_a_watch_gets_through(site, store):
    delivered = []
    for n in range(12):
        store.add([odd(f"d{n}", n + 1, CRITICAL if n > 5 else WARNING)])
        delivered += [severity for _, severity, _ in sent(site) if severity != INFO]
    assert delivered == [WARNING, WARNING, CRITICAL]
    store.add([odd(f"w{n}")._replace(kind=WATCHED) for n in range(3)])
    assert (severe(store), sent(site)) == ({"w0", "w1", "w2"}, [("", WARNING, "ended")] * 3)


def counted(site):
    return [a["reason"] for a in StatusCollector(site.archive, site.settings).take()["open_alerts"]]


@pytest.mark.parametrize("start", [0, "now"])
def test_a_silence_covers_what_is_open_until_it_is_lifted(site, store, start):
    store.add([DEAD])
    sent(site)
    number = store.silence(Silence(place="a", start=start and now_ms()))
    store.apply_silences(T + 60_000)
    assert ([row["state"] for row in site.rows("alerts")], counted(site)) == (["silenced"], [])
    assert store.open(as_told=True) == []
    store.lift(number)
    assert (counted(site), sent(site)) == (["silent"], [])


def test_an_acknowledgement_holds_until_the_alert_is_worse(site, store):
    store.add([DEAD, odd("a")])
    store.acknowledge("ap_s")
    store.acknowledge(odd("a").id.partition("-")[2][:6].upper())
    store.add([DEAD._replace(revision=1)])
    assert ({each.state for each in store.between()}, counted(site)) == ({"acknowledged"}, [])
    store.add([DEAD._replace(revision=2, severity=CRITICAL), odd("b")])
    assert counted(site) == ["silent"]
    for prefix, said in (("new_place", "2 alerts"), ("%", "no alerts"), ("", "no alerts")):
        with pytest.raises(UserError, match=said):
            store.acknowledge(prefix)


def test_what_is_harmless_stays_so_unless_it_is_stronger_or_elsewhere(site, store):
    store.add([first := odd("a", 2)])
    sent(site)
    store.mark_harmless(first.id)
    store.add([odd("a", 3, ts=T + 1)])
    assert (severe(store), sent(site)) == (set(), [])
    day = 86_400_000
    store.add([odd("a", 4, ts=T + day), odd("a", ts=T + 2 * day, places=("B",))])
    store.add([odd("a", 1, CRITICAL, ts=T + 3 * day)])
    assert len(sent(site)) == 3
    store.mark_harmless(first.id, undo=True)
    assert (INFO in {each.alert.severity for each in store.between()}, sent(site)) == (False, [])


@pytest.mark.parametrize("how", ["forget", "retention"])
def test_marks_watches_and_look_ups_are_erased(site, store, how):
    label, watches = site.label("a"), site.archive.of(Watches)
    store.add([odd(label)])
    store.mark_harmless("new")
    store.log_lookup("wren", "identify", label)
    watches.add(site.id("a"), label)
    if how == "forget":
        forget(site.archive, site.id("a"))
    else:
        store.expire(Cutoff(0), Cutoff(FOR_EVER), [], [])
    assert (store.harmless(), watches.waiting(), label in str(store.lookups())) == ([], {}, False)


def watching(field, *before):
    site = field("analyses=[]", inventory=INVENTORY).publish(*before)
    site.archive.of(Watches).add(site.id("d"), site.label("d"))
    return site


def reasons(site):
    return [row["reason"] for row in site.rows("alerts")]


@pytest.mark.parametrize(
    ("event", "where"),
    [
        (join("10:00", "d", "B"), "at B (Library)"),
        (scan("10:00", "d", {"a": -80, "00-00-5E-00-53-0B": -50}), "in a scan near B (Library)"),
        (fix("10:00", "d", lat=52.1002, lon=9.5), "at lat 52.1002, lon 9.5"),
        (contact("10:00", "e", "d", 60), "in contact with e"),
        (seen("10:00", "d", "A"), "in a session older than the watch, at A (Hall)"),
    ],
)
def test_a_watch_alerts_once_and_says_where(field, event, where):
    site = watching(field, join("09:00", "d", "A")).restart()
    site.publish(join("08:00", "d", "B"), seen("09:10", "d", "A"), leave("09:20", "d", "B"))
    assert reasons(site) == []
    site.publish(event).restart().publish(join("11:00", "d", "A"))
    assert reasons(site) == [f"d was seen {where}"]


def test_a_replay_of_earlier_days_says_so_and_leaves_the_watch(field):
    site = watching(field, join(at("09:00", 1), "e", "A"))
    site.publish(join("08:00", "d", "A"), join("09:00", "d", "B")).site.check_watches([])
    assert reasons(site) == ["d was seen at B (Library), but before the watch, which goes on"]
    assert site.archive.of(Watches).waiting()


def test_a_harmless_crowd_covers_only_its_own_time_of_day(store):
    def crowd(hours):
        return Alert(T + hours * 3_600_000, "surge", "hall", "warning", "A crowd.", "site")

    store.add([crowd(0)])
    store.mark_harmless(crowd(0).id)
    store.add([crowd(23), crowd(31)])
    assert [each.alert.severity for each in store.between()] == [INFO, INFO, "warning"]
