"""The stays that hostapd's and Aruba's lines give, in each wording and in any order."""

from itertools import product

import pytest

from mobstream.intake.validation import AT_EXCLUDED_SSID
from tests.intake.feeds.test_syslog import D1, FILE, feed
from tests.support.dialects import decode
from tests.support.vendors import client_mac

B1, B2 = "00:00:5e:00:53:a1", "00:00:5e:00:53:b1"
STM = "stm[4100]: <501100> <4100> <NOTI> <ctl1 192.0.2.10>  "
INSTANT = "stm[2793]: <501100> <NOTI> |AP Library 1F@192.0.2.51 stm|  "


def stays(site, *rows):
    """Of (clock, message) rows."""
    content = "".join(f"Jan  6 {clock}:00 2025 UTC heron {text}\n" for clock, text in rows)
    site.replay(content.encode(), feed="syslog")
    assert site.rejects().keys() <= {AT_EXCLUDED_SSID}
    return [stay[1:] for stay in site.stays()]


def station(text, radio="wlan0"):
    return f"hostapd: {radio}: STA {D1} IEEE 802.11: {text}"


@pytest.mark.parametrize(
    ("joins", "leaves"),
    [
        ("associated (aid 1)", "disassociated"),
        ("associated", "deauthenticated"),
        ("reassociated (aid 2)", "deauthenticated due to local deauth request"),
        ("associated (aid 1)", "disassociated due to inactivity"),
        ("associated (aid 1)", "disconnected due to excessive missing ACKs"),
    ],
)
def test_hostapd_as_debian_runs_it(field, joins, leaves):
    assert stays(
        field(),
        ("08:59", station("authenticated")),
        ("09:00", station(joins)),
        ("09:17", station("deauthenticated due to inactivity (timer DEAUTH/REMOVE)", "wlan1")),
        ("09:20", station(leaves)),
    ) == [("heron", "09:00", "09:20", "leave")]


def test_both_of_hostapds_lines_for_each_event_give_one_stay(field):
    joins = [station("associated (aid 1)"), f"hostapd: wlan0: AP-STA-CONNECTED {D1}"]
    leaves = [f"hostapd: wlan0: AP-STA-DISCONNECTED {D1}", station("disassociated")]
    rows = [("09:00", text) for text in joins + leaves + joins]
    rows += [("09:10", text) for text in leaves + joins] + [("09:20", text) for text in leaves]
    assert stays(field(), *rows) == [("heron", "09:00", "09:20", "leave")]


@pytest.mark.parametrize("fraction", ["", ".00010"])
@pytest.mark.parametrize("radio", ["", "wlan0: "])
def test_the_lines_of_one_instant_apply_in_their_order(field, radio, fraction):
    """Every order of up to four joins and leaves at two APs, with and without a stay before."""
    moves = list(product("AB", ("", "DIS")))
    orders = [order for size in range(1, 5) for order in product(moves, repeat=size)]
    content, expected = "", {}
    for number, (before, order) in enumerate(product((None, "A"), orders)):
        device, here = client_mac(number), before
        rows = [("08:00:00", before, "")] if before else []
        for step, (ap, leaves) in enumerate(order):
            rows.append((f"09:00:00{fraction and f'{fraction}{step}'}", ap, leaves))
            here = ap if not leaves else None if ap == here else here
        for clock, ap, leaves in rows:
            content += (
                f"2025-01-06T{clock}Z {ap} hostapd: {radio}AP-STA-{leaves}CONNECTED {device}\n"
            )
        if here:
            expected[device] = here
    found = field().replay(content.encode(), feed="hostapd").stays()
    assert {device: ap for device, ap, _, end, _ in found if end > "09:01"} == expected


def assoc(name, bssid=B1):
    return f"Assoc success @ 09:00:00.120044: {D1}: AP 192.0.2.51-{bssid}-{name}"


def state(word, name, ssid="Quill Guest", bssid=B1):
    return f"MAC={D1} Station {word}: BSSID={bssid} ESSID={ssid} VLAN=12 AP-name={name}"


def trail(name, bssid=B1):
    where = f"VLAN 12, AP {name}, Quill Guest/{bssid}/a"
    return f"Station {D1}, 0.0.0.0: Mobility trail, on switch 192.0.2.10, {where}"


