"""`mobstream report`: the analyses as one page."""

import logging
from argparse import Namespace

from mobstream.cli.options import site_data
from mobstream.cli.wording import counted
from mobstream.errors import UserError
from mobstream.report.page import page
from mobstream.study import Study

log = logging.getLogger(__name__)


def main(options: Namespace) -> None:
    data, settings = site_data(options)
    if options.out.is_dir():
        raise UserError(f"{options.out} is a directory; --out takes a file such as report.html")
    if not options.out.parent.is_dir():
        raise UserError(f"there is no directory {options.out.parent} to write the report in")
    study = Study(data.path, settings=settings)
    options.out.write_text(page(study), encoding="utf-8")
    devices = counted(study.history.population, "device")
    windows = counted(len(study.history.windows), "window")
    log.info("wrote %s: %s with scores in %s", options.out, devices, windows)
