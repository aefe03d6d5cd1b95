"""Pages of sites that are not a campus of APs with daily windows."""

from mobstream.alerts.store import AlertStore
from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import FOR_EVER
from mobstream.model.alert import SITE, WARNING, Alert
from mobstream.results.retention import Cutoffs, expire
from tests.support.field import IN_CLEAR, at, contact, fix, join, stay
from tests.support.processes import MOBSTREAM

BARE = (IN_CLEAR, "analyses=[]")


def test_a_site_with_only_gps_goes_by_its_events(field, pages_of):
    site = field(*BARE).replay([fix("09:00", "old", lat=52, lon=9)])
    for minute in range(5):
        site.publish(fix(at(f"09:0{minute}", 1), "walker", lat=52 + minute / 1e4, lon=9))
    get = pages_of(site)
    assert get("/map").part("map").links() == ["./device?device=walker"]
    assert get("/device?device=walker").part("positions").rows
    get.status |= {"service": {"checks": {}, "lag_s": 0}, "taken": int(at("09:05", 1)) * 1000}
    assert get("/").part("health").text.startswith("All is well.")
    assert "Nothing is unusual" not in get("/")


def test_reported_contacts_have_their_times_today_too(field, pages_of):
    site = field("analyses=[]").replay(
        [contact("09:00", "ann", "bob", 600), contact("09:05", "bob", "ann", 600)]
    )
    site.publish(*(contact(at(when, 1), "ann", "new", 300) for when in ("10:00", "10:20")))
    site.publish(contact(at("10:30", 1), "x", "y", 60))
    page = (get := pages_of(site))("/device?device=ann")
    assert page.part("contacts").rows == [[site.label("bob"), "15 min", "–", "09:00", "09:15"]]
    today = [site.label("new"), "10 min", "–", "10:00", "10:25"]
    assert page.part("today-contacts").rows == [today]
    assert get("/device?device=new").part("today-contacts").rows[0][0] == site.label("ann")


def test_a_device_first_seen_today_is_known_whatever_is_asked(field, pages_of):
    site = field(*BARE).replay([stay("09:00", "old", "A", 600)])
    site.publish(join(at("09:00", 1), "new", "A"), join(at("09:10", 1), "other", "A"))
    get = pages_of(site)
    assert "Nothing in this list" in get("/device?device=new&today-stays.find=zz")
    assert "It was at no AP" in get("/device?device=new&at=2025-01-06")
    get("/device?device=never", status=404)


def test_times_in_a_week_have_their_days_and_can_be_searched(field, pages_of):
    events = [stay(at("09:00", 1), "ann", "A", 600), stay(at("23:00", 3), "ann", "B", 3600)]
    get = pages_of(field(*BARE, "window.length=7d").replay(events))
    stays = get("/device?device=ann").part("stays")
    assert "Mon 2025-01-06 to Sun 01-12" in stays.text
    assert stays.rows[1][:3] == ["B", "Jan 09, 23:00", "Jan 09, 24:00"]
    for words, found in {"23:00": ["B"], "10": []}.items():
        rows = get.download(f"/device?device=ann&stays.find={words}", "stays")
        assert [row["ap"] for row in rows] == found


def test_the_use_of_a_room_takes_in_the_hours_without_events(field, pages_of):
    events = [stay(at("09:00", day), f"d{n}", "A", 7200) for day in range(3) for n in range(6)]
    inventory = "ap,building,room,capacity\nA,hall,lab,10\n"
    get = pages_of(field(*BARE, "window.length=1h", inventory=inventory).replay(events))
    [row] = get.download(address := "/rooms?from=2025-01-07&until=2025-01-07", "use")
    assert (float(row["hours_a_day"]), float(row["use"])) == (2, 0.05)  # 12 of 240 seat-hours.
    assert get(address).links("Latest") == ["./rooms"]
    assert get("/place?name=hall&from=2025-01-07").links("Latest") == ["./place?name=hall"]


def test_an_alert_is_about_the_place_of_its_own_level(field, pages_of):
    inventory = "ap,building,floor,room,capacity\ngym,gym,1,1,4\nB,gym,1,2,50\n"
    site = field(*BARE, inventory=inventory).replay([stay("09:00", "ann", "gym", 3600)])
    kinds = {"ap_silent": "gym", "over_capacity": "gym/1"}
    ts = int(at("09:30")) * 1000
    alerts = [Alert(ts, kind, subject, WARNING, "Why.", SITE) for kind, subject in kinds.items()]
    site.archive.of(AlertStore).add(alerts, ())
    get = pages_of(site)
    for alert, level in zip(alerts, ("ap", "room"), strict=True):
        assert f"level={level}" in get(f"/alerts?id={alert.id}").part("alert").links()[0]
    assert [row["place"] for row in get.download("/aps?state=dead", "aps")] == ["gym"]


def test_a_places_peak_may_be_todays(field, pages_of):
    site = field(*BARE, inventory="ap,building\nA,hall\n").replay([stay("09:00", "d0", "A", 3600)])
    for minute in range(20):
        site.publish(*(join(at(f"09:{minute:02}", 1), f"d{n}", "A") for n in range(3)))
    get = pages_of(site.checkpoint())
    assert "Peak in these dates 3 Tue" in get("/place?name=hall").part("tiles").text


def test_a_time_whose_results_have_expired_says_so(field, pages_of):
    site = field(*BARE).replay([stay("09:00", "ann", "A", 3600)])
    assert 'id="expired"' not in pages_of(site)("/?at=2025-01-06")
    expire(site.archive, Cutoffs(Cutoff(FOR_EVER), Cutoff(FOR_EVER), site.seq))
    assert "retention.results" in pages_of(site)("/?at=2025-01-06").part("expired")


def test_no_name_of_a_parameter_is_special(site, pages_of):
    pages_of(site)("/?_Context__self=1&_Context__obj=1&self=1&caller=1")


def test_long_names_do_not_widen_a_phones_page(field, start, browser):
    names = "W" * 100, "M" * 100
    site = field(*BARE).replay([stay("09:00", name, "X" * 100, 3600) for name in names])
    service = start(*MOBSTREAM, "serve", "--data", site.data.path)
    browser.open(service.link)
    browser.resize(360)
    browser.open(f"{service.url}/device?device={names[0]}")
    boxes = "[document.documentElement, ...document.querySelectorAll('.scroll, .legend')]"
    assert browser.value(f"{boxes}.every(box => box.scrollWidth <= box.clientWidth + 1)")
