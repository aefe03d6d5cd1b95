"""The parts of the manual that are made from the code. `make docs` writes them."""

import json
from pathlib import Path

from mobstream.reference.schemas import documents
from mobstream.reference.settings import with_tables


def generated(docs: Path) -> dict[Path, str]:
    """What each generated file in the manual's folder should hold."""
    page = docs / "settings.md"
    files = {page: with_tables(page.read_text("utf-8"))}
    for name, schema in documents().items():
        files[docs / "schemas" / name] = json.dumps(schema, indent=2, allow_nan=False) + "\n"
    return files
