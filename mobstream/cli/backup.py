"""`mobstream backup`: a copy that can serve as a data directory."""

from argparse import Namespace
from contextlib import closing

from mobstream.cli.options import site_data
from mobstream.results.archive import Archive, back_up


def main(options: Namespace) -> None:
    data, settings = site_data(options)
    with closing(Archive(data)) as archive:
        back_up(archive, options.target)
    print(f"Copied to {options.target}.")
    if settings.pseudonymise:
        print("The pseudonym key is not in it. A restore needs the key, so keep a copy elsewhere.")
