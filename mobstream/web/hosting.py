"""Putting sites on a port: those that this process runs, or those that are only stored."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.intake.live import LiveIntake
from mobstream.pipeline.health import Monitor, StatusCollector
from mobstream.pipeline.site import Site
from mobstream.results.archive import Archive
from mobstream.results.progress import LAST_ERASURE
from mobstream.settings.declarations import KEYS, Settings
from mobstream.status import Status, read_status
from mobstream.web.access import LINK_S
from mobstream.web.listener import HostedSite, HttpListener
from mobstream.web.requests import SiteSource, read_plans

log = logging.getLogger(__name__)

_GUARD_SETTINGS = ("allowed_hosts", "token", "token_file", "device_token", "device_token_file")


def _log_address(listener: HttpListener) -> None:
    log.info("the dashboard is at %s/", listener.url)
    if link := listener.guard.link_to_print(f"{listener.url}/", LINK_S):
        log.info("to see single devices too, sign in at %s", link)
        log.info("that link works for %d minutes; `mobstream link` prints another", LINK_S // 60)


def attach(
    sites: Sequence[tuple[Site, LiveIntake]],
    root: Path,
    *,
    eager: bool = False,
    announce: Callable[[HttpListener], None] = _log_address,
) -> None:
    """Serve each site for as long as it runs. They must be entered in this order.

    `root` is the data directory; with several sites, the one that holds their folders. `eager`
    is as for `HttpListener.serving`, and `announce` is called once a port is bound. Raises
    `UserError` if sites that share a port differ in their tokens or allowed hosts.
    """
    for group in _by_address([site.settings for site, _ in sites]):
        _attach([sites[number] for number in group], root, eager, announce)


def _attach(
    sites: list[tuple[Site, LiveIntake]],
    root: Path,
    eager: bool,
    announce: Callable[[HttpListener], None],
) -> None:
    listener, monitors = HttpListener(sites[0][0].settings, root), []
    for site, intake in sites:
        monitors.append(monitor := Monitor(site, intake))
        listener.sites[site.name] = _running(site, monitor)
        listener.webhooks[site.name] = intake.webhooks
        site.alongside.append(monitor.running)

    @contextmanager
    def bound(_site: Site) -> Iterator[None]:
        with listener.bound():
            for monitor in monitors:
                monitor.url = f"{listener.url}/"
            announce(listener)
            yield

    sites[0][0].alongside.insert(0, bound)
    sites[-1][0].alongside.append(lambda _site: listener.serving(eager=eager))


def _running(site: Site, monitor: Monitor) -> HostedSite:
    source = _source(site.data, site.settings)
    return HostedSite(
        source, monitor.status, monitor.checks, lambda: site.progress.counter(LAST_ERASURE)
    )


@contextmanager
def stored(sites: Sequence[tuple[DataDir, Settings]], root: Path) -> Iterator[None]:
    """Serve data directories, whether a service of another process writes to them or not.

    `root` is as for `attach`.
    """
    with ExitStack() as stack:
        for group in _by_address([settings for _, settings in sites]):
            listener = HttpListener(sites[group[0]][1], root)
            for data, settings in (sites[number] for number in group):
                listener.sites[settings.site] = _stored(data, settings, stack)
            stack.enter_context(listener.bound())
            stack.enter_context(listener.serving(eager=True))
            _log_address(listener)
        yield


def _stored(data: DataDir, settings: Settings, stack: ExitStack) -> HostedSite:
    archive = stack.enter_context(closing(Archive(data)))
    collector = StatusCollector(archive, settings)

    def status() -> Status:
        written = read_status(data.path)
        return written if written and written["service"] else collector.take()

    def checks() -> dict[str, str | None]:
        written = read_status(data.path)
        return written["service"]["checks"] if written and written["service"] else {}

    return HostedSite(
        _source(data, settings), status, checks, partial(archive.progress.counter, LAST_ERASURE)
    )


def _source(data: DataDir, settings: Settings) -> SiteSource:
    return SiteSource(data.path, settings, read_plans(settings.floor_plans))


def _by_address(sites: list[Settings]) -> list[list[int]]:
    """The numbers of the sites that share each port."""
    groups: dict[tuple[str, int | None], list[int]] = {}
    for number, settings in enumerate(sites):
        group = groups.setdefault((settings.http_host, settings.http_port), [])
        group.append(number)
        for name in _GUARD_SETTINGS:
            if getattr(settings, name) != getattr(sites[group[0]], name):
                raise UserError(f"sites that differ in {KEYS[name]} need an http.port each")
    return list(groups.values())
