"""Invented payloads in the shapes that other systems send, and a feed's reading of them."""

import io
import json
from collections import Counter
from datetime import UTC, datetime

from mobstream.intake.feeds.feed import Origin
from mobstream.intake.feeds.registry import decoder_named
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.validation import Validator
from mobstream.model.events import count_events
from tests.support.field import at

NINE = int(at("09:00"))
NOW_MS = int(at("00:00", 30)) * 1000
ROLLOVER_S = 1024 * 7 * 86_400
PRIVATE = ("wren.finch", "192.0.2.77", "wrens-laptop", "made-up-secret", "0f1e2d3c" * 4)
USER, ADDRESS, HOST, SECRET, IRK = PRIVATE
KEY = b"key"

MAPPING = {
    "constants": {"type": "assoc"},
    "fields": {
        "ts": "time",
        "device": "client.mac",
        "ap": "radio.ap",
        "event": "state",
        "rssi": "radio.signal",
    },
    "values": {"event": {"up": "join", "down": "leave"}},
}
OPTIONS = {"mapped": MAPPING}
"""What a decoder needs under `[feeds.NAME]` to read its `samples`."""


def iso(ts, offset="Z"):
    return datetime.fromtimestamp(ts, UTC).strftime("%Y-%m-%dT%H:%M:%S") + offset


def client_mac(number, mark=":"):
    return (0x02005E100000 + number).to_bytes(6).hex(":").replace(":", mark)


def ap_mac(number, mark=":"):
    return (0x00005E005300 + number).to_bytes(6).hex(":").replace(":", mark)


def mist_event(connect=NINE, disconnect=None, client=1, ap=1, **more):
    event = {
        "mac": client_mac(client, ""),
        "ap": ap_mac(ap, ""),
        "ap_name": f"heron-{ap}",
        "bssid": ap_mac(ap + 4096, ""),
        "band": "5",
        "ssid": "eduroam",
        "site_id": "00000000-0000-4000-8000-000000000001",
        "client_username": USER,
        "client_hostname": HOST,
        "client_ip": ADDRESS,
        "random_mac": True,
        "connect": int(connect),
        "connect_float": float(connect),
        "rssi": -63,
        "timestamp": int(disconnect or connect),
        "version": 2,
    }
    if disconnect:
        event |= {
            "disconnect": int(disconnect),
            "disconnect_float": float(disconnect),
            "duration": disconnect - connect,
            "next_ap": "000000000000",
            "termination_reason": 1,
        }
    return event | more


def mist(*events, topic="client-sessions"):
    return {"topic": topic, "events": list(events)}


def meraki_observation(ts=NINE, client=1, heard=((1, -55), (2, -68), (3, -79)), **more):
    """Meraki gives a location only to a client that three APs hear."""
    location = {
        "time": iso(ts),
        "lat": "52.1002",
        "lng": 9.2003,
        "x": 12.5,
        "y": "4.0",
        "variance": 3.1,
        "floorPlanId": "g_1",
        "rssiRecords": [{"apMac": ap_mac(ap), "rssi": rssi} for ap, rssi in heard],
    }
    ap, rssi = heard[0]
    return {
        "clientMac": client_mac(client),
        "ssid": "eduroam",
        "ipv4": ADDRESS,
        "userId": USER,
        "locations": [location] if len(heard) >= 3 else [],
        "latestRecord": {"time": iso(ts), "nearestApMac": ap_mac(ap), "nearestApRssi": str(rssi)},
    } | more


def meraki(*observations, **more):
    data = {"networkId": "N_1", "observations": list(observations)}
    return {"version": "3.0", "secret": SECRET, "type": "WiFi", "data": data} | more


def meraki_report(ts=NINE, client=1, ap=1, **more):
    device, receiver = client_mac(client).upper(), ap_mac(ap).upper()
    report = {"mrMac": receiver, "clientMac": device, "rssi": "-61", "radio": "wifi"}
    topic = f"meraki/v1/mr/N_1/{receiver}/wifi/{device}"
    return topic, report | {"timestamp": iso(ts, ".000Z")} | more


