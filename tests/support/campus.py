"""A messy campus through the real commands, and its results beside the simulator's truth."""

import io
import subprocess
from functools import cached_property

import numpy as np
import pandas as pd

from tests.support.processes import MOBSTREAM

DAY_S, WEEK_S = 86400, 7 * 86400
LEAST_PEOPLE = 10
"""Errors are summed where a place holds at least this many."""


def simulate(folder, *options, form="radius"):
    folder.mkdir(parents=True, exist_ok=True)
    command = [
        *MOBSTREAM,
        "simulate",
        "--assoc-only",
        f"--format={form}",
        "--truth",
        folder / "truth",
    ]
    with (folder / "events").open("wb") as out:
        subprocess.run(
            list(map(str, [*command, *options])), stdout=out, stderr=subprocess.DEVNULL, check=True
        )
    return folder


def replay(folder, name, *settings, feed="radius"):
    settings = (
        f"inventory={folder / 'truth/inventory.csv'}",
        "privacy.pseudonymise=false",
        *settings,
    )
    command = [*MOBSTREAM, "replay", folder / "events", "--feed", feed, "--data", folder / name]
    subprocess.run(
        [*map(str, command), *(f"--set={each}" for each in settings)],
        capture_output=True,
        check=True,
    )
    return Results(folder, name)


def error(estimate, truth):
    """Summed absolute error over summed truth. An unknown estimate counts as 0."""
    busy = truth >= LEAST_PEOPLE
    return float(abs(estimate.fillna(0) - truth)[busy].sum() / truth[busy].sum())


class Results:
    """Scores count from `warm_days` after the start."""

    def __init__(self, folder, name, warm_days=14):
        self.folder, self.data = folder, folder / name
        self.start = int(self.truth("people").ts.min())
        self.since = self.start + warm_days * DAY_S

    def truth(self, name):
        return pd.read_csv(self.folder / "truth" / f"{name}.csv")

    def table(self, name, **options):
        files = sorted(self.data.glob(f"windows/*/{name}.parquet"))
        rows = pd.concat([pd.read_parquet(file, **options) for file in files], ignore_index=True)
        for column in rows.select_dtypes("datetimetz"):
            rows[column] = (rows[column] - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        return rows

    @cached_property
    def occupancy(self):
        """Rooms and buildings, with the `true` people, last week's devices and the day's kind."""
        rows = self.table("occupancy", filters=[("level", "in", ["room", "building"])])
        keys = ["ts", "level", "place"]
        rows = rows.merge(self.truth("people").rename(columns={"people": "true"}), on=keys)
        earlier = rows[keys].assign(ts=rows.ts + WEEK_S, last_week=rows.devices)
        rows = rows.merge(earlier, how="left", on=keys).assign(kind="", incident="")
        for period in self.truth("calendar").itertuples():
            first, last = (pd.Timestamp(day).timestamp() for day in (period.start, period.end))
            rows.loc[rows.ts.between(first, last + DAY_S - 1), "kind"] = period.kind
        building = rows.place.str.partition("/")[0]
        for each in self.truth("incidents").query("kind in ['crowd', 'evacuation']").itertuples():
            during = rows.ts.between(each.start - 1800, each.end + 1800)
            rows.loc[during & (building == each.subject.partition("/")[0]), "incident"] = each.kind
        return rows[rows.ts >= self.since]

    def people_error(self, level, column="people"):
        rows = self.occupancy[self.occupancy.level == level]
        return error(rows[column], rows.true)

    def wrong_roles(self):
        """For each true role, the share of its device-days that got another."""
        nodes = self.table("nodes").query("window >= @self.since")
        true = nodes.device.map(self.truth("devices").set_index("device").role)
        return (nodes.role != true).groupby(true).mean().to_dict()

    def phones_and_walks(self):
        """The phones' rows of `nodes`, each with the `true` metres that its owner walked."""
        phones = self.truth("devices").query("kind == 'phone' and role == 'personal'")
        walks = self.truth("walked").rename(columns={"distance_m": "true"})
        walks["window"] = pd.to_datetime(walks.date).map(pd.Timestamp.timestamp)
        nodes = self.table("nodes").astype({"device": str})
        return nodes.merge(phones[["device", "person"]]).merge(walks)

    def usual_errors(self):
        """For each week of term: the error by building of `usual`, and of last week's count."""
        rows = self.occupancy.query("level == 'building'")
        weeks = rows.groupby((rows.ts - self.start) // WEEK_S + 1)
        return {
            int(number): (error(week.usual, week.devices), error(week.last_week, week.devices))
            for number, week in weeks
            if (week.kind == "term").any()
        }

    def marked_share(self):
        """Of the rows of buildings on days of term, away from any incident."""
        rows = self.occupancy.query("level == 'building' and kind == 'term' and incident == ''")
        return float(rows.unusual.notna().mean())

    def incidents_marked(self):
        """For each crowd and evacuation, whether its place was marked for half of it or more."""
        found, rows = [], self.occupancy
        for each in self.truth("incidents").query("kind in ['crowd', 'evacuation']").itertuples():
            marks = rows.unusual[
                (rows.place == each.subject) & rows.ts.between(each.start, each.end)
            ]
            found.append(np.mean(marks == ("high" if each.kind == "crowd" else "low")) >= 0.5)
        return found

    @cached_property
    def alerts(self):
        """Warnings and worse, each with the number of the planted `incident` that explains it."""
        command = [*MOBSTREAM, "export", "alerts", "--format=csv", "--data", str(self.data)]
        text = subprocess.run(command, capture_output=True, check=True).stdout
        rows = pd.read_csv(io.BytesIO(text)).query("severity != 'info'").assign(incident=-1)
        ts = pd.to_datetime(rows.ts, format="ISO8601").map(pd.Timestamp.timestamp)
        for each in self.truth("incidents").query("kind != 'evacuation'").itertuples():
            # People arrive before an event starts, and a window's alerts come at its close.
            late_s = DAY_S if each.kind == "clone" else 1800
            during = ts.between(each.start - 600, each.end + late_s)
            if each.kind == "crowd":
                building = each.subject.partition("/")[0]
                named = rows.subject.str.match(rf"{building}\b")
                named &= rows.kind.isin(["surge", "over_capacity"])
            else:
                named = rows.subject == each.subject
            rows.loc[during & named, "incident"] = each.Index
        return rows

    def incidents_found(self):
        """For each kind of incident: how many raised a warning or worse, of how many."""
        planted = self.truth("incidents").query("kind != 'evacuation'")
        found = pd.Series(planted.index.isin(self.alerts.incident), planted.index)
        return {kind: (int(each.sum()), len(each)) for kind, each in found.groupby(planted.kind)}

    def false_alerts(self):
        """The warnings and worse that no planted incident explains."""
        return self.alerts.query("incident < 0")
