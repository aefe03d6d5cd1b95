"""What the options of every command mean."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from mobstream.config import Settings, given_settings
from mobstream.datadir import DataDir


def given(options: Namespace) -> dict[str, Any]:
    file = options.config or os.environ.get("MOBSTREAM_CONFIG")
    values = given_settings(Path(file) if file else None, options.set, os.environ)
    if getattr(options, "broker", None):
        values["broker"] = options.broker
    return values


def data_path(options: Namespace) -> Path:
    return Path(options.data or os.environ.get("MOBSTREAM_DATA_DIR") or "mobstream-data")


def site_data(options: Namespace, *, create: bool) -> tuple[DataDir, Settings]:
    """Settings are checked first, so that a mistake leaves no directory behind."""
    values = given(options)
    data = (DataDir.create if create else DataDir.open)(data_path(options))
    return data, data.settings(values)
