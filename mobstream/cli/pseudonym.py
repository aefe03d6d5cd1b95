"""`mobstream pseudonym`: how a device appears in the tables."""

from argparse import Namespace
from contextlib import closing

from mobstream.cli.options import site_data
from mobstream.journal.records import Journal
from mobstream.model.ids import device_name, pseudonym


def main(options: Namespace) -> None:
    data, settings = site_data(options)
    device = data.device(options.device, settings)
    otherwise = pseudonym(device) if settings.pseudonymise else device_name(options.device)
    with closing(Journal(data.journal_file)) as journal:
        print(journal.names([device]).get(device, otherwise))
