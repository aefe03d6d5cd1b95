"""Only literals and a fake resolver are used, and nothing connects."""

import socket

import pytest

from mobstream.errors import UserError
from mobstream.pipeline import cluster
from mobstream.pipeline.cluster import require_private

PRIVATE = "127.0.0.1 [::1] 10.0.0.2 172.31.0.1 192.168.1.1 100.64.0.9 [fd00::2] [::ffff:10.0.0.2]"
PUBLIC = "203.0.113.7 172.32.0.1 3405803783 [2001:db8::1] [::ffff:203.0.113.7] [2002:cb00:7107::]"
WILDCARDS = "0.0.0.0 0 [::] :: [::ffff:0.0.0.0]"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """What each name resolves to. Literals are parsed by the C library, as bytewax's are."""
    known = {"inside.test": ["10.0.0.2", "fd00::2"], "both.test": ["10.0.0.2", "203.0.113.7"]}
    parse = socket.getaddrinfo

    def resolve(host, port, **more):
        literals = known.get(host, [host])
        return [a for h in literals for a in parse(h, port, **more, flags=socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return known


@pytest.mark.parametrize("process", [0, 1])
def test_only_private_addresses_pass(process):
    for host in (*PRIVATE.split(), "inside.test"):
        require_private(["10.0.0.1:2101", f"{host}:2101"], process)
    for words, hosts in {
        "not a private address": PUBLIC,
        "every interface": WILDCARDS,
        r"both.test \(203.0.113.7\)": "both.test",
        "not a host name": "a..test",
    }.items():
        for host in hosts.split():
            with pytest.raises(UserError, match=words):
                require_private(["10.0.0.1:2101", f"{host}:2101"], process)


def test_a_name_that_resolves_late_is_waited_for_and_checked(names, monkeypatch):
    monkeypatch.setattr(cluster.time, "sleep", lambda _: names.update(late=["203.0.113.7"]))
    require_private(["10.0.0.1:2101", "late:2101"], 0)
    assert "late" not in names
    with pytest.raises(UserError, match="not a private address"):
        require_private(["late:2101", "10.0.0.1:2101"], 1)
    monkeypatch.setattr(cluster, "_WAIT_FOR_DNS_S", -1)
    with pytest.raises(UserError, match="does not resolve"):
        require_private(["never:2101", "10.0.0.1:2101"], 0)
