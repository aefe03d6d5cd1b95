"""The tables of docs/settings.md. The prose around them is written in the page itself."""

import re

from mobstream.config import DEFAULTS
from mobstream.meanings import MEANINGS, WHEN_UNSET

_HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def with_tables(page: str) -> str:
    """The page, with the first table under each heading of `MEANINGS` made afresh."""
    for heading, meanings in MEANINGS.items():
        section = rf"^## {re.escape(heading)}\n(?:(?!## ).*\n)*?{re.escape(_HEADER)}((?:\|.*\n)*)"
        if not (found := re.search(section, page, re.MULTILINE)):
            raise ValueError(f"settings.md needs a table under the heading {heading!r}")
        rows = (f"| `{key}` | {_default(key)} | {text} |\n" for key, text in meanings.items())
        page = page[: found.start(1)] + "".join(rows) + page[found.end(1) :]
    return page


def _default(key: str) -> str:
    """As it would be given to `--set`.

    >>> _default("window.grace"), _default("privacy.pseudonymise"), _default("inventory")
    ('`15m`', '`true`', 'none')
    """
    match DEFAULTS[key]:
        case None | []:
            return WHEN_UNSET.get(key, "none")
        case bool(flag):
            return f"`{str(flag).lower()}`"
        case [*names]:
            return f"`{','.join(names)}`"
        case value:
            return f"`{value}`"
