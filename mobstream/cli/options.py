"""What the options of every command mean."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mobstream.errors import UserError
from mobstream.settings.declarations import Settings
from mobstream.settings.loading import Given, given_settings

if TYPE_CHECKING:
    from mobstream.datadir import DataDir


def given(options: Namespace) -> Given:
    """The settings from the config file, the environment, `--set` and `--broker`."""
    file = options.config or os.environ.get("MOBSTREAM_CONFIG")
    broker = [f"mqtt.broker={options.broker}"] if getattr(options, "broker", None) else []
    return given_settings(Path(file) if file else None, [*options.set, *broker], os.environ)


def data_path(options: Namespace) -> Path:
    """The data directory. With several sites, it holds a folder for each."""
    return Path(options.data or os.environ.get("MOBSTREAM_DATA_DIR") or "mobstream-data")


def one_site(options: Namespace) -> tuple[Path, dict[str, Any], bool]:
    """The folder and settings of a command's site, and whether the settings are complete."""
    values = given(options)
    if not values.sites:
        return data_path(options), values.common, values.complete
    if (name := values.common.get("site")) not in values.sites:
        raise UserError(f"choose one of {', '.join(values.sites)} with --set site=NAME")
    return data_path(options) / name, values.sites[name], values.complete


def every_site(options: Namespace) -> tuple[dict[Path, dict[str, Any]], bool]:
    """As `one_site`, but with several sites and none chosen, all that are stored here."""
    values, root = given(options), data_path(options)
    if not values.sites or "site" in values.common:
        path, chosen, complete = one_site(options)
        return {path: chosen}, complete
    sites = {root / name: own for name, own in values.sites.items()}
    return {path: own for path, own in sites.items() if path.is_dir()} or sites, values.complete


def site_data(
    options: Namespace, *, create: bool = False, rebuilding: bool = False
) -> tuple["DataDir", Settings]:
    """The data directory and settings of a command's site. Raises `UserError` if either is wrong.

    `create` makes a missing directory, after the settings are checked, so that a mistake leaves
    none behind. `rebuilding` accepts settings that change the closed windows.
    """
    from mobstream.datadir import DataDir  # It loads NumPy, which `status` does without.

    path, values, complete = one_site(options)
    data = DataDir.create(path) if create else DataDir.open(path)
    return data, data.settings(values, complete=complete, rebuilding=rebuilding)
