"""The map, and floor plans as people really prepare them."""

import itertools
import re

import pytest
from PIL import Image

from tests.support.field import IN_CLEAR, at, scan, stay
from tests.support.processes import MOBSTREAM
from tests.web.site import Page

HEADER = "building,floor,image,left,bottom,right,top\n"
IN_METRES = "ap,building,floor,x,y\nA,Heron,2,5,5\nB,Heron,2,25,15\nC,Heron,3,5,5\n"
IN_DEGREES = "ap,building,floor,lat,lon\nA,Heron,2,52.1001,9.2001\nB,Heron,2,52.1002,9.2004\n"
EVENTS = [stay(at("09:00"), f"d{n}", "A", 3600) for n in range(6)]
AT = "at=2025-01-06T09:30"


@pytest.fixture
def heron(field, pages_of, tmp_path):
    Image.new("RGBA", (30, 20)).save(tmp_path / "two.png")
    Image.new("RGB", (30, 20)).save(tmp_path / "three.jpg")
    (tmp_path / "cut.png").write_bytes((tmp_path / "two.png").read_bytes()[:45])
    (tmp_path / "cut.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"><path')

    def heron(inventory, plans):
        (tmp_path / "plans.csv").write_text(HEADER + plans)
        site = field("analyses=[]", inventory=inventory).replay(EVENTS)
        return pages_of(site, tmp_path / "plans.csv")(f"/map?building=Heron&{AT}")

    return heron


@pytest.mark.parametrize(
    ("inventory", "plan", "words"),
    [
        (IN_METRES, "Heron,2,two.png,0,0,30,20", None),
        (IN_METRES, "heron,2.0,two.png,0,20,30,0", None),
        (IN_DEGREES, "Heron,2,two.png,9.2,52.1,9.2005,52.1003", None),
        (IN_DEGREES, "Heron,2,two.png,0,0,30,20", "its edges are in metres"),
        (IN_METRES, "Heron,2,two.png,9.2,52.1,9.2005,52.1003", "its edges are in degrees"),
        (IN_METRES, "Heron,2,two.png,100,100,130,120", "no AP of this floor lies within"),
        (IN_METRES, "Heron,2,cut.png,0,0,30,20", "cut.png is not shown: its file is damaged"),
        (IN_METRES, "Heron,2,cut.svg,0,0,30,20", "cut.svg is not shown: its file is damaged"),
        (IN_METRES, "Heron,7,two.png,0,0,30,20", "floor “7” of “Heron”, where the inventory has"),
        (IN_METRES, "Herron,2,two.png,0,0,30,20", "of “Herron”, where the inventory has no AP"),
    ],
)
def test_a_floor_has_its_plan_or_a_message(heron, inventory, plan, words):
    page = heron(inventory, plan)
    floors = re.findall(r"<h2>Floor (\w+)", page)
    assert floors == ["2", "3"][: 1 + (inventory == IN_METRES)]
    assert re.findall(r'<option value="(\w+)"', page) == ["Heron"]
    circles = re.findall(r'<circle cx="([\d.]+)" cy="([\d.]+)"', page.part("map"))
    assert len(circles) == 2
    image = re.search(r'<image [^>]* x="(.*?)" y="(.*?)" width="(.*?)" height="(.*?)"', page)
    if words:
        assert (image, words in page.text) == (None, True)
    else:
        x, y, width, height = map(float, image.groups())
        assert all(0 < float(cx) - x < width and 0 < float(cy) - y < height for cx, cy in circles)


def test_a_plans_address_does_not_depend_on_the_order_of_the_rows(heron):
    rows = ["Heron,2,two.png,0,0,30,20\n", "Heron,3,three.jpg,0,0,30,20\n"]
    one, other = (
        re.findall(r'<image href="(.*?)"', heron(IN_METRES, "".join(order)))
        for order in (rows, rows[::-1])
    )
    assert one == other
    assert len(set(one)) == 2


def test_every_building_is_on_a_map_or_named(field, pages_of):
    inventory = "ap,building,lat,lon,x,y\nA,globe,52.1,9.2,,\nB,plan,,,5,5\nC,nowhere,,,,\n"
    page = pages_of(field("analyses=[]", inventory=inventory).replay(EVENTS))("/map")
    assert [Page(name).text for name in re.findall(r'class="name">(.*?)<', page)] == [
        "globe",
        "plan",
    ]
    assert "for lack of coordinates: nowhere." in page.text


def test_thirty_long_names_are_told_apart_and_a_count_takes_the_click(field, start, browser):
    name = "Faculty of Natural Sciences east wing AP {:02}".format
    rows = (f"{name(n)},Heron,1,{n % 6 * 10},{n // 6 * 8}\n" for n in range(30))
    site = field(IN_CLEAR, "analyses=[]", inventory="ap,building,floor,x,y\n" + "".join(rows))
    events = [stay(at("09:00"), f"d{n}", name(n), 3600) for n in range(30)]
    site.replay([*events, *(scan(at("09:25"), f"d{n}", {name(n): -40}) for n in range(30))])
    service = start(*MOBSTREAM, "serve", "--data", site.data.path)
    browser.open(service.wait_for("sign in at").link)
    browser.open(f"{service.url}/map?building=Heron&{AT}")
    assert browser.value("document.querySelectorAll('.position').length") == 30
    boxes = (
        "[...document.querySelectorAll('.map .name')].map(n => n.getBoundingClientRect().toJSON())"
    )
    for one, other in itertools.combinations(labels := browser.value(boxes), 2):
        apart = [one["right"] <= other["left"], one["bottom"] <= other["top"] + 2]
        assert any([*apart, other["right"] <= one["left"], other["bottom"] <= one["top"] + 2])
    assert len(labels) == 30
    on_top = """[...document.querySelectorAll('.bubble')].every(circle => {
        const {x, y, width} = circle.getBoundingClientRect();
        const hit = document.elementFromPoint(x + width / 2, y + width / 2);
        return hit.closest('a') === circle.closest('a')})"""
    assert browser.value(on_top)
    browser.resize(360)
    cut = "[...document.querySelectorAll('td.place')].some(td => td.scrollWidth > td.clientWidth)"
    assert not browser.value(cut)
