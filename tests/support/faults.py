"""Faults of APs and feeds, and crowds, put into a simulated campus's events."""

from collections import Counter

from tests.support.injections import DAY_S, HOUR_S, black_out


def loads(trace, day, hour):
    """How many devices each AP has at that time."""
    at = {}
    for event in sorted(trace.days[day], key=lambda event: event["ts"]):
        if event["type"] == "assoc" and event["ts"] < day * DAY_S + hour * HOUR_S:
            if event["event"] != "leave":
                at[event["device"]] = event["ap"]
            elif at.get(event["device"]) == event["ap"]:
                del at[event["device"]]
    return Counter(at.values()), at


def kill_ap(trace, day, hour, hours, ap, *, clients_roam=False):
    """Its events are lost; or its clients join another AP, which reports them from then on."""
    start = day * DAY_S + hour * HOUR_S
    if not clients_roam:
        return black_out(trace, day, hour, hours, lambda event: event.get("ap") == ap)
    other = ap[:-1] + str(int(ap[-1]) % 4 + 1)
    clients = [device for device, where in loads(trace, day, hour)[1].items() if where == ap]
    trace.days[day] = [
        event | {"ap": other}
        if event.get("ap") == ap and start <= event["ts"] < start + hours * HOUR_S
        else event
        for event in trace.days[day]
    ] + [
        {"type": "assoc", "ts": start + 20, "device": d, "ap": other, "event": "join"}
        for d in clients
    ]
    left = [d for d, where in loads(trace, day, hour + hours)[1].items() if where == other]
    end = {"type": "assoc", "ts": start + hours * HOUR_S, "ap": other, "event": "leave"}
    trace.days[day] += [end | {"device": device} for device in left]
    return None


def crowd(trace, day, hour, ap, size):
    """Visitors come within five minutes, and stay an hour."""
    start = day * DAY_S + hour * HOUR_S
    trace.days[day] += [
        {
            "type": "assoc",
            "ts": start + n % 300 + after,
            "device": f"visitor{n}",
            "ap": ap,
            "event": event,
        }
        for n in range(size)
        for after, event in [
            (0, "join"),
            *((s, "seen") for s in range(600, 3600, 600)),
            (3600, "leave"),
        ]
    ]


def holiday(trace, day, like):
    """The day's events are replaced by those of another, such as a Sunday."""
    trace.days[day] = [e | {"ts": e["ts"] + (day - like) * DAY_S} for e in trace.days[like]]
