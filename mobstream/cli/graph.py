"""`mobstream graph`: a window's contact graph to stdout, as GraphML."""

import sys
from argparse import Namespace

from mobstream.cli.options import site_data
from mobstream.study import Study


def main(options: Namespace) -> None:
    data, settings = site_data(options)
    Study(data.path, settings=settings).write_graphml(sys.stdout.buffer, options.window)