def aruba_lines(name):
    ap = f"AP 192.0.2.51-{B1}-{name}"
    return [
        assoc(name),
        assoc(name) + " ",
        state("UP", name),
        state("UP", name) + " u-encr-alg=0x40 m-encr-alg=0x4 at 09:00:00.120044",
        trail(name),
        state("DN", name),
        state("DN", name) + " reason=3",
        f"Deauth from sta: {D1}: {ap} Reason 255",
        f"Disassoc from sta: {D1}: {ap}",
        f"Disassoc from sta: {D1}: {ap} Reason STA has left and is disassociated",
        f"Deauth to sta: {D1}: Ageout {ap} handle_sapcp",
        f"Deauth to sta: {D1}: Ageout {ap} STA has roamed to another AP",
        f"Deauth to sta: {D1}: {ap} Denied; Ageout",
        f"Deauth to sta: {D1}: Moved out from {ap} to new AP",
    ]


@pytest.mark.parametrize("tag", [STM, INSTANT])
@pytest.mark.parametrize("name", ["heron-2f-01", "Library 1F", "Main Hall (east) - AP 2", B2])
def test_each_aruba_line_gives_its_aps_whole_name(tag, name):
    found = [
        decode(feed("aruba"), f"Oct  5 11:00:00 2026 ctl1 {tag}{text}".encode(), FILE)[0][0]
        for text in aruba_lines(name)
    ]
    assert {(record["device"], record["ap"]) for record in found} == {(D1, name)}
    assert [record["event"] for record in found] == ["join"] * 4 + ["seen"] + ["leave"] * 9
    assert {record.get("ssid") for record in found} == {None, "Quill Guest"}


@pytest.mark.parametrize("name", ["heron", "Library 1F", "North Station 2", "Hall STA Lab"])
@pytest.mark.parametrize("reason", ["", " Some new reason", " Sapcp Ageout (internal ageout)"])
def test_a_join_tells_where_the_name_ends_in_its_leave(field, name, reason):
    leaves = f"Deauth to sta: {D1}: Ageout AP 192.0.2.51-{B1}-{name}{reason}"
    rows = ("09:00", STM + assoc(name)), ("09:20", STM + leaves)
    assert stays(field(), *rows) == [(name, "09:00", "09:20", "leave")]


def test_a_trail_moves_a_device_but_does_not_undo_its_leave(field):
    assert stays(
        field(),
        ("09:00", STM + state("UP", "Library 1F")),
        ("09:10", STM + trail("Library 4F", B2)),
        ("09:10", STM + state("DN", "Library 1F")),
        ("09:10", STM + trail("Library 1F")),
        ("09:30", STM + state("DN", "Library 4F", bssid=B2)),
        ("09:30", STM + trail("Library 4F", B2)),
    ) == [("Library 1F", "09:00", "09:10", "leave"), ("Library 4F", "09:10", "09:30", "leave")]


def test_a_trail_changes_the_radio_unless_it_comes_with_the_old_radios_leave(field):
    assert stays(
        field(),
        ("09:00", STM + state("UP", "heron")),
        ("09:05", STM + trail("heron", B2)),
        ("09:06", STM + state("DN", "heron")),
        ("09:06", STM + trail("heron")),
        ("09:10", STM + state("DN", "heron", bssid=B2)),
    ) == [("heron", "09:00", "09:10", "leave")]


def test_an_excluded_network_is_known_by_its_bssid_and_leaves_no_stay_open(field):
    visit = [assoc("heron"), state("UP", "heron", "iot"), state("DN", "heron", "iot")]
    clocks = ["09:00", "09:00", "09:20", "10:00", "10:00", "10:20"]
    rows = [(clock, STM + text) for clock, text in zip(clocks, visit * 2, strict=True)]
    assert stays(field("privacy.exclude_ssids=iot"), *rows) == [
        ("heron", "09:00", "09:20", "leave")
    ]


@pytest.mark.parametrize(
    "mac", ["2:0:5e:10:0:1", "02005e-100001", "0200-5e10-0001", "02005E100001"]
)
def test_a_mac_is_found_in_any_spelling(mac):
    line = f"Oct  5 11:00:00 heron hostapd: wlan0: AP-STA-CONNECTED {mac} auth_alg=open"
    assert decode(feed(), line.encode(), FILE)[0][0]["device"] == mac
