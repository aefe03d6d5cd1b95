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