def owntracks(ts=NINE, **more):
    fix = {"_type": "location", "lat": 52.1002, "lon": 9.2003, "tst": ts, "acc": 14}
    return fix | {"alt": 61, "vel": 4, "batt": 80, "tid": "wr", "SSID": HOST} | more


def traccar(ts=NINE, vehicle=3, **more):
    position = {
        "deviceId": vehicle,
        "protocol": "osmand",
        "fixTime": iso(ts, ".000+00:00"),
        "serverTime": iso(ts + 2, ".000+00:00"),
        "valid": True,
        "latitude": 52.1002,
        "longitude": 9.2003,
        "speed": 10.0,
        "accuracy": 8.0,
        "attributes": {"ip": ADDRESS, "motion": True},
    }
    device = {"id": vehicle, "uniqueId": f"shuttle-{vehicle}", "name": HOST, "contact": USER}
    return {"position": position | more, "device": device}


def espresense(device="trolley-4", room="heron-lab", **more):
    report = {"mac": client_mac(9, ""), "id": device, "name": HOST, "irk": IRK, "rssi@1m": -62}
    report |= {"rssi": -74.25, "rxAdj": 0, "distance": 2.84, "var": 0.12, "int": 410}
    return f"espresense/devices/{device}/{room}", report | more


def _mist_batch(ts, n):
    return "", mist(*(mist_event(ts, ts + 600.25, (n * 20 + i) % 2000, i) for i in range(20)))


def _meraki_batch(ts, n):
    heard = [[((i + k) % 200, -55 - 9 * k) for k in range(3 if i % 2 else 1)] for i in range(100)]
    clients = (meraki_observation(ts + i % 60, (n * 100 + i) % 2000, heard[i]) for i in range(100))
    return "", meraki(*clients)


def _mapped_message(ts, n):
    client = {"mac": client_mac(n % 2000), "user": USER, "ip": ADDRESS}
    radio = {"ap": f"heron-{n % 200}", "signal": -60}
    state = "down" if n % 3 else "up"
    return "wifi/clients", {"time": ts, "state": state, "client": client, "radio": radio}


_MESSAGES = {
    "mist": _mist_batch,
    "meraki": _meraki_batch,
    "meraki-mqtt": lambda ts, n: meraki_report(ts, n % 2000, n % 199),
    "owntracks": lambda ts, n: (f"owntracks/volunteer{n % 2000}/phone", owntracks(ts)),
    "traccar": lambda ts, n: ("positions", traccar(ts, n % 2000)),
    "espresense": lambda ts, n: espresense(f"tag-{n % 2000}", f"room-{n % 199}"),
    "mapped": _mapped_message,
}
NAMES = tuple(_MESSAGES)


def samples(name, count):
    """`count` pairs of topic and payload, a second apart. A webhook's topic is empty.

    A Mist payload holds 20 events and a Meraki one 200; the others hold one.
    """
    messages = (_MESSAGES[name](NINE + n, n) for n in range(count))
    return [(topic, json.dumps(message).encode()) for topic, message in messages]


def feed_named(name, zone=None, **options):
    decoder = decoder_named(name)
    return decoder({**decoder.options, **options}, zone)


def read(feed, payload, topic="", live=True, file=None):
    """The records and the rejects of bytes, or of a document."""
    payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    stream, rejects = io.BufferedReader(io.BytesIO(payload)), Counter()
    batches = feed.read(stream, Origin(NOW_MS, live, topic, file), rejects)
    return [record for batch in batches for record in batch], +rejects


def stored(feed, payload, ids=None):
    """The rows that would be journalled, by kind, and the rejects."""
    records, rejects = read(feed, payload)
    return Validator(ids or Ids(KEY), UTC, NOW_MS).decode(records, rejects), +rejects


def validated(records, zone=None):
    """How many events the records give, and the rejects."""
    rejects = Counter()
    events = Validator(Ids(KEY), zone, NOW_MS).decode(records, rejects)
    return sum(count_events(kind, rows) for kind, rows in events.items()), +rejects
