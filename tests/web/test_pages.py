"""What the pages say, on small sites whose answers are plain to see."""

import random
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from mobstream.alerts.store import AlertStore
from mobstream.model.alert import INFO, SITE, WARNING, Alert
from mobstream.web.access import Access
from mobstream.web.frame import PAGES
from mobstream.web.pages import context
from tests.support.field import IN_CLEAR, at, join, leave, stay
from tests.web.site import MARKUP, PAIR

BARE = (IN_CLEAR, "analyses=[]")
RUNNING = {"checks": {}, "lag_s": 0}


def crowd(count, when, ap, hours=3):
    return [stay(when, f"{ap}-{n}", ap, hours * 3600) for n in range(count)]


@pytest.mark.parametrize("access", [Access.DEVICES, Access.AGGREGATES])
def test_an_emptied_building_and_a_filled_one_lead_the_first_page(field, pages_of, access):
    usual = {f"b{n:02}": 40 + n for n in range(10)} | {"emptied": 30, "filled": 1}
    inventory = "ap,building\n" + "".join(f"{name}-ap,{name}\n" for name in usual)
    days = [usual] * 9 + [usual | {"emptied": 0, "filled": 14}]
    events = [
        event
        for day, counts in enumerate(days)
        for name, count in counts.items()
        for event in crowd(count, at("09:00", day), f"{name}-ap")
    ]
    page = pages_of(field(*BARE, inventory=inventory).replay(events))(
        "/?at=2025-01-15T10:30", access
    )
    names = [row[0] for row in page.part("unusual").rows]
    assert names == ["emptied unusually quiet", "filled unusually busy"]
    assert page.index('id="unusual"') < page.index('id="tiles"')
    assert len(page.part("buildings").rows) == 12


def test_the_chosen_time_follows_every_link_and_form(site, pages_of):
    get, seen = pages_of(site), set()
    waiting = [f"./{path[1:]}?at=2025-01-06T09:30" for path in PAGES]
    while waiting:
        page = get(address := waiting.pop())
        # Those of a chart, of a day or of an alert are there to change the time.
        rest = re.sub(r'(?s)<div class="plot.*?</div>|<td class="window.*?</td>', "", page)
        rest = re.sub(
            r'(?s)<form id="time".*?</form>|<a id="latest".*?</a>|Closed.*?</p>', "", rest
        )
        for link in type(page)(rest).links():
            asked = parse_qs(urlsplit(link).query)
            assert "id" in asked or asked["at"] == ["2025-01-06T09:30"], (address, link)
            if asked.keys() <= {"at", "name", "level", "building", "device"} and link not in seen:
                seen.add(link)
                waiting.append(link)
        for form in re.findall(r'(?s)<form (?![^>]*"post").*?</form>', page):
            assert re.search('name="at" value="2025-01-06T09:30"', form), (address, form)
    assert len(seen) > 20


def test_an_alert_and_an_earlier_window_lead_to_a_device_at_their_own_time(site, pages_of):
    get = pages_of(site)
    alert = get(get("/alerts").links("Clone")[0])
    assert "Tuesday 2025-01-07, 10:00" in get(alert.links(PAIR[0])[0]).part("heading").text
    earlier = get(get("/windows").links("Previous")[0])
    assert "Stays, Mon 2025-01-06" in get(earlier.part("most-important").links("phone")[0]).text


@pytest.mark.parametrize("seed", range(3))
def test_a_list_is_sorted_searched_paged_and_downloaded_like_a_plain_one(field, pages_of, seed):
    chance, site = random.Random(seed), field(*BARE).replay(crowd(1, at("09:00"), "A"))
    alerts = [
        Alert(ts, "surge", f"{name} {n}", chance.choice([INFO, WARNING]), "=1+1", SITE, ts + lasted)
        for n in range(260)
        for ts, lasted in [(int(at("00:00") + n * 60) * 1000, chance.randrange(1, 9999) * 1000)]
        for name in [chance.choice(["Hall", "hall east", "Annex"])]
    ]
    site.archive.of(AlertStore).add(alerts, ())
    get, words = pages_of(site), chance.choice(["", "HALL", "east 1"])
    address = f"/alerts?all.find={words}"
    for _ in range(turns := chance.choice([1, 2])):
        [address] = get(address).part("all").links("Lasted")
    found = [
        a
        for a in alerts
        if all(w in f"{a.subject} {a.reason} {a.id}".lower() for w in words.lower().split())
    ]
    expected = sorted(found, key=lambda a: ((a.end - a.ts) * (-1) ** turns, -a.ts))
    saved = get.download(address.partition("#")[0], "all")
    assert [row["id"] for row in saved] == [alert.id for alert in expected]
    assert saved[0]["reason"] == "'=1+1"
    shown = []
    while address:
        page = get(address)
        shown += re.findall(r'<tr data-key="(surge-\w+)', page)
        address = next(iter(page.links("Next")), None)
    assert shown == [alert.id for alert in expected]


