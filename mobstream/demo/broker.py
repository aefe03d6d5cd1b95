"""A real MQTT broker on a thread, on loopback. It loses messages in a crash, so it is for shows."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import amqtt.broker

from mobstream.broker import Broker

_HOST = "127.0.0.1"


@contextmanager
def embedded_broker() -> Iterator[Broker]:
    for name in ("amqtt", "transitions", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{_HOST}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }

    async def start() -> amqtt.broker.Broker:
        server = amqtt.broker.Broker(config)
        await server.start()
        return server

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    server = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield Broker(_HOST, port, protocol="3.1.1")
    finally:
        asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
