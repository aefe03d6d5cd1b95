"""`python -m mobstream.reference`, from the repository's root."""

import sys
from pathlib import Path

from mobstream.reference import generated

docs = Path("docs")
if not (docs / "settings.md").is_file():
    sys.exit("mobstream: run this from the root of the repository")
files = generated(docs)
for stale in set(docs.glob("schemas/**/*.json")).difference(files):
    stale.unlink()
for file, text in files.items():
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