def test_names_sort_by_their_numbers_and_nonsense_in_an_address_is_passed_over(field, pages_of):
    events = [event for ap in ("r10", "R9", "r100") for event in crowd(1, at("09:00"), ap)]
    get = pages_of(field(*BARE).replay(events))
    assert [row[0] for row in get("/aps?aps.sort=place").rows] == ["R9", "r10", "r100"]
    assert len(get(f"/aps?aps.sort=none&aps.page={'9' * 5000}").rows) == 3
    assert "must be a time" in get("/?at=soon", status=400).text
    assert "must not come after" in get("/rooms?from=2025-02-01&until=2025-01-01", status=400).text


def test_only_an_ap_that_was_judged_and_is_alive_is_healthy(field, pages_of):
    site = field(*BARE, inventory="ap\nA\nB\n")
    site.replay([*crowd(6, at("09:00"), "A"), *crowd(6, at("09:00"), "B")])
    site.publish(*(join(at(f"09:0{n}", 1), f"d{n}", "new") for n in range(9))).checkpoint()
    silent = Alert(int(at("09:02", 1)) * 1000, "ap_silent", "A", WARNING, "A is silent", SITE)
    site.archive.of(AlertStore).add([silent], ())
    get = pages_of(site)
    states = {row["place"]: row["state"] for row in get.download("/aps", "aps")}
    assert states == {"A": "dead", "B": "healthy", "new": "not judged yet"}
    for name, state in states.items():
        assert get(f"/place?name={name}").part("state").text.startswith(state.capitalize())
    assert get("/place?name=a&at=2025-01-06").part("state").text.startswith("Healthy")
    assert "Last word Mon 12:00" in get(f"/alerts?id={silent.id}").text
    assert "Last word" not in get(f"/alerts?id={silent.id}", Access.AGGREGATES).text


def round_of(day):
    """`walker` spends 20 minutes at each of twelve APs, with that AP's resident."""
    events = []
    for n in range(12):
        start = at("06:00", day) + 1800 * n
        events += [join(start, "walker", f"ap{n}"), leave(start + 1200, "walker", f"ap{n}")]
        events += [stay(start + 60, f"host{n}", f"ap{n}", 149 * 60)]
    return events


def test_a_device_has_all_its_stays_and_contacts_and_todays_too(field, pages_of):
    site = field(*BARE).replay([*round_of(0), *round_of(1)], leave_open=True)
    site.publish(*(join(at(f"17:0{n}", 1), f"late{n}", "gate") for n in range(9)))
    page = (get := pages_of(site))("/device?device=walker")
    for today in ("", "today-"):
        stays, contacts = (page.part(today + name).rows for name in ("stays", "contacts"))
        assert (len(stays), len(contacts)) == (12, 12)
        assert stays[1] == ["ap1", "06:30", "06:50", "20 min", "leave"]
        assert ["host1", "19 min", "ap1", "06:31", "06:50"] in contacts
    assert page.part("reports").rows == []
    reports = get("/device?device=walker&at=2025-01-07T07:10").part("reports").rows
    assert [row[0] for row in reports] == ["07:00", "06:50", "06:30", "06:20"]
    assert get("/device?device=host3").part("stays").rows[0][3] == "2 h 29 min"


@pytest.mark.parametrize("seed", range(3))
def test_todays_stays_and_contacts_are_those_that_the_window_gets(field, pages_of, seed):
    chance = random.Random(seed)
    events = [
        chance.choice([join, join, leave])(ts, chance.choice("abcdef"), chance.choice("XYZ"))
        for ts in sorted(at("20:00") + chance.randrange(10 * 3600) for _ in range(300))
    ]
    site = field(*BARE).replay([*events, join(at("22:00", 1), "late", "W")], leave_open=True)
    get = pages_of(site)
    so_far = [get.download("/device?device=a", f"today-{name}") for name in ("stays", "contacts")]
    get, day = pages_of(site.flush()), "/device?device=a&at=2025-01-07"
    assert so_far[0] == get.download(day, "stays") != []
    assert sorted(so_far[1], key=str) == sorted(get.download(day, "contacts"), key=str) != []


