"""The pages by their addresses, and those that the server makes without reading any results."""

from mobstream.report.markup import templates
from mobstream.web.access import DEVICE_TOKEN_FILE

PAGES = {
    "/": "Now",
    "/map": "Map",
    "/place": "Places",
    "/rooms": "Rooms",
    "/aps": "APs",
    "/alerts": "Alerts",
    "/device": "Devices",
    "/windows": "Windows",
}
"""Links between them are relative, so that a proxy may add a prefix."""
ACTIONS, BUSY = "/act", "/public/busy.json"
FORM_KEY = 'name="form-key" value="{}"'
"""Stands empty in a page that is shared, until the server fills in the session's own."""


def render(template: str, /, **values: object) -> str:
    return templates("mobstream.web").get_template(template).render(values)


def sign_in_page(complaint: str = "") -> str:
    """The form. It names no action, so it is posted to the address at which it was shown."""
    return render("sign_in.html", complaint=complaint, token_file=DEVICE_TOKEN_FILE)
