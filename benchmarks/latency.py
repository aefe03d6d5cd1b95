"""From publishing a scan to receiving its position, through Mosquitto, at 2,000 scans a second.

python -m benchmarks.latency [SCANS_A_MESSAGE...]

The second measurement is taken while a window of 50,000 devices closes. Needs Mosquitto.
"""

import gc
import json
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from benchmarks.measuring import simulate
from mobstream.broker import Broker
from mobstream.intake.replay import settle
from mobstream.journal.records import Journal
from tests.support.field import MONDAY, seconds
from tests.support.processes import MOBSTREAM, Mosquitto, Service, Subscriber, cli, wait_until

RATE, QUIET_S = 2000, 15


def publish_until(done, client, sweeps, size, sent_at):
    """Scan `n` is stamped `n` ms after Tuesday begins, which is within Monday's grace period."""
    began, first = time.monotonic(), len(sent_at)
    while not done(time.monotonic() - began):
        time.sleep(max(began + (len(sent_at) - first) / RATE - time.monotonic(), 0))
        numbers = range(len(sent_at), len(sent_at) + size)
        line = b'{"type":"scan","ts":%d,"device":"d%d","rssi":%b}\n'
        base_ms = (MONDAY + 86400) * 1000
        payload = b"".join(line % (base_ms + n, n % 4000, sweeps[n % 4000]) for n in numbers)
        sent_at += [time.monotonic()] * size
        client.publish("mobstream/campus/in/scans", payload, qos=1)
    return slice(first, len(sent_at))


def measure(folder, size):
    with ExitStack() as stack:
        data = folder / f"data{size}"
        cli("survey", folder / "truth" / "survey.jsonl", "--data", data)
        cli("replay", folder / "monday.jsonl", "--leave-open", "--data", data)
        rows = (folder / "truth" / "survey.jsonl").read_text().splitlines()
        sweeps = [
            json.dumps(json.loads(row)["rssi"]).encode() for row in rows[:: len(rows) // 4000]
        ]
        broker = Mosquitto(folder / f"broker{size}", "allow_anonymous true\nset_tcp_nodelay true")
        stack.callback(broker.stop)
        run = [*MOBSTREAM, "run", "--broker", broker.url, "--data", data]
        service = Service(run, folder / "log").wait_for("listening on")
        stack.callback(service.kill)
        subscriber = Subscriber(broker.port, "mobstream/campus/out/device/positions")
        stack.callback(subscriber.close)
        client = Broker("127.0.0.1", broker.port).client("", v5=False)
        client.max_inflight_messages = 1000
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        stack.callback(client.disconnect)
        sent_at = []
        publish_until(lambda s: s > 0.1, client, sweeps, size, sent_at)
        wait_until(lambda: len(subscriber.rows("positions")) == len(sent_at), "the first positions")
        quiet = publish_until(lambda s: s > QUIET_S, client, sweeps, size, sent_at)
        with closing(Journal(data / "journal.db")) as journal:
            settle(journal, until=(MONDAY + 86400) * 1000)
        busy = publish_until(
            lambda _: any((data / "windows").glob("2*")), client, sweeps, size, sent_at
        )
        wait_until(lambda: len(subscriber.rows("positions")) == len(sent_at), "every position")
        delay_ms = np.empty(len(sent_at))
        for message in subscriber.received:
            for row in json.loads(message.payload)["rows"]:
                number = round((seconds(row["ts"]) - MONDAY - 86400) * 1000)
                delay_ms[number] = (message.timestamp - sent_at[number]) * 1000
    figures = [
        f"{q:.0f} ms" for part in (quiet, busy) for q in np.quantile(delay_ms[part], [0.5, 0.99])
    ]
    print(
        f"| {size} | {' | '.join(figures)} | {(busy.stop - busy.start) / RATE:.0f} s |", flush=True
    )


if __name__ == "__main__":
    gc.disable()  # Pauses of this process would be counted against the service.
    print("| Scans a message | Median | p99 | Median, closing | p99, closing | The close took |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = ("--devices", 50_000, "--days", 1, "--assoc-only", "--truth", folder / "truth")
        simulate(folder / "monday.jsonl", *options)
        for size in map(int, sys.argv[1:] or (1, 20)):
            measure(folder, size)
