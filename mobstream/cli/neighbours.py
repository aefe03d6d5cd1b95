"""`mobstream neighbours`: the devices nearest to one in the embedding, as CSV."""

from argparse import Namespace

from mobstream.cli.options import site_data
from mobstream.cli.printing import print_csv
from mobstream.study import Study


def main(options: Namespace) -> None:
    data, settings = site_data(options)
    study = Study(data.path, settings=settings)
    found = study.neighbours(options.device, options.window, options.count)
    print_csv({"device": found["device"].tolist(), **found[["distance", "importance"]]})
