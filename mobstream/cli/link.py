"""`mobstream link`: a new link that signs a browser in to the dashboard.

It is no part of `status`, whose output ends up in health checks' logs and in mail.
"""

import re
import time
from argparse import Namespace
from pathlib import Path

from mobstream.cli.options import data_path, every_site
from mobstream.errors import UserError
from mobstream.settings.declarations import Settings
from mobstream.status import read_status
from mobstream.web.access import DEVICE_TOKEN_FILE, LINK_S, given_token, sign_in_link


def main(options: Namespace) -> None:
    if options.url and not re.fullmatch(r"https?://\S+", options.url):
        raise UserError(f"{options.url!r} is not an address such as http://127.0.0.1:8750/")
    tokens = {
        (options.url or _dashboard(path), _device_token(Settings(**values), data_path(options)))
        for path, values in every_site(options)[0].items()
    }
    if options.url and len(tokens) > 1:
        raise UserError("the sites have different tokens; choose one with --set site=NAME")
    for url, token in sorted(tokens):
        print(sign_in_link(url, token, time.time() + LINK_S))


def _dashboard(path: Path) -> str:
    vitals = read_status(path)
    if not (vitals and vitals["service"]):
        raise UserError(
            f"no service is running on {path}; for `serve`, give its address: mobstream link URL"
        )
    return str(vitals["service"]["url"])


def _device_token(settings: Settings, root: Path) -> str:
    stored = root / DEVICE_TOKEN_FILE
    file = settings.device_token_file
    if not (file or settings.device_token) and stored.exists():
        file = str(stored)
    if token := given_token("http.device_token", settings.device_token, file):
        return token
    raise UserError(f"there is no {stored}; give the service's own --data and settings")
