"""Whole replays of RADIUS, syslog and mapped CSV, with everything on, beside an earlier commit's.

python -m benchmarks.feed_replays [--earlier CHECKOUT] [--devices N] [--days D] [INPUT...]

With a checkout of an earlier commit, the two must also store the same results.
Kernels are compiled at their first use, so in a new checkout run it with `--days 1` first.
"""

import argparse
import csv
import gzip
import itertools
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from benchmarks.measuring import MOBSTREAM, measure
from tests.support import dialects

LOGS = ("hostapd", "aruba", "cisco", "unifi")
INPUTS = ("radius-daily", "radius-whole", "radius-verbose", *LOGS, "csv")
MAPPING = """
timezone = "UTC"
[feeds.csv]
decoder = "mapped"
constants.type = "assoc"
fields = {ts="Time", device="Client MAC", ap="AP", event="State", rssi="Signal", account="User"}
values.event = {up = "join", down = "leave", alive = "seen"}
"""
# What a controller adds to the attributes that the simulator writes.
VERBOSE = (
    "\tNAS-Port = {small}\n\tFramed-IP-Address = 10.{small}.2.7\n\tAcct-Authentic = RADIUS\n"
    '\tCisco-AVPair = "audit-session-id={large:024x}"\n\tCisco-AVPair = "method=dot1x"\n'
    "\tAcct-Input-Octets = {large}\n\tAcct-Output-Octets = {large}\n\tTunnel-Type:0 = VLAN\n"
    '\tAcct-Input-Packets = {small}\n\tEvent-Timestamp = "{date}"\n\tClass = 0x{large:032x}\n'
    '\tAcct-Unique-Session-Id = "{large:032x}"'
)
_STATES = {"join": "up", "leave": "down", "seen": "alive"}
_EVENTS_AT_ONCE = 100_000


def simulated(path, size, *options):
    if not path.exists():
        with path.open("wb") as out:
            command = [*MOBSTREAM, "simulate", *size, *options]
            subprocess.run(command, stdout=out, stderr=subprocess.DEVNULL, check=True)
    return path


def detail_packets(path):
    rest = b""
    with path.open("rb") as file:
        while text := file.read(1 << 22):
            *packets, rest = (rest + text).split(b"\n\n")
            yield from packets


def verbose(packet, rng=random.Random(1)):  # noqa: B008
    """With more attributes, in an order that differs from one controller to the next."""
    header, *lines = packet.decode().split("\n")
    _, month, day, clock, year = header.split()
    date = f"{month} {day:>2} {year} {clock} UTC"
    lines.append(VERBOSE.format(small=rng.getrandbits(8), large=rng.getrandbits(30), date=date))
    return "\n".join([header, *(lines if b"wlc1" in packet else reversed(lines))]).encode()


def daily(folder, detail, change=bytes):
    for number, (_, packets) in enumerate(
        itertools.groupby(detail_packets(detail), lambda packet: packet[:10])
    ):
        with gzip.open(folder / f"detail-{number:03}.gz", "wb", 6) as out:
            while some := list(itertools.islice(packets, 10_000)):
                out.write(b"\n\n".join([*map(change, some), b""]))


def event_lists(path):
    with path.open() as lines:
        while some := list(itertools.islice(lines, _EVENTS_AT_ONCE)):
            yield json.loads(f"[{','.join(some)}]")


def write_csv(path, events):
    stamp = cache(lambda ts: time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(ts)))
    with path.open("w", newline="") as file:
        out = csv.writer(file)
        out.writerow(["Time", "Client MAC", "User", "AP", "State", "Signal", "IP"])
        for event in itertools.chain.from_iterable(event_lists(events)):
            device, state = event["device"], _STATES[event["event"]]
            cells = device, f"u{device[-8:]}", event["ap"], state, event.get("rssi"), "192.0.2.77"
            out.writerow([stamp(event["ts"]), *cells])


def files_of(name, root, size):
    """Made once, so that `--keep` can give them to a later run."""
    if (folder := root / name).exists():
        return sorted(folder.iterdir())
    folder.mkdir()
    if name.startswith("radius"):
        detail = simulated(root / "detail", size, "--format=radius")
        if name == "radius-whole":
            (folder / "detail").symlink_to(detail)
        else:
            daily(folder, detail, verbose if name == "radius-verbose" else bytes)
    else:
        events = simulated(root / "events.jsonl", size, "--assoc-only", "--tidy")
        if name == "csv":
            write_csv(folder / "export.csv", events)
        else:
            with (folder / "log").open("wb") as out:
                out.writelines(map(getattr(dialects, name), event_lists(events)))
            # Stamps have no year, and take that of the file.
            os.utime(folder / "log", (changed := time.mktime((2025, 12, 1, *[0] * 6)), changed))
    return sorted(folder.iterdir())


def replay(checkout, name, files, root):
    """Wall seconds, processor seconds, peak MiB, and what it says that it stored."""
    data, config = root / "data", root / "mobstream.toml"
    config.write_text(MAPPING)
    shutil.rmtree(data, ignore_errors=True)
    python = ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "mobstream"]
    options = ["--feed", name.partition("-")[0], "--config", config, "--data", data]
    # With one key, the pseudonyms of two runs are the same.
    key = root / "key"
    key.write_text("0123456789abcdef" * 4)
    options += ["--set", f"privacy.key_file={key}"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = measure(*python, "replay", *files, *options, watch_memory=True)
    processor_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    read, *summary = run.output.splitlines()
    summary = [line for line in summary if " events, " in line]
    stays = measure(*python, "export", "stays", "--data", data).output
    return run.seconds, processor_s, run.peak_mb, (read.split()[1], summary, hash(stays))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("inputs", nargs="*", default=INPUTS, metavar="INPUT", help=str(INPUTS))
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT")
    parser.add_argument("--devices", default="5000")
    parser.add_argument("--days", default="10")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the inputs")
    options = parser.parse_args()
    size = ["--devices", options.devices, "--days", options.days]
    checkouts = [path.resolve() for path in (options.earlier, Path(__file__).parents[1]) if path]
    columns = ["Input", "Events", *["Earlier"] * bool(options.earlier), "Now"]
    columns += ["Ratio"] * bool(options.earlier)
    print("Wall time, processor time and peak memory.\n")
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).resolve()
        root.mkdir(exist_ok=True)
        for name in options.inputs:
            files = files_of(name, root, size)
            runs = [replay(checkout, name, files, root) for checkout in checkouts]
            if runs[0][3] != runs[-1][3]:
                sys.exit(f"{name}: the results differ: {runs}")
            cells = [f"{wall:.1f} s, {cpu:.1f} s, {peak:,.0f} MiB" for wall, cpu, peak, _ in runs]
            if options.earlier:
                cells.append(", ".join(f"{runs[0][at] / runs[1][at]:.1f}×" for at in (0, 1)))
            print(f"| {name} | {runs[0][3][0]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
