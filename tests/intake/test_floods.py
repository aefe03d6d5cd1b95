import gzip
import json
import random
from collections import Counter

import numpy as np
import pytest

from mobstream.files import read_sheet
from mobstream.intake import messages, pseudonyms, sorter
from mobstream.intake.feeds.native import Native
from mobstream.intake.messages import Delivery, decode_messages, portions
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.records import CHUNK_BYTES, csv_batches
from mobstream.intake.validation import NO_READING, Validator
from mobstream.model.events import DAY_MS
from tests.support.field import at, lines, scan, seen, stay

NOW_MS = 1_800_000_000_000


def decode(deliveries, ids=None, now_ms=NOW_MS):
    return decode_messages(
        deliveries, Native({}, None), Validator(ids or Ids(b""), None, now_ms), 1
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_list_of_samples_is_one_reading(seed):
    rng = random.Random(seed)
    values = [-50, -50.5, -61, -90, 0, 127, None, "x"]
    lists = [rng.choices(values, k=rng.randrange(6)) for _ in range(200)]
    commit = decode([Delivery(lines([scan("09:00", "d", dict(enumerate(lists)))]))])
    usable = [[value for value in each if value in values[:4]] for each in lists]
    means = [sum(set(each)) / len(set(each)) for each in usable if each]
    assert commit.events["scan"]["rssi_dbm"].tolist() == np.float32(means).tolist()
    assert commit.rejects[NO_READING] == sum(map(len, lists)) - sum(map(len, usable))


@pytest.mark.parametrize("seed", range(5))
def test_portions_are_bounded_by_inflated_size_and_change_no_event(seed, monkeypatch):
    monkeypatch.setattr(messages, "PORTION_BYTES", 3000)
    rng, sent = random.Random(seed), []
    for number in range(40):
        text = lines([stay("09:00", f"d{number}", "A", 60)] * rng.choice([1, 10, 100]))
        packed = gzip.compress(text)
        sent.append(Delivery(rng.choice([text, packed, packed[:-9], gzip.compress(packed), None])))
    found = list(portions(sent))
    assert sum(map(len, found)) == len(sent)
    assert all(len(p) == 1 or sum(len(d.payload or b"") for d in p) <= 3000 for p in found)
    whole, parts = decode(sent), list(map(decode, found))
    rows = (part.events["assoc"].tobytes() for part in parts if part.events)
    assert b"".join(rows) == whole.events["assoc"].tobytes()
    assert sum((part.rejects for part in parts), Counter()) == +whole.rejects


def spectra(levels):
    band = {"type": "spectrum", "ts": at("09:00"), "start_mhz": 2400, "step_mhz": 0.01}
    return lines(band | {"ap": f"ap{n}", "dbm": levels(8192)} for n in range(80))


def test_a_message_is_cut_where_it_is_denser_than_measurements():
    rng, good = random.Random(1), Delivery(lines([seen("09:00", "d", "A")]))
    noisy = decode([Delivery(gzip.compress(spectra(lambda n: rng.choices(range(-97, -92), k=n))))])
    assert (len(noisy.events["spectrum"]), +noisy.rejects) == (80 * 8192, {})
    flat = decode([good, Delivery(gzip.compress(spectra(lambda n: [-95] * n) + good.payload))])
    kept = len(flat.events.get("spectrum", ())) // 8192
    assert kept <= 12
    assert (len(flat.events["assoc"]), +flat.rejects) == (2, {messages.TOO_DENSE: 80 - kept})


def test_a_message_is_cut_past_the_most_rows(monkeypatch):
    monkeypatch.setattr(messages, "MAX_ROWS", 30 * 8192)
    commit = decode([Delivery(spectra(lambda n: [-95] * n))])
    kept = len(commit.events["spectrum"]) // 8192
    assert 0 < kept <= 30
    assert +commit.rejects == {messages.TOO_MANY_ROWS: 80 - kept}


def test_new_ap_names_are_rationed_and_known_ones_are_not(monkeypatch):
    monkeypatch.setattr(pseudonyms, "_APS_A_DAY", 50)
    monkeypatch.setattr(pseudonyms, "_NEW_A_COMMIT", 5)
    ids, message = Ids(b""), [Delivery(lines(seen("09:00", "d", f"ap{n}") for n in range(100)))]
    commits = [decode(message, ids, NOW_MS + later) for later in (0, 1, DAY_MS)]
    assert [len(commit.events["assoc"]) for commit in commits] == [50, 55, 100]
    assert +commits[0].rejects == {"ap is one of too many new names": 50}


def test_a_flood_of_new_devices_keeps_out_neither_known_ones_nor_the_next_newcomer():
    ids, header = Ids(b"key"), b"type,ts,device,ap\n"

    def accepted(names):
        rows = "".join(f"assoc,{at('09:00')},{name},A\n" for name in names).encode()
        return len(decode([Delivery(header + rows)], ids).events["assoc"])

    assert accepted(["known"]) == 1
    assert accepted([*range(201_000), "known"]) == 200_000
    assert accepted(["newcomer"]) == 1


def test_a_batch_of_csv_is_bounded_by_its_text():
    cell = json.dumps([-50] * 10_000)
    sheet = read_sheet(["a,b\n", *[f'1,"{cell}"\n'] * 50], lambda names: "a" in names)
    sizes = list(map(len, csv_batches(sheet, set(), Counter())))
    assert (sum(sizes), max(sizes)) == (50, CHUNK_BYTES // len(cell) + 1)


def test_a_crowded_minute_is_replayed_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(sorter, "CROWDED_ROWS", 100)
    monkeypatch.setattr(sorter, "RUN_ROWS", 50)
    monkeypatch.setattr(sorter, "SLICE_ROWS", 50)
    with (tmp_path / "spill").open("w+b") as spill:
        runs = sorter.Sorter(spill)
        for number in range(10):
            crowd = [seen("09:00", f"d{number}-{n}", "A") for n in range(50)]
            others = [seen(clock, f"d{number}", "A") for clock in ("08:00", "10:00")]
            runs.add(decode([Delivery(lines(crowd + others))]).events)
        sizes = [len(events["assoc"]) for events in runs.in_order()]
    assert sizes == [10, *[50] * 10, 10]
