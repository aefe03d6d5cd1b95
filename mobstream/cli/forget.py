"""`mobstream forget`: erase a device."""

from argparse import Namespace
from collections import Counter
from contextlib import closing

from mobstream.cli.options import site_data
from mobstream.errors import DamagedFile, UserError
from mobstream.processes import keep_pandas_out
from mobstream.results.archive import Archive
from mobstream.results.erasure import forget, keep_out


def main(options: Namespace) -> None:
    keep_pandas_out()
    if options.keep_out and options.let_in:
        raise UserError("give --keep-out or --let-in, not both")
    data, settings = site_data(options)
    device = data.device(options.device, settings)
    with closing(Archive(data)) as archive:
        if options.let_in:
            was_out = keep_out(archive, device, barred=False)
            print("The device's events are accepted again." if was_out else "It was not kept out.")
            return
        if options.keep_out:
            keep_out(archive, device, barred=True)
        removed = _despite_damage(archive, device)
    rows = ", ".join(f"{count:,} from {table}" for table, count in removed.items())
    print(f"Removed {rows}." if removed else "Nothing is stored about that device.")
    if options.keep_out:
        print("Its events are rejected from now on.")


def _despite_damage(archive: Archive, device: int) -> Counter[str]:
    """A file that cannot be read is set aside, and the next try deletes it with the rest."""
    while True:
        try:
            return forget(archive, device)
        except DamagedFile as damaged:
            from mobstream.pipeline.repair import Repair

            with archive.data.rewriting():
                Repair(archive).file(damaged.path)
