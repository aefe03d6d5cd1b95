"""`mobstream pseudonym`: how a device appears in the tables."""

from argparse import Namespace
from contextlib import closing

from mobstream.cli.options import named_device, site_data
from mobstream.journal import Journal
from mobstream.names import device_name, pseudonym


def main(options: Namespace) -> None:
    data, settings = site_data(options)
    device = named_device(options.device, data, settings)
    otherwise = pseudonym(device) if settings.pseudonymise else device_name(options.device)
    with closing(Journal(data.journal_file)) as journal:
        print(journal.names([device]).get(device, otherwise))
