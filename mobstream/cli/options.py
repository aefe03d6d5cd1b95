"""What the options of every command mean."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from mobstream.config import Given, Settings, given_settings
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.names import device_id


def given(options: Namespace) -> Given:
    file = options.config or os.environ.get("MOBSTREAM_CONFIG")
    broker = [f"mqtt.broker={options.broker}"] if getattr(options, "broker", None) else []
    return given_settings(Path(file) if file else None, [*options.set, *broker], os.environ)


def data_path(options: Namespace) -> Path:
    return Path(options.data or os.environ.get("MOBSTREAM_DATA_DIR") or "mobstream-data")


def one_site(options: Namespace) -> tuple[Path, dict[str, Any]]:
    """The folder and settings of the site that a command is about."""
    values = given(options)
    if not values.sites:
        return data_path(options), values.common
    if (name := values.common.get("site")) not in values.sites:
        raise UserError(f"choose one of {', '.join(values.sites)} with --set site=NAME")
    return data_path(options) / name, values.sites[name]


def site_data(
    options: Namespace, *, create: bool = False, rebuilding: bool = False
) -> tuple[DataDir, Settings]:
    """Settings are checked first, so that a mistake leaves no directory behind."""
    path, values = one_site(options)
    data = DataDir.create(path) if create else DataDir.open(path)
    return data, data.settings(values, complete=given(options).complete, rebuilding=rebuilding)


def named_device(text: str, data: DataDir, settings: Settings) -> int:
    try:
        return device_id(text, data.key(settings))
    except ValueError as error:
        raise UserError(f"the device {error}") from None
