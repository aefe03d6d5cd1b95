"""The commands that analyse: `graph`, `neighbours`, `alike`, `report` and `signals`.

Each imports in its own body what the others do not need, so that none starts slower for them.
"""

import logging
import sys
from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mobstream.cli.output import counted, print_csv
from mobstream.errors import UserError
from mobstream.model.events import Array

if TYPE_CHECKING:
    from mobstream.signals.diagnosis import Diagnosis, Findings
    from mobstream.study import Study

log = logging.getLogger(__name__)


def _study(options: Namespace) -> "Study":
    from mobstream.cli.options import site_data
    from mobstream.study import Study

    data, settings = site_data(options)
    return Study(data.path, settings=settings)


def graph(options: Namespace) -> None:
    """Write a window's contact graph to stdout, as GraphML."""
    _study(options).write_graphml(sys.stdout.buffer, options.window)


def neighbours(options: Namespace) -> None:
    """Print the devices nearest to one in the embedding, as CSV."""
    found = _study(options).neighbours(options.device, options.window, options.count)
    print_csv({"device": found["device"].tolist(), **found[["distance", "importance"]]})


def alike(options: Namespace) -> None:
    """Print the devices that behave like one, or that frequent given places, as CSV."""
    from mobstream.cli.options import site_data
    from mobstream.study.groups import Profiles

    if (options.device is None) == (not options.place):
        raise UserError("give either a DEVICE or --place NAME[=WEIGHT]")
    data, settings = site_data(options)
    profiles = Profiles(data.path, settings=settings)
    found = profiles.alike(options.device, _weights(options.place, profiles.places), options.count)
    scores = {name: found[name].round(6) for name in ("similarity", "paper_similarity", "amvd")}
    print_csv({"device": found["device"].tolist(), **scores, "group": found["group"]})


def _weights(given: list[str], places: list[str]) -> dict[str, float]:
    """A place's own name may hold an equals sign."""
    weights: dict[str, float] = {}
    for option in given:
        whole = option in places or "=" not in option
        name, weight = (option, "1") if whole else map(str.strip, option.rsplit("=", 1))
        if name in weights:
            raise UserError(f"the place {name!r} is given twice")
        try:
            weights[name] = float(weight)
        except ValueError:
            raise UserError(f"the weight of {name!r} must be a number, not {weight!r}") from None
    return weights


def report(options: Namespace) -> None:
    """Write the analyses, or the report for a manager, as one page."""
    if options.out.is_dir():
        raise UserError(f"{options.out} is a directory; --out takes a file such as report.html")
    if not options.out.parent.is_dir():
        raise UserError(f"there is no directory {options.out.parent} to write the report in")
    if options.kind == "operations":
        _operations_report(options)
        return
    if options.start is not None or options.until is not None:
        raise UserError("--from and --until need --kind operations")
    from mobstream.report.page import page

    study = _study(options)
    options.out.write_text(page(study), encoding="utf-8")
    devices = counted(study.history.population, "device")
    windows = counted(len(study.history.windows), "window")
    log.info("wrote %s: %s with scores in %s", options.out, devices, windows)


def _operations_report(options: Namespace) -> None:
    from contextlib import closing

    from mobstream.cli.options import site_data
    from mobstream.processes import keep_pandas_out
    from mobstream.report.operations.period import parse_date

    first, last = parse_date(options.start, "--from"), parse_date(options.until, "--until")
    data, settings = site_data(options)
    keep_pandas_out()
    from mobstream.report.operations.page import page
    from mobstream.results.archive import Archive

    with closing(Archive(data)) as archive:
        period, html = page(archive, settings, first, last)
    options.out.write_text(html, encoding="utf-8")
    log.info("wrote %s: %s", options.out, period)


def signals(options: Namespace) -> None:
    """Print the clusters and findings of a wide CSV of captures, with a summary on stderr."""
    from mobstream.signals.captures import read_captures
    from mobstream.signals.diagnosis import diagnose, findings
    from mobstream.signals.fleet import SPECTRUM, Fleet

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


def _summary(diagnosis: "Diagnosis", found: "Findings", asked: int | None) -> list[str]:
    from mobstream.signals.departures import LEAST_SOURCES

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
