"""Logs that are rotated as logrotate does it, against the list of the lines that were written."""

import bz2
import gzip
import itertools
import json
import lzma
import os
import random
import zlib
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from mobstream.intake.feed_config import FeedConfig
from mobstream.intake.feeds.native import Native
from mobstream.intake.listeners.files import follow_files
from mobstream.journal.records import FeedTotals, now_ms

HEADER = b"type,ts,device,ap\n"
COMPRESSORS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


class Log:
    def __init__(self, folder, style="count", ending=".gz", *, copy=False, delay=False, times=True):
        self.path, self.style, self.ending = folder / "wifi.csv", style, ending
        self.copy, self.delay, self.times = copy, delay, times
        self.rotated, self.numbers, self.days = [], itertools.count(), itertools.count(20270101)
        self.path.write_bytes(HEADER)

    def write(self, count):
        rows = [b"assoc,1736154000,d%d,A" % next(self.numbers) for _ in range(count)]
        with self.path.open("ab") as file:
            file.writelines(row + b"\n" for row in rows)
        return rows

    def name(self, number):
        names = {"count": f"wifi.csv.{number}", "extension": f"wifi.{number}.csv"}
        return self.path.with_name(names.get(self.style) or f"wifi.csv-{next(self.days)}")

    def rotate(self):
        if self.style != "dateext":
            for number, old in reversed(list(enumerate(self.rotated))):
                ending = self.ending * (old.suffix == self.ending)
                self.rotated[number] = old.rename(f"{self.name(number + 2)}{ending}")
        self.rotated.insert(0, self.name(1))
        if self.copy:
            self.rotated[0].write_bytes(self.path.read_bytes())
        else:
            self.path.rename(self.rotated[0])
        self.path.write_bytes(HEADER)
        for number, plain in list(enumerate(self.rotated))[self.delay :]:
            if plain.suffix != self.ending:
                packed = self.rotated[number] = plain.with_name(plain.name + self.ending)
                packed.write_bytes(COMPRESSORS[self.ending](plain.read_bytes()))
                if self.times:
                    os.utime(packed, ns=(plain.stat().st_mtime_ns,) * 2)
                plain.unlink()


class Reader:
    """Stands for the funnel and its journal. Each call is a start, one look, and a stop."""

    def __init__(self, pattern):
        self.channel = FeedConfig("wifi", Native(Native.options, None), follow=(str(pattern),))
        self.bookmarks, self.catching_up, self.heard = {}, nullcontext, []
        self.journal = SimpleNamespace(bookmark=self.bookmarks.get, feeds=lambda: self.heard)

    def submit(self, _channel, deliveries, bookmark):
        self.bookmarks.update([bookmark])
        for delivery in deliveries:
            assert delivery.payload.startswith(HEADER)
            self.rows += [row for row in delivery.payload.splitlines() if row != HEADER.strip()]

    def __call__(self):
        self.rows, waits = [], []
        stop = SimpleNamespace(is_set=lambda: bool(waits), wait=waits.append)
        follow_files(self.channel, self, stop, from_end=False)
        return self.rows


@pytest.mark.parametrize("seed", range(60))
def test_each_line_since_we_first_followed_is_read_once_and_no_earlier_one(tmp_path, seed):
    rng = random.Random(seed)
    style, ending = rng.choice(["count", "dateext", "extension"]), rng.choice(list(COMPRESSORS))
    log = Log(
        tmp_path, style, ending, **{k: rng.random() < 0.5 for k in ("copy", "delay", "times")}
    )
    for _ in range(rng.randrange(3)):
        log.write(rng.choice([1, 400]))
        log.rotate()
    read = Reader(log.path)
    assert log.write(rng.choice([0, 3, 400])) == read()
    for _ in range(4):
        written = log.write(rng.choice([0, 2, 400]))
        for _ in range(rng.randrange(4)):
            log.rotate()
            written += log.write(rng.choice([0, 2, 400]))
        assert sorted(read()) == sorted(written)


def test_an_archive_of_several_pieces_gives_what_it_can_while_it_is_cut_short(tmp_path):
    log, read = Log(tmp_path), Reader(tmp_path / "*.csv")
    assert log.write(5) == read()
    written = log.write(200_000)
    log.rotate()
    whole = log.rotated[0].read_bytes()
    log.rotated[0].write_bytes(whole[: len(whole) // 2])
    assert len(first := read()) > 90_000
    log.rotated[0].write_bytes(whole)
    assert first + read() == written


def test_a_bookmark_of_format_1_finds_its_tail_and_leaves_history(tmp_path):
    log, read = Log(tmp_path), Reader(tmp_path / "wifi.csv")
    log.write(3)
    log.rotate()
    os.utime(log.rotated[0], (0, 0))
    log.write(100)
    seen = log.path.read_bytes()
    marks = {log.path.stat().st_ino: [len(seen), zlib.crc32(seen[:512])]}
    read.bookmarks["wifi"] = json.dumps(marks).encode()
    read.heard = [FeedTotals("wifi", "assoc", 100, now_ms() - 60_000, 0)]
    written = []
    for _ in range(2):
        written += log.write(2)
        log.rotate()
    assert sorted(read()) == sorted(written)
