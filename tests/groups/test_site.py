"""From events to tables, profile-cast and the report."""

import csv
import io
from argparse import Namespace
from contextlib import closing

import pyarrow as pa
import pytest

from mobstream.cli.analysis import alike
from mobstream.errors import UserError
from mobstream.occupancy.suppression import Suppression
from mobstream.report.analyses import groups_section
from mobstream.results.archive import Archive
from mobstream.study import Study
from mobstream.study.groups import Profiles
from tests.support.field import IN_CLEAR, InProcessSite, at, contact, stay

LAB = "<lab>=2"


def campus(days=4):
    """Halves and alternates share a mean. `=loner` is at a place of its own."""
    events = []
    for day in range(days):
        for n in range(3):
            events.append(stay(at("08:00", day), f"half{n}", LAB, 4 * 3600))
            events.append(stay(at("12:00", day), f"half{n}", "hall", 4 * 3600))
            events.append(stay(at("08:00", day), f"alt{n}", (LAB, "hall")[(day + n) % 2], 8 * 3600))
        events.append(stay(at("08:00", day), "=loner", "shed", 3600))
    return sorted(events, key=lambda event: event["ts"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """In the clear, since names that look like formulas must reach the CSV."""
    folder = tmp_path_factory.mktemp("site")
    site = InProcessSite(folder, IN_CLEAR, "analyses=groups").replay(campus())
    yield site
    site.close()


def latest_groups(site):
    return {row["device"]: row["group"] for row in site.rows("groups")}


def test_the_tables_tell_halves_from_alternates(site):
    group = latest_groups(site)
    assert group.pop("=loner") is None
    assert len({(device[:-1], number) for device, number in group.items()}) == 2
    assert group["half0"] != group["alt0"]
    rows = [row for row in site.rows("group_places") if row["group"] == group["half0"]]
    assert [(row["devices"], row["rank"], row["place"], row["weight"]) for row in rows] == [
        (3, 1, LAB, 0.5),
        (3, 2, "hall", 0.5),
    ] * 4


def test_short_windows_give_the_same_matrices(site, field):
    short = field("window.length=12h", "analyses=groups").replay(campus())
    for device in ("half0", "alt1"):
        one, other = (Profiles(s.data.path).association_matrix(device) for s in (site, short))
        assert one.equals(other)
        assert len(one) == 4


@pytest.mark.parametrize(
    "events", [[contact("09:00", "a", "b", 60)], [stay("09:00", "a", "A", 600)]]
)
def test_contacts_alone_or_one_device_make_no_group(field, events):
    site = field("analyses=groups").replay(events)
    assert [row["failed"] for row in site.rows("windows")] == [None]
    assert set(latest_groups(site).values()) == {None}
    assert site.rows("group_places") == []
    assert "has no groups" in "".join(groups_section(Study(site.data.path)))


def test_profile_cast_by_device_and_by_places(site):
    profiles = Profiles(site.data.path)
    found = profiles.alike("alt0")
    assert set(found["device"][:2]) == {"alt1", "alt2"}
    assert found["similarity"].tolist() == pytest.approx([1, 1] + [0.5**0.5] * 3)
    assert found["amvd"].tolist() == pytest.approx([0, 0, 1, 1, 1])
    found = profiles.alike(places={LAB: 3, "HALL": 3}, count=3)
    assert set(found["device"]) == {"half0", "half1", "half2"}
    assert set(found["group"]) == {latest_groups(site)["half0"]}
    assert profiles.eigen_behaviours("alt0").index.tolist() == pytest.approx([0.5, 0.5])


def test_pseudonyms_go_in_and_come_out(field):
    site = field("analyses=groups").replay(campus(2))
    profiles = Profiles(site.data.path)
    found = profiles.alike("half0")["device"]
    assert len(found) == 5
    assert set(found) < set(map(site.label, latest_groups(site)))
    assert found[0] not in set(profiles.alike(found[0])["device"])


@pytest.fixture
def command(site, capsysbinary):
    def run(device=None, place=(), count=20):
        options = {"data": site.data.path, "config": None, "set": []}
        alike(Namespace(device=device, place=list(place), count=count, **options))
        return list(csv.reader(io.StringIO(capsysbinary.readouterr().out.decode())))

    return run


def test_the_command_writes_csv_that_is_safe_for_spreadsheets(command):
    header = ["device", "similarity", "paper_similarity", "amvd", "group"]
    assert command(place=["shed"]) == [header, ["'=loner", "1", "1", "0", ""]]
    assert command("=loner") == [header]
    assert command(place=[LAB, "hall"]) == command(place=[f"{LAB}=4", "hall=4"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either"),
        ({"device": "alt0", "place": ["hall"]}, "either"),
        ({"device": "nobody"}, "not been seen"),
        ({"device": "alt0", "count": 0}, "at least 1"),
        ({"place": ["hal"]}, "nearest names are hall"),
        ({"place": ["hall=x"]}, "must be a number"),
        ({"place": ["hall=0"]}, "over 0"),
        ({"place": ["hall=nan"]}, "over 0"),
        ({"place": ["hall", "hall=2"]}, "twice"),
    ],
)
def test_a_mistake_is_explained(command, options, message):
    with pytest.raises(UserError, match=message):
        command(**options)


def test_a_site_without_groups_says_why(field):
    site = field("analyses=signals")
    with pytest.raises(UserError, match="no window has closed"):
        Profiles(site.data.path)
    assert "has no groups" in "".join(groups_section(Study(site.data.path)))
    with pytest.raises(UserError, match="among the `analyses`"):
        Profiles(site.replay(campus(1)).data.path)


@pytest.mark.filterwarnings("error")
def test_the_report_lists_the_groups_and_fits_their_sizes(field):
    sizes = [2] * 12 + [3] * 6 + [4, 4, 5, 7, 11, 30]
    events = [
        stay("09:00", f"{room}-{n}", f"<room {room}>", 600)
        for room, size in enumerate(sizes)
        for n in range(size)
    ]
    html = "".join(groups_section(Study(field("analyses=groups").replay(events).data.path)))
    assert '<td>30</td><td class="words">&lt;room 23&gt; 100%</td>' in html
    assert "power law with exponent" in html
    assert "<svg" in html


def test_an_aggregate_reader_gets_sizes_rounded_down(site):
    rows = pa.Table.from_pylist(site.rows("group_places"))
    assert set(rows["devices"].to_pylist()) == {2, 3}
    with closing(Archive(site.data)) as archive:
        shown = Suppression(2, archive).table("group_places", rows)
    assert shown["devices"].to_pylist() == [2] * len(rows)
