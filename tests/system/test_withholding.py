"""What an aggregate reader gets from the real service, on every outlet."""

import json
import re
from collections import defaultdict

import numpy as np

from tests.support.field import at, join, lines, stay
from tests.support.processes import exported, request, wait_until
from tests.support.solver import Reader, parts_of
from tests.web.site import AGGREGATES, DEVICES, Page, all_rows

APS = [(f"hall{n}", "hall", "12"[n // 3]) for n in range(5)]
APS += [("lab0", "lab", "1"), ("lab1", "lab", None), ("hut0", "hut", "1"), ("yard", None, None)]


def by_instant(rows):
    found = defaultdict(dict)
    for row in rows:
        found[row["ts"]][row["level"], row["place"]] = row["devices"]
    return found


def test_no_outlet_lets_a_solver_narrow_a_withheld_count(tmp_path, service, mosquitto, subscriber):
    listed = "".join(f"{ap},{building or ''},{floor or ''}\n" for ap, building, floor in APS)
    files = {"inventory": f"ap,building,floor\n{listed}"}
    files |= {"http.token_file": AGGREGATES, "http.device_token_file": DEVICES}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    running = service(*(f"{name}={tmp_path / name}" for name in files), "analyses=signals")
    rng = np.random.default_rng(1)
    events = [
        stay(at("09:00") + 300 * step, f"{ap}-{n}", ap, 300)
        for step in range(12)
        for ap, *_ in APS
        for n in range(rng.choice([0, 0, 0, 1, 1, 2, 4, 7, 20]))
    ]
    events += [join(at("09:00", 1), n, "hall0" if n else "hall1") for n in range(21)]
    events += [join(at("09:00", 1), "owner", "hut0"), join(at("09:05:30", 1), 1, "hall0")]
    mosquitto.publish([lines(events)])
    now = "2025-01-07T09:05:00+00:00"
    wait_until(lambda: subscriber.rows("windows"), "the window")
    sent = wait_until(lambda: by_instant(subscriber.rows("occupancy")).get(now), "the minute")

    def asked(query, token=AGGREGATES):
        return by_instant(all_rows(running.url, f"/api/occupancy?{query}", token))

    closed = "since=2025-01-06T09:00&until=2025-01-06T10:00"
    shown, true = asked(closed), asked(closed, DEVICES)
    stored = by_instant(map(json.loads, exported(tmp_path / "data", "occupancy").splitlines()))
    assert len(true) == 12 and all(stored[ts] == counts for ts, counts in true.items())
    assert (stored[now]["site", "campus"], sent["site", "campus"]) == (22, 20)
    for counts in (*shown.values(), sent):
        reader = Reader(parts_of(APS), counts, 5)
        assert all(low == 0 and high >= 4 for low, high in map(reader.range_of, reader.withheld))
    pairs = [(true[ts][place], count) for ts in true for place, count in shown[ts].items()]
    assert all(0 <= real - (count or 0) <= 16 for real, count in pairs)
    assert {0, 1} <= {real for real, count in pairs if count is None}

    # One version of each figure, however it is asked for.
    assert asked(f"{closed}&limit=50") == shown
    for place in (("site", "campus"), ("building", "hall"), ("floor", "lab/1")):
        alone = asked(f"{closed}&level={place[0]}&place={place[1]}")
        assert alone == {ts: {place: counts[place]} for ts, counts in shown.items()}
    assert asked("since=2025-01-07T09:05&until=2025-01-07T09:06") == {now: sent}

    def metrics():
        text = request(f"{running.url}/metrics", AGGREGATES).text
        return dict(re.findall(r'(?m)^mobstream_devices{.*place="(\w+)".*} (\S+)', text))

    wait_until(lambda: metrics() == {"hall": "20.0", "campus": "20.0"}, "the same in the metrics")
    for ts, counts in [*list(shown.items())[::4], (now, sent)]:
        page = request(f"{running.url}/?at={ts[:16]}", AGGREGATES).text
        assert re.search(r"<dt>Devices</dt><dd>(\d+)", page)[1] == str(counts["site", "campus"])
        cells = [
            (level, row[0], row[-2])
            for level in ("building", "floor", "ap")
            for row in Page(
                request(f"{running.url}/place?level={level}&at={ts[:16]}", AGGREGATES).text
            ).rows
        ]
        assert {cell[:2] for cell in cells} == set(counts) - {("site", "campus")}, cells
        for level, name, figure in cells:
            count = counts[level, name]
            if count:
                assert figure == str(count)
            else:
                most = Reader(parts_of(APS), counts, 5).range_of((level, name))[1]
                assert most < int(figure.removeprefix("< "))
    chart = request(f"{running.url}/place?name=hall", AGGREGATES).text
    tips = dict(re.findall(r"<title>2025-01-06 (09:\d\d): (\d+)", chart))
    assert tips and tips.items() <= {
        (t[11:16], str(c["building", "hall"])) for t, c in shown.items()
    }
    running.stop()
