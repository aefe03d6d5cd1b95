import numpy as np

from mobstream.contacts import store as contact_store
from mobstream.contacts import strangers
from mobstream.migration import live_state_in_format_2
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, devices_in
from mobstream.model.ids import name_id
from mobstream.model.inventory import Inventory
from mobstream.occupancy.live import RADIO, ApRegistry
from tests.support.field import MONDAY, at, join, seen, stay

REGULARS = [f"r{number}" for number in range(6)]


def held(window):
    names = ("embedding", "groups", "routing", "alerts", "stays")
    states = [window.state(name) for name in names]
    return {*devices_in(a for s in states for a in s.values()).tolist(), *states[0]["devices"]}


def test_one_off_devices_are_not_carried_and_seldom_ones_are(field, monkeypatch):
    monkeypatch.setattr(strangers, "ROOM_FOR_DEVICES", 10)
    events = [stay(at("09:00", day), "weekly", "ap0", 3600) for day in (8, 15, 22)]
    for day in range(23):
        names = REGULARS + [f"once{day}-{number}" for number in range(40)]
        events += [stay(at("09:00", day), name, f"ap{n % 3}", 3600) for n, name in enumerate(names)]
    site = field().replay(events)
    last = site.store.windows()[-1]
    # Today's, the room, and yesterday's ended stays.
    assert len(held(last)) <= 7 + 40 + 10 + 40
    routed = {row["destination"] for row in site.named(last.rows("routes"))}
    assert {*REGULARS, "weekly"} <= routed
    assert len(routed) <= 7 + 10
    mobility = {row["device"]: row["mobility"] for row in site.named(last.rows("nodes"))}
    assert len(mobility) == 47
    assert all(mobility[name] is not None for name in [*REGULARS, "weekly"])
    assert not any(window.manifest["failed"] for window in site.store.windows())


def test_a_flood_displaces_no_other_stranger_and_midnight_is_no_return():
    rows = strangers.sighted(np.empty(0, strangers.SIGHTING), np.arange(5), np.ones(5, bool), 10)
    rows = strangers.sighted(rows, np.arange(3, 5000), np.arange(3, 5000) != 4, 11)
    assert np.flatnonzero(rows["returned"]).tolist() == [3]
    surplus = strangers.surplus_devices(rows, 11, first_day=0)
    assert (surplus[:5].any(), np.count_nonzero(~surplus)) == (False, 251)
    assert not strangers.surplus_devices(rows, 11, first_day=10).any()


def aps_at(site, clock, day=0):
    instant = f"2025-01-{6 + day:02}T{clock}"
    rows = [row for row in site.rows("occupancy") if row["ts"].startswith(instant)]
    return {row["place"]: row["devices"] for row in rows}


def test_a_flood_of_ap_names_gets_few_rows_and_is_forgotten(field):
    site, flood = field(live=True), [seen("09:01", f"f{n}", f"junk{n}") for n in range(500)]
    real = [join("09:00", f"d{n}", f"real{n // 2}") for n in range(40)] + [join("08:59", "e", "E")]
    site.publish(*real).publish(*flood).checkpoint().restart().publish(*flood)
    site.publish(seen("09:03", "g", "junk499"), seen("09:06", "d0", "real0"))
    live = aps_at(site, "09:05")
    wanted = {f"real{n}": 2 for n in range(20)} | {"E": 1, "junk499": 2, "campus": 542}
    assert wanted.items() <= live.items()
    assert len(live) <= len(wanted) + 10
    for day in (1, 2, 3):
        site.publish(seen(at("09:00", day), "d0", "real0"))
    closed = aps_at(site, "09:05")
    assert wanted.items() <= closed.items()
    assert len(closed) <= len(wanted) + 10
    assert len(aps_at(site, "08:00", 2)) <= len(wanted) + 10
    with np.load(site.checkpoint().data.live_state_file) as state:
        assert len(state["radios"]) <= len(wanted) + 10


def test_the_radios_of_format_1_are_read():
    old = np.array([(name_id("A"), 1, DAY_MS, 0, 1)], [*RADIO.descr[:-1], ("leaves", "<i8")])
    rows = live_state_in_format_2({"radios": old})["radios"]
    radios = ApRegistry(rows, {name_id("A"): "A"}, Inventory([]), "campus")
    radios.review(DAY_MS)
    assert radios.heard.rows.tolist() == [(*old.tolist()[0][:-1], -1)]
    assert radios.places.names == ["A", "campus"]


def test_the_widest_spectra_are_narrowed_when_a_window_has_too_many_bins(field, monkeypatch):
    monkeypatch.setattr(contact_store, "MOST_BINS", 14)
    site, band = field(), {"type": "spectrum", "ts": at("09:00"), "start_mhz": 0, "step_mhz": 1}
    site.commit(band | {"ap": "A", "dbm": list(range(16))}, band | {"ap": "B", "dbm": [1, 2, 3]})
    day = Window(MONDAY * 1000, MONDAY * 1000 + DAY_MS)
    wide, narrow = contact_store.spectra_of(
        site.journal, day, site.journal.last_seq(), Inventory([])
    )
    assert wide.mhz.tolist() == wide.mean_dbm.tolist() == [n + 0.5 for n in range(0, 16, 2)]
    assert narrow.mean_dbm.tolist() == [1, 2, 3]
