"""Running in several processes: spreading devices over them, and checking their addresses.

A cluster must stay on a private network, since its ports unpickle whatever reaches them.
"""

import ipaddress
import logging
import socket
import time
from collections.abc import Sequence
from functools import cache

import bytewax.operators as op
import numpy as np
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, TestingSource, cluster_main

from mobstream.errors import UserError
from mobstream.journal.records import Record
from mobstream.pipeline.interruptions import reported
from mobstream.positioning.live import CONTEXT, LOCATABLE
from mobstream.positioning.queue import PositionBatch

log = logging.getLogger(__name__)


_KEYS_TRIED_A_PROCESS = 20  # Each process then gets no key with a chance below exp(-20).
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


@cache
def shard_keys(sites: tuple[str, ...], processes: int) -> dict[str, list[str]]:
    """For each site, a key that lands on each process.

    bytewax places keys by a hash that it does not expose, and a handful of keys fall unevenly.
    So a throwaway flow with as many workers shows where each would go.
    """
    if processes <= 1:
        return {site: [f"{site}/0"] for site in sites}
    keys = [f"{site}/{n}" for site in sites for n in range(_KEYS_TRIED_A_PROCESS * processes)]
    worker_of: dict[str, int] = {}
    flow = Dataflow("placement")
    keyed = op.input("keys", flow, TestingSource([(key, 0) for key in keys], len(keys)))
    placed = op.stateful_map("place", keyed, lambda _state, value: (None, value))
    op.inspect_debug(
        "note", placed, lambda _s, item, _e, worker: worker_of.update({item[0]: worker})
    )
    op.output("done", placed, TestingSink([]))
    cluster_main(flow, [], 0, worker_count_per_proc=processes)  # type: ignore[no-untyped-call]
    return {
        site: list({worker_of[key]: key for key in keys if key.startswith(f"{site}/")}.values())
        for site in sites
    }


@reported
def by_device(
    keys: dict[str, list[str]], item: tuple[str, Record]
) -> list[tuple[str, tuple[int, Record]]]:
    """Each shard gets its devices' rows, and every change of settings or radio map."""
    site, record = item
    shards, found = len(keys[site]), []
    for shard, key in enumerate(keys[site]):
        # The part's number differs with the count of shards, since its devices do.
        part = shards * (shards - 1) // 2 + shard
        if record.kind in CONTEXT or (record.kind in LOCATABLE and shards == 1):
            found.append((key, (part, record)))
        elif record.kind in LOCATABLE:
            rows = np.compress(record.rows["device"] % shards == shard, record.rows)
            if len(rows):
                found.append((key, (part, record._replace(body=rows.tobytes()))))
    return found


def by_site(item: tuple[str, PositionBatch]) -> tuple[str, PositionBatch]:
    """Key a batch by its site, in place of its shard's key `site/n`."""
    return item[0].partition("/")[0], item[1]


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
