"""Association events, in time order, written as the systems of a campus would log them.

Times are in UTC. A device that is not named by a MAC address is given one by `mac_of`. Every
format has the user names, addresses and host names that the real one has: see `PERSONAL`.
"""

import hashlib
import io
import json
import re
import time
from collections import Counter
from functools import cache

import msgspec

from mobstream.intake.feeds.feed import Origin

USER, CLIENT_IP, CLIENT_HOST = "wren@quillmoor.example", "192.0.2.77", "wrens-laptop"
NAS_IP, NAS_NAME = "192.0.2.10", "wlc-quillmoor"
PERSONAL = tuple(text.encode() for text in (USER, CLIENT_IP, CLIENT_HOST, NAS_IP, NAS_NAME))
_STATUSES = {"join": "Start", "seen": "Interim-Update", "leave": "Stop"}
_UNQUOTED = {"Acct-Status-Type", "NAS-Port-Type", "NAS-IP-Address", "Framed-IP-Address"}
_UNQUOTED |= {"Acct-Terminate-Cause", "Chargeable-User-Identity"}


@cache
def mac_of(name):
    if re.fullmatch("[0-9a-f]{2}(:[0-9a-f]{2}){5}", name):
        return name
    return (b"\x02" + hashlib.blake2b(name.encode(), digest_size=5).digest()).hex(":")


def decode(feed, content, origin=None):
    """The records and the rejects that a feed makes of some bytes; by default, of a file."""
    rejects = Counter()
    origin = origin or Origin(time.time_ns() // 10**6, live=False)
    batches = feed.read(io.BufferedReader(io.BytesIO(content)), origin, rejects)
    return [as_dict(record) for batch in batches for record in batch], dict(+rejects)


def as_dict(record):
    """The object that has only the fields which a record states."""
    fields = {"type": "assoc"} | json.loads(msgspec.json.encode(record))
    return {name: value for name, value in fields.items() if value not in (None, "")}


def packet(status, ts, device=None, ap=None, session="7F3A0001", elapsed_s=None, **more):
    """One accounting packet. `more` has `_` for `-` in its names, and None takes one out."""
    attributes = {"Acct-Status-Type": status}
    if device:
        attributes |= {
            "User-Name": USER,
            "Calling-Station-Id": mac_of(device).upper().replace(":", "-"),
            "Called-Station-Id": ap,
            "NAS-Port-Type": "Wireless-802.11",
            "Framed-IP-Address": CLIENT_IP,
            "Acct-Session-Id": session,
            "Acct-Session-Time": elapsed_s,
        }
    attributes |= {
        "NAS-IP-Address": NAS_IP,
        "NAS-Identifier": NAS_NAME,
        "Acct-Delay-Time": 0,
        "Event-Timestamp": time.strftime("%b %e %Y %H:%M:%S UTC", time.gmtime(ts)),
    }
    attributes |= {name.replace("_", "-"): value for name, value in more.items()}
    attributes["Timestamp"] = attributes.pop("Timestamp", int(ts))
    return {name: value for name, value in attributes.items() if value is not None}


def packets(events):
    """A session for each join, which the device's later events at that AP belong to."""
    sessions = {}
    for number, event in enumerate(events):
        ts, device, ap, kind = event["ts"], event["device"], event["ap"], event.get("event", "seen")
        if kind == "join" or (device, ap) not in sessions:
            sessions[device, ap] = f"{number:08X}", ts
        session, start = sessions.pop((device, ap)) if kind == "leave" else sessions[device, ap]
        elapsed_s = None if kind == "join" else int(ts - start)
        yield packet(_STATUSES[kind], ts, device, f"{ap}:eduroam", session, elapsed_s)


def pairs(attributes):
    """Lines of `Name = value`, as detail files have them and radclient takes them."""
    return [
        f'{name} = "{value}"'
        if isinstance(value, str) and name not in _UNQUOTED
        else f"{name} = {value}"
        for name, value in attributes.items()
    ]


def detail(packets):
    return "".join(
        "\n\t".join([time.asctime(time.gmtime(one.get("Timestamp", 0))), *pairs(one)]) + "\n\n"
        for one in packets
    ).encode()


def json_lines(packets, mode="object_simple"):
    def wrap(value):
        kind = "string" if isinstance(value, str) else "integer"
        return {"type": kind, "value": value} if mode == "object" else value

    return "".join(
        json.dumps({name: wrap(value) for name, value in one.items()}) + "\n" for one in packets
    ).encode()


def radius_detail(events):
    return detail(packets(events))


def radius_json(events, mode="object_simple"):
    return json_lines(packets(events), mode)


def _log(events, line, stamp="%b %e %H:%M:%S"):
    """Logs have no keep-alives."""
    return "".join(
        time.strftime(stamp, time.gmtime(event["ts"]))
        + line(event["event"] == "join", mac_of(event["device"]), event["ap"], event)
        + "\n"
        for event in events
        if event.get("event", "seen") != "seen"
    ).encode()


def hostapd(events):
    def line(joins, mac, ap, _):
        text = f"CONNECTED {mac} ip_addr={CLIENT_IP}" if joins else f"DISCONNECTED {mac}"
        return f" {ap} hostapd: phy1-ap0: AP-STA-{text}"

    return _log(events, line)


def aruba(events):
    def line(joins, mac, ap, event):
        where = f"AP 192.0.2.51-{mac_of(ap)}-{ap}"
        clock = time.strftime("%H:%M:%S", time.gmtime(event["ts"]))
        code, text = (
            (501100, f"Assoc success @ {clock}.120044: {mac}: {where}")
            if joins
            else (501080, f"Deauth to sta: {mac}: Ageout {where} STA has left")
        )
        return f" {NAS_NAME} stm[4100]: <{code}> <4100> <NOTI> <{NAS_NAME} {NAS_IP}>  {text}"

    return _log(events, line)


def cisco(events):
    def line(joins, mac, ap, _):
        state, verb = ("RUN", "associated to") if joins else ("DELETE", "disconnected from")
        dotted = bytes.fromhex(mac.replace(":", "")).hex(".", 2)
        return (
            f".000 UTC: %CLIENT_ORCH_LOG-7-CLIENT_MOVED_TO_{state}_STATE: Chassis 1 R0/0: wncd: "
            f"Username ({USER}), MAC: {dotted}, IP {CLIENT_IP} {verb} AP ({ap}) with SSID (eduroam)"
        )

    return _log(events, line)


def unifi(events):
    def line(joins, mac, ap, event):
        kind, to, rssi = (
            ("400|WiFi Client Connected|1", "connectedTo", "WiFiRssi")
            if joins
            else ("401|WiFi Client Disconnected|2", "lastConnectedTo", "lastConnectedToWiFiRssi")
        )
        return (
            f" {NAS_NAME} CEF:0|Ubiquiti|UniFi Network|9.3.0|{kind}|UNIFIcategory=Monitoring "
            f"UNIFI{to}DeviceName={ap} UNIFI{to}DeviceIp=192.0.2.51 "
            f"UNIFIclientHostname={CLIENT_HOST} UNIFIclientIp={CLIENT_IP} UNIFIclientMac={mac} "
            f"UNIFIwifiName=Quillmoor Guest UNIFIwifiBand=na UNIFI{rssi}={event.get('rssi', -60)} "
            f"msg={CLIENT_HOST} is on Quillmoor Guest."
        )

    return _log(events, line, "%b %d %H:%M:%S")
