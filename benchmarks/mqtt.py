"""Events through Mosquitto into `mobstream run`, beside plain paho and bytewax.

python -m benchmarks.mqtt

Each subscriber is paused while the broker queues the events, so the publisher sets no limit.
"""

import signal
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from mobstream.journal.records import Journal
from mobstream.simulate import Scenario, Simulation
from tests.support.field import join, lines
from tests.support.processes import MOBSTREAM, Mosquitto, Service, Subscriber, wait_until

LOADS = ((1, 1500, 2), (500, 5000, 7))
"""Events a message, devices and days."""
CONFIG = "allow_anonymous true\nmax_inflight_messages 1000\nset_tcp_nodelay true"


def backlog(stack, folder, command, messages):
    """Returns the broker and the subscriber's process, which has just been let go."""
    broker = Mosquitto(folder, CONFIG)
    stack.callback(broker.stop)
    service = Service(command(broker), folder / "out").wait_for("listening on")
    stack.callback(service.kill)
    time.sleep(4)  # A service in use has loaded its libraries.
    service.process.send_signal(signal.SIGSTOP)
    broker.publish(messages)
    service.process.send_signal(signal.SIGCONT)
    return broker, service, time.perf_counter()


def theirs(folder, messages, events):
    def command(broker):
        return [sys.executable, "-m", "benchmarks.baseline_mqtt", broker.port, events]

    with ExitStack() as stack:
        _, service, began = backlog(stack, folder, command, messages)
        service.process.wait()
        return time.perf_counter() - began


def ours(folder, messages, events, days):
    def command(broker):
        return [*MOBSTREAM, "run", "--broker", broker.url, "--data", folder / "data"]

    with ExitStack() as stack:
        broker, _, began = backlog(stack, folder, command, messages)
        results = stack.enter_context(
            closing(Subscriber(broker.port, "mobstream/+/out/site/windows"))
        )
        journal = stack.enter_context(closing(Journal(folder / "data" / "journal.db")))
        wait_until(lambda: sum(feed.events for feed in journal.feeds()) >= events, "the journal")
        journalled = time.perf_counter() - began
        wait_until(lambda: len(results.rows("windows")) >= days, "the windows")
        return journalled, time.perf_counter() - began


def compare(folder, size, devices, days):
    simulation = Simulation(
        Scenario(devices, days, seed=12, gps_share=0, scan_share=0, messy=False)
    )
    messages = [message for day in simulation.days() for message in day.json_lines(size)]
    messages.append(lines([join(f"{days * 24 + 1}:00", "last", "A")]))
    events = sum(len(message.splitlines()) for message in messages)
    peer_s = theirs(folder / f"theirs{size}", messages, events)
    times_s = ours(folder / f"ours{size}", messages, events, days)
    cells = [f"{seconds:.1f} s ({peer_s / seconds:.1f}×)" for seconds in times_s]
    print(f"| {size} | {events:,} | {peer_s:.1f} s | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print("| Events a message | Events | Baseline | All journalled | Last window published |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for load in LOADS:
            compare(Path(name), *load)
