"""`mobstream signals`: clusters and findings for a wide CSV of captures."""

import sys
from argparse import Namespace
from functools import partial

import numpy as np

from mobstream.cli.printing import print_csv
from mobstream.cli.wording import counted
from mobstream.errors import UserError
from mobstream.model.events import Array
from mobstream.signals.captures import read_captures
from mobstream.signals.departures import LEAST_SOURCES
from mobstream.signals.diagnosis import Diagnosis, Findings, diagnose, findings
from mobstream.signals.fleet import SPECTRUM, Fleet


def main(options: Namespace) -> None:
    captures = read_captures(options.file)
    sources = captures.sources
    if options.clusters is not None and not 1 <= options.clusters <= len(sources):
        raise UserError(f"--clusters must be from 1 to the number of sources, {len(sources):,}")
    fleet = Fleet(SPECTRUM, sources, captures.axis, captures.levels_db)
    if (diagnosis := diagnose(fleet, options.clusters)) is None:
        raise UserError(f"{options.file}: no source has levels in two or more bins")
    span = None if captures.in_mhz else partial(_bin_span, captures.axis)
    found = findings(fleet, diagnosis, span)
    names, clusters = [source.name for source in sources], np.ma.masked_less(diagnosis.clusters, 0)
    print_csv({"ap": names, "cluster": clusters, "finding": found.sources})
    lines = [f"{counted(len(sources), 'source')} of {counted(len(captures.axis), 'bin')}"]
    if captures.ignored:
        lines.append(f"columns not used: {', '.join(captures.ignored)}")
    lines += _summary(diagnosis, found, options.clusters)
    for line in lines:
        print("".join(c if c.isprintable() else "�" for c in line), file=sys.stderr)


def _summary(diagnosis: Diagnosis, found: Findings, asked: int | None) -> list[str]:
    choice, clusters = diagnosis.choice, diagnosis.clusters
    lines = [
        f"K by the elbow: {choice.elbow}; by stable classes: {choice.stable};"
        f" by the F rule: {choice.f_rule}",
        "WCSS from K = 1: " + " ".join(f"{value:.6g}" for value in choice.wcss),
        "F from K = 1: " + (" ".join(f"{value:.4g}" for value in choice.f) or "none"),
    ]
    for label, finding in enumerate(found.clusters):
        size = counted(int((clusters == label).sum()), "source")
        lines.append(f"cluster {label}, {size}: {finding or 'no shared finding'}")
    if asked and len(found.clusters) < asked:
        lines.append(f"k-means could not part the sources into {asked} clusters")
    if left_out := int((clusters < 0).sum()):
        lines.append(f"{counted(left_out, 'source')} with under two levels not clustered")
    if np.count_nonzero(clusters >= 0) < LEAST_SOURCES:
        lines.append(f"a finding needs {LEAST_SOURCES} sources to compare")
    return lines


def _bin_span(numbers: Array, first: int, stop: int) -> str:
    low, high = numbers[first], numbers[stop - 1]
    return f"bin {low:g}" if low == high else f"bins {low:g}–{high:g}"
