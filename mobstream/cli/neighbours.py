"""`mobstream neighbours`: the devices nearest to one in the embedding, as CSV."""

import sys
from argparse import Namespace

import pyarrow as pa

from mobstream.cli.options import site_data
from mobstream.results import text
from mobstream.study import Study


def main(options: Namespace) -> None:
    data, settings = site_data(options)
    study = Study(data.path, settings=settings)
    found = study.neighbours(options.device, options.window, options.count)
    rows = pa.table(
        {
            "device": pa.array(found["device"].tolist(), pa.string()).dictionary_encode(),
            **{name: found[name].to_numpy() for name in ("distance", "importance")},
        }
    )
    sys.stdout.buffer.write(text.csv_header(rows.schema))
    if len(rows):
        sys.stdout.buffer.write(text.csv_lines(rows, study.calendar))
