"""The commands on stored data: `backup` and `forget`.

Each imports in its own body what the other does not need, so that neither starts slower for it.
"""

import logging
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from mobstream.cli.options import site_data
from mobstream.cli.output import counted
from mobstream.errors import DamagedFile, UserError
from mobstream.model.ids import account_name

if TYPE_CHECKING:
    from mobstream.results.archive import Archive

log = logging.getLogger(__name__)

Result = TypeVar("Result")


def backup(options: Namespace) -> None:
    """Make a copy that can serve as a data directory."""
    from mobstream.results.archive import Archive, back_up

    data, settings = site_data(options)
    with closing(Archive(data)) as archive:
        back_up(archive, options.target)
    print(f"Copied to {options.target}.")
    if settings.pseudonymise:
        print("The pseudonym key is not in it. A restore needs the key, so keep a copy elsewhere.")
    elif data.account_key(settings):
        print("The pseudonym key is not in it. Without that, `forget` cannot find its accounts.")


def forget_device(options: Namespace) -> None:
    """Erase a device or an account, and keep it out or let it in again if asked."""
    from mobstream.processes import keep_pandas_out
    from mobstream.results import erasure
    from mobstream.results.archive import Archive

    keep_pandas_out()
    if options.keep_out and options.let_in:
        raise UserError("give --keep-out or --let-in, not both")
    data, settings = site_data(options)
    device, account = data.device(options.device, settings), data.account(options.device, settings)
    if settings.accounts and not account and account_name(options.device):
        log.warning("the pseudonym key is not at hand, so the name is tried only as a device")
    with closing(Archive(data)) as archive:
        if options.let_in:
            if account and erasure.let_account_in(archive, account):
                erasure.keep_out(archive, device, barred=False)
                print("Its events are accepted again.")
            elif erasure.keep_out(archive, device, barred=False):
                print("The device's events are accepted again.")
            else:
                print("It was not kept out.")
            return
        theirs = _devices_to_forget(archive, account, force=options.force) if account else []
        if options.keep_out:
            erasure.keep_out(archive, device, barred=True)
            if account and (theirs or settings.accounts):
                erasure.keep_account_out(archive, account, theirs)
        if theirs:
            print(f"It is the account of {counted(len(theirs), 'device')}.")
            erasure.note_erasing(archive, account, theirs)
        removed = _despite_damage(archive, lambda: erasure.forget(archive, device, *theirs))
    rows = ", ".join(f"{count:,} from {table}" for table, count in removed.items())
    print(f"Removed {rows}." if removed else "Nothing is stored about that device or account.")
    if options.keep_out:
        print("Its events are rejected from now on.")


def _devices_to_forget(archive: "Archive", account: int, *, force: bool) -> list[int]:
    from mobstream.results.erasure import signed_in_with

    found = _despite_damage(archive, lambda: signed_in_with(archive, account))
    if found.shared and not force:
        raise UserError(
            f"{shared_account(found.most_a_day)}; nothing was erased. Name one device, or give"
            f" --force to erase all {len(found.devices):,}"
        )
    return found.devices


def shared_account(most_a_day: int) -> str:
    """Why an account does not stand for all its devices."""
    return f"that account seems to be shared: {most_a_day:,} devices used it in one day"


def _despite_damage(archive: "Archive", work: Callable[[], Result]) -> Result:
    """A file that cannot be read is set aside, and `forget` then deletes it with the rest."""
    while True:
        try:
            return work()
        except DamagedFile as damaged:
            from mobstream.pipeline.worker import Repair

            with archive.data.rewriting():
                Repair(archive).file(damaged.path)
