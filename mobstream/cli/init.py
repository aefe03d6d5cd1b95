"""`mobstream init`: write a commented config."""

from argparse import Namespace
from importlib.resources import files

from mobstream.errors import UserError


def main(options: Namespace) -> None:
    try:
        with options.file.open("x") as out:
            out.write(files("mobstream.cli").joinpath("mobstream.toml").read_text())
    except FileExistsError:
        raise UserError(f"{options.file} already exists") from None
    print(f"Wrote {options.file}. Set the time zone and a feed in it, and then:")
    print(f"  mobstream check --config {options.file}\n  mobstream run --config {options.file}")
