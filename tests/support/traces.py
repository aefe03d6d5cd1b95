"""Public traces as events, in order of time."""

import csv
import gzip


def studentlife(shared_data):
    events = []
    for file in sorted((shared_data / "traces" / "studentlife_gps").glob("gps_*.csv.gz")):
        with gzip.open(file, "rt") as text:
            for row in csv.DictReader(text):
                events.append(
                    {
                        "type": "gps",
                        "ts": int(row["time"]),
                        "device": file.name[4:7],
                        "lat": float(row["latitude"]),
                        "lon": float(row["longitude"]),
                        "accuracy_m": float(row["accuracy"]),
                    }
                )
    return sorted(events, key=lambda event: event["ts"])


def high_school(shared_data):
    file = shared_data / "traces" / "sp_highschool2013" / "High-School_data_2013.csv.gz"
    with gzip.open(file, "rt") as text:
        rows = [line.split() for line in text]
    return [
        {"type": "contact", "ts": int(ts), "device": a, "peer": b, "duration_s": 20}
        for ts, a, b, *_ in sorted(rows, key=lambda row: int(row[0]))
    ]


def _contacts(rows):
    """From rows of two devices, a start and a duration in seconds."""
    events = [
        {"type": "contact", "ts": ts, "device": a, "peer": b, "duration_s": duration_s}
        for a, b, ts, duration_s in rows
    ]
    return sorted(events, key=lambda event: event["ts"])


def _fields(file, separator=None):
    with gzip.open(file, "rt") as text:
        return [line.split(separator) for line in text if line.strip()]


def cambridge(shared_data):
    """A device that was sighted once is in contact for a second."""
    file = "haggle_cambridge/haggle-one-cambridge-city-students.tsv.gz"
    since, rows = {}, []
    for ts, _, a, b, state in _fields(shared_data / "traces" / file):
        pair, when = frozenset((a, b)), 1130493332 + int(float(ts))
        if state == "up":
            since[pair] = when
        else:
            rows.append((a, b, since[pair], when - since[pair] + 1))
    return _contacts(rows)


def nccu(shared_data):
    rows = _fields(shared_data / "traces" / "nccu" / "nccu_contacts.dat.gz")
    return _contacts(
        (a, b, int(start) // 1000, max((int(end) - int(start)) // 1000, 1))
        for a, b, start, end in rows
    )


def workplace(shared_data):
    """The trace counts from midnight on Monday 24 June 2013, which is given as UTC here."""
    rows = _fields(shared_data / "traces" / "sp_workplace2013" / "InVS13.dat.gz")
    return _contacts((a, b, 1372032000 + int(ts), 20) for ts, a, b in rows)


def hyccups(shared_data):
    """Without the few sightings that are said to last longer than an event may."""
    rows = _fields(shared_data / "traces" / "upb_hyccups2012" / "full_output.txt.gz", ",")
    return _contacts(
        (a, b, int(start) // 1000, max(int(duration) // 1000, 1))
        for a, b, start, duration in rows
        if int(duration) <= 14 * 86400_000 and a != b
    )
