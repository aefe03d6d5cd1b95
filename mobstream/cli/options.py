"""What the options of every command mean."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from mobstream.config import Given, Settings, given_settings
from mobstream.datadir import DataDir
from mobstream.errors import UserError


def given(options: Namespace) -> Given:
    file = options.config or os.environ.get("MOBSTREAM_CONFIG")
    broker = [f"mqtt.broker={options.broker}"] if getattr(options, "broker", None) else []
    return given_settings(Path(file) if file else None, [*options.set, *broker], os.environ)


def data_path(options: Namespace) -> Path:
    return Path(options.data or os.environ.get("MOBSTREAM_DATA_DIR") or "mobstream-data")


def one_site(options: Namespace) -> tuple[Path, dict[str, Any], bool]:
    """The folder and settings of a command's site, and whether the settings are complete."""
    values = given(options)
    if not values.sites:
        return data_path(options), values.common, values.complete
    if (name := values.common.get("site")) not in values.sites:
        raise UserError(f"choose one of {', '.join(values.sites)} with --set site=NAME")
    return data_path(options) / name, values.sites[name], values.complete


def site_data(
    options: Namespace, *, create: bool = False, rebuilding: bool = False
) -> tuple[DataDir, Settings]:
    """Settings are checked first, so that a mistake leaves no directory behind."""
    path, values, complete = one_site(options)
    data = DataDir.create(path) if create else DataDir.open(path)
    return data, data.settings(values, complete=complete, rebuilding=rebuilding)
