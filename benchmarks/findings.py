"""The paper's findings beside what each method gives, as Markdown for docs/evaluation/accuracy.md.

MOBSTREAM_DATA=/path/to/data python -m benchmarks.findings
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import MOBSTREAM, measure, simulate
from mobstream.study import Study, measures
from tests.support.field import lines
from tests.support.traces import studentlife

SIGNIFICANT = 0.01
HIGH_CV = 30
SIMULATION = ["--devices", 200, "--days", 87, "--seed", 1, "--assoc-only"]
METHODS = {
    "`affinity`": [],
    "node2vec, λ = 50": ["embedding.method=dynamic-node2vec"],
    "node2vec, λ = 5": ["embedding.method=dynamic-node2vec", "embedding.lambda=5"],
    "node2vec, λ = 1": ["embedding.method=dynamic-node2vec", "embedding.lambda=1"],
}
NAMES = {
    "distance_mean": "mean distance",
    "distance_cv": "CV of distance",
    "norm_mean": "mean norm",
    "norm_cv": "CV of norm",
}
CENTRAL = ("degree", "betweenness", "closeness", "eigenvector")

# What the text of the paper states. A sign of 0 is "not significant".
PAPER_SPREAD = {
    "Devices with scores": "",
    "Windows with scores": "87",
    "Mean distance, 10th to 90th percentile": "0.38 to 0.54",
    "The 90th over the 10th": "1.42",
    "The same range, windows not aligned again": "0.38 to 0.54",
    "CV of distance over 30%": "over 75%",
    "Mean norm, 10th to 90th percentile": "4.45 to 5.30",
    "The 90th over the 10th, of the norm": "1.19",
    "CV of norm over 30%": "98%",
}
PAPER_SIGNS = {
    ("distance_cv", "norm_mean"): -1,
    ("distance_mean", "norm_cv"): 1,
    ("distance_mean", "distance_cv"): 0,
    ("distance_mean", "norm_mean"): 0,
    ("distance_cv", "norm_cv"): 0,
    ("norm_mean", "norm_cv"): 0,
    **{("distance_mean", name): -1 for name in CENTRAL},
    ("distance_mean", "clustering"): 1,
    **{("norm_mean", name): 1 for name in CENTRAL},
    ("norm_mean", "clustering"): -1,
}


def spread_cells(study):
    measured = study.measures()
    counts = [str(study.history.population), str(len(study.history.windows))]
    if not measured["distance_mean"].count():
        return counts + ["null"] * (len(PAPER_SPREAD) - len(counts))
    unaligned = measures.measures(study.pair_distances(align=False), study.history.norms)

    def deciles(values):
        low, high = values.quantile([0.1, 0.9])
        digits = 2 if low >= 0.01 else 4
        return f"{low:.{digits}f} to {high:.{digits}f}", f"{high / low:.2f}" if low else "null"

    def high_cv(values):
        return f"{(values.dropna() > HIGH_CV).mean():.0%}"

    return [
        *counts,
        *deciles(measured["distance_mean"]),
        deciles(unaligned["distance_mean"])[0],
        high_cv(measured["distance_cv"]),
        *deciles(measured["norm_mean"]),
        high_cv(measured["norm_cv"]),
    ]


def sign_cells(study):
    """Bold where the sign, or the lack of significance, is not the paper's."""
    found = {
        (row.a, row.b): row
        for table in (study.correlations(), study.centrality_correlations())
        for row in table.dropna().itertuples()
    }
    cells, agreed = [], 0
    for pair, stated in PAPER_SIGNS.items():
        if (row := found.get(pair)) is None:
            cells.append("null")
            continue
        sign = 0 if row.p >= SIGNIFICANT else 1 if row.r > 0 else -1
        cell = f"{row.r:+.2f}".replace("-", "−") + ("" if sign else " ns")
        cells.append(cell if sign == stated else f"**{cell}**")
        agreed += sign == stated
    return [*cells, f"{agreed} of {len(PAPER_SIGNS)}" if found else "null"]


def print_table(corner, columns):
    print(f"| {corner} | Paper | {' | '.join(METHODS)} |\n{'|---' * len(columns)}|")
    for row in zip(*columns, strict=True):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def compare(title, events, *settings):
    studies = []
    for number, method in enumerate(METHODS.values()):
        data = events.with_name(f"{events.stem}-{number}")
        options = [f"--set={setting}" for setting in (*settings, *method)]
        # Ties and walks follow the devices' ids, which a random pseudonym key would change.
        measure(
            *MOBSTREAM,
            "replay",
            events,
            "--data",
            data,
            "--set=privacy.pseudonymise=false",
            *options,
        )
        studies.append(Study(data))
    print(f"## {title}\n")
    print_table("Spread", [PAPER_SPREAD, PAPER_SPREAD.values(), *map(spread_cells, studies)])
    pairs = [f"{NAMES[a]}, {NAMES.get(b, b)}" for a, b in PAPER_SIGNS]
    signs = [("ns", "+", "−")[sign] for sign in PAPER_SIGNS.values()]
    columns = [[*pairs, "Agree with the paper"], [*signs, ""], *map(sign_cells, studies)]
    print_table("Correlation", columns)


def main():
    if not (shared := os.environ.get("MOBSTREAM_DATA")):
        sys.exit("set MOBSTREAM_DATA to the folder of the public traces")
    with tempfile.TemporaryDirectory() as folder:
        gps = Path(folder) / "studentlife.jsonl"
        gps.write_bytes(lines(studentlife(Path(shared))))
        compare("StudentLife", gps, "timezone=America/New_York")
        compare("Simulation", simulate(Path(folder) / "campus.jsonl", *SIMULATION))


if __name__ == "__main__":
    main()
