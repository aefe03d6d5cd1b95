"""What an operator can do from a page: to alerts, silences and watches."""

from urllib.parse import parse_qsl

from mobstream.alerts.store import AlertStore, Silence
from mobstream.alerts.watch import Watches
from mobstream.errors import UserError
from mobstream.journal.records import now_ms
from mobstream.model.alert import DEVICE
from mobstream.model.events import HOUR_MS
from mobstream.settings import parsers
from mobstream.web.requests import JSON, HttpError, ReadRequest, ReadResponse, need_devices
from mobstream.web.view import View

_LONGEST_SILENCE_H = 24 * 366


def answer(request: ReadRequest, view: View) -> ReadResponse:
    """Do what the posted form's `action` says. Raises `UserError` or `HttpError`."""
    need_devices(request.access, "handling alerts")
    form, store = (
        dict(parse_qsl(request.body.decode(errors="replace"))),
        view.archive.of(AlertStore),
    )
    match form.get("action"):
        case "acknowledge" | "unacknowledge" as action:
            store.acknowledge(_alert_id(form, store), undo=action != "acknowledge")
        case "harmless" | "not-harmless" as action:
            store.mark_harmless(_alert_id(form, store), undo=action != "harmless")
        case "silence":
            alert, start = store.find(_alert_id(form, store)), now_ms()
            end = start + _whole(form, "hours", _LONGEST_SILENCE_H) * HOUR_MS
            device, place = (
                (alert.subject, None) if alert.about == DEVICE else (None, alert.subject)
            )
            store.silence(Silence(device, place, alert.kind, start, end))
        case "lift":
            store.lift(_whole(form, "number", 2**53))
        case "watch" | "unwatch" as action:
            if (found := view.device(form.get("device", ""))).id is None:
                raise UserError("a watch needs the pseudonym key, which this service lacks")
            if action == "watch":
                view.archive.of(Watches).add(found.id, found.labels[-1])
            else:
                view.archive.of(Watches).cancel(found.id)
        case _:
            raise UserError("the form names no action that is known")
    return ReadResponse(204, JSON, b"")


def _alert_id(form: dict[str, str], store: AlertStore) -> str:
    if not store.get(alert_id := form.get("id", "")):
        raise HttpError(404, "there is no such alert; it may have expired or been revised away")
    return alert_id


def _whole(form: dict[str, str], name: str, most: int) -> int:
    try:
        return parsers.up_to(most)(form.get(name, ""))
    except ValueError as expected:
        raise UserError(f"{name} must be {expected}") from None
