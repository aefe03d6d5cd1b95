import random

import numpy as np

from mobstream.report import analyses
from mobstream.study import Study
from mobstream.study.signals import signal_clusters
from tests.support.field import InProcessSite, at, seen

INVENTORY = "ap,building,floor\n" + "".join(f"ap{n},{'AB'[n > 2]},{n // 3}\n" for n in range(12))


def captures():
    rng = np.random.default_rng(0)
    for ap in range(12):
        for clock in ("09:00", "12:00", "15:00"):
            dbm = -90 + ap + 6 * np.sin(np.arange(100) / 8) + rng.normal(0, 1, 100)
            dbm[40:50] += 12 * (ap < 3)
            band = {"start_mhz": 2400, "step_mhz": 1, "dbm": dbm.round(1).tolist()}
            yield {"type": "spectrum", "ts": at(clock), "ap": f"ap{ap}", **band}


def clients(start):
    rng = np.random.default_rng(0)
    for ap, hour, client in np.ndindex(6, 20, 6):
        rssi = round(rng.normal(-55 - ap, 2)) - 15 * (ap == 4 and 8 <= hour < 12)
        yield seen(start + 3600 * hour + client, f"phone{ap}-{client}", f"ap{ap}", rssi=rssi)


def test_spectrum_events_in_any_order_give_one_table_and_a_report(tmp_path):
    events = list(captures())
    field = InProcessSite(tmp_path / "a", inventory=INVENTORY).replay(events)
    rows = {row["ap"]: row for row in field.rows("signals")}
    assert {ap for ap, row in rows.items() if row["finding"]} == {"ap0", "ap1", "ap2"}
    assert [rows[f"ap{n}"]["cluster"] for n in range(12)] == [1] * 3 + [0] * 9
    assert rows["ap0"]["finding"].endswith(
        "at 2440–2449 MHz; 3 sources (ap0, ap1, ap2), together in building A, floor 0"
    )
    events += events[::5]
    random.Random(0).shuffle(events)
    live = (
        InProcessSite(tmp_path / "b", inventory=INVENTORY).publish(*events[:9]).publish(*events[9:])
    )
    assert live.flush().text("signals") == field.text("signals")
    assert live.rows("windows")[0]["events"] == field.rows("windows")[0]["events"] == 36

    (fleet,) = signal_clusters(Study(tmp_path / "a"))
    assert (fleet.k["elbow"], fleet.clusters["aps"].tolist()) == (2, [9, 3])
    page = "".join(analyses.signals_section(Study(tmp_path / "a")))
    assert page.count("<svg") == 4  # The centroids are drawn twice: wide, and for a phone.
    assert "2440–2449 MHz" in page
    field.close(), live.close()


def test_a_drop_is_named_in_local_hours_on_a_short_day(tmp_path):
    berlin_midnight = 1743289200  # 2025-03-30, when 02:00 becomes 03:00.
    field = InProcessSite(tmp_path, "timezone=Europe/Berlin").replay(list(clients(berlin_midnight)))
    rows = field.rows("signals")
    assert [(row["profile"], row["cluster"]) for row in rows] == [
        ("rssi", n == 4) for n in range(6)
    ]
    assert rows[4]["finding"].endswith("below the rest at 09:00–13:00; only ap4")
    assert "phone" not in str(rows)
    assert "Client RSSI: 6 APs" in "".join(analyses.signals_section(Study(tmp_path)))
    field.close()


def test_a_site_with_one_reading_has_no_rows(tmp_path):
    field = InProcessSite(tmp_path).replay([seen("09:00", "phone", "ap0", rssi=-60)])
    assert field.rows("signals") == []
    assert field.rows("windows")[0]["failed"] is None
    assert "No window" in "".join(analyses.signals_section(Study(tmp_path)))
    field.close()