def test_what_is_unknown_gets_a_message_and_no_page(field, pages_of):
    get = pages_of(
        field("analyses=[]").replay([stay(at("09:00"), "02:00:5e:10:00:01", "Heron", 60)])
    )
    assert "Where it was" in get("/device?device=0200.5E10.0001").text
    for typed, words in {"02:00:5e:10:00:02": "has been seen", "02:00:5e:10:00": "no MAC"}.items():
        text = get(f"/device?device={typed}", status=404).text
        assert words in text
        assert not re.search(r"p[0-9a-f]{16}", text)
    assert "did you mean “Heron”?" in get("/place?name=Herron&level=ap", status=404).text
    assert get("/place?name=her").part("found").rows[0][0] == "Heron"
    get("/place?name=Heron&level=room&at=2024-01-01", status=404)
    get("/place?name=Heron", Access.AGGREGATES, status=404)  # It would tell that somebody came.
    get("/alerts?id=clone", status=404)


def test_an_alert_about_a_device_is_closed_to_aggregate_readers(site, pages_of):
    get = pages_of(site)
    [clone], [outage] = ({*get("/alerts").part("open").links(kind)} for kind in ("Clone", "Outage"))
    refused = get(clone, Access.AGGREGATES, status=403)
    assert "phone-" not in refused
    assert refused.links("Sign in")[0] == f"{clone}&sign-in="
    assert MARKUP in get(outage, Access.AGGREGATES).text
    assert "<button>Acknowledge" not in get(outage, Access.AGGREGATES)


def test_rooms_rank_by_the_share_of_their_seats_that_was_used(field, pages_of):
    inventory = "ap,building,room,capacity\nA,hall,large,100\nB,hall,small,10\nC,hall,spare,20\n"
    events = [*crowd(20, at("09:00"), "A"), *crowd(12, at("09:00"), "B", 6)]
    get = pages_of(
        field(*BARE, inventory=inventory).replay([*events, *crowd(8, at("09:00", 1), "B")])
    )
    keys = ("place", "use", "peak_people", "hours_a_day", "hours_over")
    assert [[row[key] for key in keys] for row in get.download("/rooms", "use")] == [
        ["hall/small", f"{(12 * 6 + 8 * 3) / 10 / 48:g}", "12", "4.5", "6"],
        ["hall/large", "0.012", "20", "1.5", "0"],
        ["hall/spare", "0", "0", "0", "0"],
    ]
    assert get.download("/rooms?from=2025-01-07&until=2025-01-07", "use")[0]["peak_people"] == "8"
    page = get("/place?name=hall/small&at=2025-01-06T10:00")
    assert "Over capacity" in page.part("tiles").text
    assert "10 seats" in page.part("people").text


def test_a_page_that_ran_out_of_time_says_so_and_is_completed(site, pages_of, monkeypatch):
    whole = pages_of(site)("/place?name=hall")
    monkeypatch.setattr(context, "READING_S", 1e-7)
    get = pages_of(site)
    assert b"Still reading" in get.response("/place?name=hall").body
    assert len(get.download("/place?name=hall", "days")) == 2
    assert get("/place?name=hall") == whole


def test_a_group_counts_only_the_members_that_are_there(field, pages_of):
    days = [(day, 9 if day < 3 else 6) for day in range(4)]
    events = [e for day, size in days for ap in "AB" for e in crowd(size, at("09:00", day), ap)]
    get = pages_of(field(IN_CLEAR).replay(events))
    for access, size in ((Access.DEVICES, "6"), (Access.AGGREGATES, "5")):
        assert [row[1] for row in get("/windows", access).part("groups").rows] == [size, size]


def test_the_banner_tells_rejects_from_silence_and_says_when_counts_are_behind(field, pages_of):
    get = pages_of(site := field(*BARE))
    get.status["service"] = RUNNING
    assert "none has come" in get("/").part("health").text
    get = pages_of(site.publish({"type": "assoc", "ts": at("09:00")}))
    get.status["service"] = RUNNING
    assert get("/").part("health").text.startswith("Every event has been rejected: 1 so far")
    get = pages_of(site.publish(*(join(at(f"09:{n:02}"), f"d{n}", "A") for n in range(20))))
    newest = re.search(r"<h1>\w+ \S+ (\S+)</h1>", get("/"))[1]
    for minutes, words in {1: "All is well.", 10: "The counts are 10 min behind."}.items():
        get.status |= {"service": RUNNING, "taken": int(at(newest) + 60 * minutes) * 1000}
        assert get("/").part("health").text.startswith(words)
