"""`places`, `distance_m`, `gyration_m` and `entropy` against the truth, and against trackintel.

python -m benchmarks.movement
"""

import subprocess
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import pandas as pd
import trackintel as ti
from scipy.stats import entropy

from benchmarks.embedding_series import TRACES
from mobstream.contacts.movement import FIX_REACH_M, STOP_MS
from mobstream.model.events import MINUTE_MS
from tests.support.campus import DAY_S, replay, simulate
from tests.support.processes import MOBSTREAM

SEEDS = (101, 102, 103)
"""None of these was looked at while the method was made."""


def row(title, ours, theirs):
    both = pd.concat([ours, theirs], axis=1, keys=["ours", "theirs"]).dropna().astype(float)
    correlation = both.ours.corr(both.theirs, "spearman")
    ratio = (both.ours / both.theirs)[both.theirs > 0].median()
    print(f"| {title} | {len(both):,} | {correlation:.2f} | {ratio:.2f} |")


def studentlife():
    """The fixes that are accurate enough for mobstream to use."""
    files = sorted(TRACES.glob("studentlife_gps/gps_*"))
    fixes = pd.concat(pd.read_csv(f, index_col=False).assign(device=f.name[4:7]) for f in files)
    fixes = fixes.rename(columns={"time": "ts", "latitude": "lat", "longitude": "lon"})
    return fixes.query("accuracy <= 100").sort_values("ts")[["ts", "device", "lat", "lon"]]


def by_mobstream(fixes, folder):
    fixes.assign(type="gps").to_csv(folder / "fixes.csv", index=False)
    settings = ("analyses=[]", "timezone=UTC", "privacy.pseudonymise=false")
    command = [*MOBSTREAM, "replay", folder / "fixes.csv", "--data", folder / "data"]
    subprocess.run([*command, *(f"--set={s}" for s in settings)], capture_output=True, check=True)
    nodes = pd.concat(map(pd.read_parquet, folder.glob("data/windows/*/nodes.parquet")))
    return nodes.set_index(nodes.device.astype(str) + nodes.window.dt.strftime(" %F"))


def by_trackintel(fixes):
    """Each device's day is one of its users.

    It would drop any stop that a gap in the fixes follows, so gaps are allowed.
    """
    when = pd.to_datetime(fixes.ts, unit="s", utc=True)
    columns = {"user_id": fixes.device + when.dt.strftime(" %F"), "tracked_at": when}
    points = gpd.points_from_xy(fixes.lon, fixes.lat, crs="EPSG:4326")
    frame = gpd.GeoDataFrame(pd.DataFrame(columns).reset_index(drop=True), geometry=points)
    _, stops = ti.Positionfixes(frame).generate_staypoints(
        dist_threshold=FIX_REACH_M,
        time_threshold=STOP_MS / MINUTE_MS,
        gap_threshold=24 * 60,
        include_last=True,
    )
    stops, _ = stops.generate_locations(epsilon=FIX_REACH_M)
    stops["seconds"] = (stops.finished_at - stops.started_at).dt.total_seconds()
    at_places = stops.groupby(["user_id", "location_id"]).seconds.sum().groupby("user_id")
    return {
        "places": at_places.size(),
        "distance_m": ti.analysis.jump_length(stops).groupby(stops.user_id).sum(),
        "gyration_m": ti.analysis.radius_gyration(stops, "duration"),
        "entropy": at_places.agg(entropy, base=2),
    }


def main(folder):
    print("| Score, and what it is compared with | Device-days | Rank correlation | Median ratio |")
    print("|---|---|---|---|")
    for seed in SEEDS:
        campus = simulate(folder / str(seed), "--people=400", "--days=14", f"--seed={seed}")
        phones = replay(campus, "data", "analyses=[]").phones_and_walks()
        row(f"`distance_m` of phones, true walks, seed {seed}", phones.distance_m, phones.true)
    fixes, start = studentlife(), time.perf_counter()
    ours, middle = by_mobstream(fixes, folder), time.perf_counter()
    theirs, end = by_trackintel(fixes), time.perf_counter()
    for score, values in theirs.items():
        row(f"`{score}`, trackintel", ours[score], values)
    print(
        f"\nFor these {len(fixes):,} fixes over {(fixes.ts.max() - fixes.ts.min()) // DAY_S} days,"
        f" the whole of `replay` took {middle - start:.1f} s, and trackintel {end - middle:.0f} s."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
