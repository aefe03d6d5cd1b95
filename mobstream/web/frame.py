"""What surrounds every page. Addresses are relative, so that a proxy may add a prefix."""

from mobstream.report.markup import Html, tag
from mobstream.web.access import DEVICE_TOKEN_FILE

PAGES = {
    "/": "Now",
    "/map": "Map",
    "/windows": "Windows",
    "/alerts": "Alerts",
    "/place": "Places",
    "/device": "Devices",
}


def document(title: str, *body: Html, live: bool = True) -> str:
    """A whole HTML page. A `live` one has the script that keeps it fresh."""
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · mobstream"),
        tag("link", rel="icon", href="static/icon.svg"),
        tag("link", rel="stylesheet", href="static/plots.css"),
        tag("link", rel="stylesheet", href="static/dashboard.css"),
        *([tag("script", src="static/dashboard.js", defer="")] if live else []),
    ]
    return f"<!DOCTYPE html>\n{tag('html', tag('head', *head), tag('body', *body), lang='en')}\n"


def sign_in_page(complaint: str = "") -> str:
    """The form. It names no action, so it is posted to the address at which it was shown."""
    entry = tag("input", type="password", name="token", required="", autofocus="")
    form = tag(
        "form",
        tag("h1", "Sign in to mobstream"),
        tag(
            "p",
            "To see single devices, open the link that ",
            tag("code", "mobstream link"),
            " prints on the server, or paste the device token. That is in ",
            tag("code", DEVICE_TOKEN_FILE),
            " in the data directory, unless http.device_token_file names another file."
            " The token in http.token_file shows aggregates only.",
        ),
        tag("p", complaint, class_="bad", role="alert"),
        tag("label", "Token", entry),
        tag("button", "Sign in"),
        tag("a", "Back to the dashboard", href="./"),
        method="post",
        class_="card sign-in",
    )
    return document("Sign in", tag("main", form), live=False)
