"""The sites' status in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.metrics_core import Metric

from mobstream import __version__
from mobstream.model.alert import SEVERITIES
from mobstream.status import Status

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
HELP = {
    "build_info": "The release, as a label.",
    "service_running": "Whether a service is running on the data directory.",
    "healthy": "Whether a part of the service passes its check.",
    "delivery_failing": "Whether an outlet is not taking what is delivered to it.",
    "alerts_waiting": "Alerts in an outlet's queue, those that it has refused included.",
    "events_total": "Events accepted, repeats included.",
    "rejects_total": "Events and messages rejected, or kept but late.",
    "remarks_total": "Input that was skipped as being about something else, or kept with a remark.",
    "feed_last_arrival_timestamp_seconds": "When the last event arrived.",
    "feed_newest_event_timestamp_seconds": "The latest event time.",
    "dataflow_lag_seconds": "The age of the oldest journal record that the dataflow has not read.",
    "devices": "Devices present in the newest minute. Small counts are withheld.",
    "usual_devices": "Devices usually present at this time.",
    "people": "People present in the newest minute. Small counts are withheld.",
    "usual_people": "People usually present at this time.",
    "capacity": "The seats of a room, or of all the rooms in a larger place.",
    "unusual": "1 if unusually many people are present, -1 if unusually few, and otherwise 0.",
    "occupancy_timestamp_seconds": "The minute that the counts of people and devices are for.",
    "rooms": "Rooms in the inventory, whether or not they have series of their own.",
    "rooms_over_capacity": "Rooms that are shown to have more people than seats.",
    "rooms_unusual": "Rooms with unusually many people, or unusually few.",
    "open_alerts": "Alerts about the site that are open, and neither silenced nor acknowledged.",
    "windows_closed": "Windows that are stored.",
    "windows_to_close": "Windows that are over and wait for the worker.",
    "windows_to_revise": "Closed windows that late events or a repair will change.",
    "windows_to_publish": "Closed windows that wait for the broker.",
    "last_window_end_timestamp_seconds": "The end of the latest closed window.",
    "last_window_coverage_ratio": "The share of the latest window that was observed.",
    "last_window_failed": "Whether an analysis failed in the latest window.",
    "disk_free_bytes": "Free space under the data directory.",
}

_UNUSUAL = {"high": 1, None: 0, "low": -1}
_Sample = tuple[str, dict[str, str], float | None]


@dataclass(eq=False)
class _Sites:
    sites: list[Status]

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(
                f"mobstream_{name.removesuffix('_total')}",
                text,
                "counter" if name.endswith("_total") else "gauge",
            )
            for name, text in HELP.items()
        }
        for status in self.sites:
            for name, labels, value in _samples(status):
                if value is not None:
                    labelled = {"site": status["site"], **labels}
                    families[name].add_sample(f"mobstream_{name}", labelled, value)
        yield from families.values()


def exposition(sites: list[Status]) -> bytes:
    """The body of `/metrics`, with this process's own use of memory and processor."""
    registry = CollectorRegistry()
    registry.register(_Sites(sites))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _samples(status: Status) -> Iterator[_Sample]:
    yield "build_info", {"version": __version__}, 1
    yield "service_running", {}, status["service"] is not None
    if service := status["service"]:
        yield "dataflow_lag_seconds", {}, service["lag_s"]
        for part, problem in service["checks"].items():
            yield "healthy", {"part": part}, problem is None
        for outlet in service.get("outlets", ()):  # The service may be of an earlier release.
            yield "delivery_failing", {"outlet": outlet["outlet"]}, outlet["trouble"] is not None
            yield "alerts_waiting", {"outlet": outlet["outlet"]}, outlet["alerts_waiting"]
    for feed in status["feeds"]:
        labels = {"feed": feed["feed"], "kind": feed["kind"]}
        yield "events_total", labels, feed["events"]
        yield "feed_last_arrival_timestamp_seconds", labels, feed["arrived"] / 1000
        yield "feed_newest_event_timestamp_seconds", labels, feed["newest"] / 1000
    for name, reason, count in status["rejects"]:
        yield "rejects_total", {"feed": name, "reason": reason}, count
    for name, reason, count in status.get("remarks", ()):
        yield "remarks_total", {"feed": name, "reason": reason}, count
    yield from _occupancy(status)
    severities = Counter(alert["severity"] for alert in status["open_alerts"])
    for severity in SEVERITIES:
        yield "open_alerts", {"severity": severity}, severities[severity]
    yield "windows_closed", {}, status["windows"]
    yield "windows_to_close", {}, status["windows_to_close"]
    yield "windows_to_revise", {}, status.get("windows_to_revise")
    yield "windows_to_publish", {}, status["windows_to_send"]
    if last := status["last_window"]:
        yield "last_window_end_timestamp_seconds", {}, last["end"] and last["end"] / 1000
        yield "last_window_coverage_ratio", {}, last["coverage"]
        yield "last_window_failed", {}, bool(last["failed"])
    yield "disk_free_bytes", {}, status["disk_free_bytes"]


def _occupancy(status: Status) -> Iterator[_Sample]:
    """A running service may be of an earlier release, and then some keys are missing."""
    for row in status["occupancy"]:
        labels = {"level": row["level"], "place": row["place"]}
        yield "devices", labels, row["devices"]
        yield "usual_devices", labels, row["usual"] and round(row["usual"], 1)
        people, usual = row.get("people"), row.get("usual_people")
        yield from _people(labels, people, usual, row.get("capacity"), row.get("unusual"))
    for row in status["occupancy"][-1:]:
        yield "occupancy_timestamp_seconds", {}, row["ts"] / 1000
    if rooms := status.get("rooms"):
        yield "rooms", {}, rooms["count"]
        yield "rooms_over_capacity", {}, rooms["over_capacity"]
        yield "rooms_unusual", {"direction": "high"}, rooms["high"]
        yield "rooms_unusual", {"direction": "low"}, rooms["low"]
        for room in rooms["listed"]:
            yield from _people({"level": "room", "place": room[0]}, *room[1:])


def _people(
    labels: dict[str, str],
    people: int | None,
    usual: float | None,
    capacity: int | None,
    unusual: str | None,
) -> Iterator[_Sample]:
    yield "people", labels, people
    yield "usual_people", labels, usual and round(usual, 1)
    yield "capacity", labels, capacity
    yield "unusual", labels, _UNUSUAL[unusual]
