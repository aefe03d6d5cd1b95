"""The sites that run together, this process's part in them, and the addresses between processes."""

import ipaddress
import logging
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mobstream.errors import UserError
from mobstream.pipeline.site import Site

log = logging.getLogger(__name__)

# Listed here because `ipaddress` also calls wildcards private, and in some releases 6to4 too.
_PRIVATE = tuple(
    ipaddress.ip_network(network)
    for network in (
        *("127.0.0.0/8", "::1/128"),  # Loopback.
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"),  # RFC 1918 and RFC 4193.
        "100.64.0.0/10",  # RFC 6598, which pod networks and VPNs use.
        *("169.254.0.0/16", "fe80::/10"),  # Link-local.
    )
)
_WAIT_FOR_DNS_S = 120
"""Four times as long as Kubernetes' DNS remembers that a pod had no name."""


@dataclass(frozen=True)
class Deployment:
    sites: dict[str, Site]
    """Those that this process owns: it takes in their events and stores their files."""
    names: tuple[str, ...]
    """Of all sites, sorted."""
    recovery: Path
    addresses: tuple[str, ...] = ()
    """Of every process, in a cluster."""
    process: int = 0

    @classmethod
    def of(cls, site: Site) -> "Deployment":
        return cls({site.name: site}, (site.name,), site.data.recovery)

    @property
    def clustered(self) -> bool:
        return len(self.addresses) > 1


def require_private(addresses: Sequence[str], process: int) -> None:
    """Raise `UserError` unless each `host:port` is private. Names are resolved; nothing connects.

    Process number `process` listens on its own address and connects to those before it, so it
    waits for their names to resolve. A later name may still be unknown, since that process
    checks it. A single address makes no cluster and opens no port.
    """
    if len(addresses) < 2:
        return
    hosts = [address.rpartition(":")[0].strip("[]") for address in addresses]
    unknown = [n for n, host in enumerate(hosts) if not _check(host) and n <= process]
    deadline = time.monotonic() + _WAIT_FOR_DNS_S
    for host in (hosts[number] for number in unknown):
        log.info("waiting for the name %s in cluster.addresses to resolve", host)
        while not _check(host):
            if time.monotonic() > deadline:
                raise UserError(f"the name {host} in cluster.addresses does not resolve")
            time.sleep(1)


def _check(host: str) -> bool:
    """Whether the host resolves. Raises `UserError` if any address of it is not private."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return False
    except UnicodeError:
        raise UserError(f"{host} in cluster.addresses is not a host name") from None
    for *_, (text, *_) in found:
        address = ipaddress.ip_address(text)
        address = getattr(address, "ipv4_mapped", None) or address
        if not any(address in network for network in _PRIVATE):
            named = host if host == text else f"{host} ({text})"
            what = "every interface" if address.is_unspecified else "not a private address"
            raise UserError(
                f"{named} in cluster.addresses is {what}, and whoever reaches a cluster's port can"
                " run code in the service; use a private network, such as 10.0.0.0/8, or a VPN"
            )
    return True
