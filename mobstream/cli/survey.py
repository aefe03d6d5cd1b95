"""`mobstream survey`: replace the radio map, and say how good it is."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from difflib import get_close_matches
from itertools import compress
from pathlib import Path

import numpy as np

from mobstream.cli.options import site_data
from mobstream.cli.output import counted, reason_lines
from mobstream.datadir import DataDir, InUse
from mobstream.errors import UserError
from mobstream.journal.records import Commit, Journal
from mobstream.model.ids import name_id, radio_id
from mobstream.model.inventory import read_inventory
from mobstream.positioning import RadioMap, Survey
from mobstream.positioning.ap_layout import ApLayout
from mobstream.positioning.diagnosis import (
    ErrorSummary,
    WeakArea,
    averaged,
    idle_aps,
    score,
    weak_areas,
)
from mobstream.positioning.gaps import Gap, gaps
from mobstream.positioning.path_loss import PathLoss
from mobstream.positioning.preparation import prepare
from mobstream.positioning.survey_files import read_survey, read_survey_with_names
from mobstream.positioning.thin_survey import ThinSurvey
from mobstream.settings.declarations import Settings

_LISTED_APS = 8


def main(options: Namespace) -> None:
    """Replace the map. All that can fail comes before `install`, so a failure keeps the old one."""
    if options.average and not options.test:
        raise UserError("--average applies to the scans of --test, which is missing")
    survey, set_aside, names = read_survey_with_names(options.files)
    test = read_survey(options.test) if options.test else None
    if test and bool(test[0].origin) != bool(survey.origin):
        raise UserError("the survey and --test must both be in degrees, or both in metres")
    data, settings = site_data(options, create=True)
    heard = {radio: names[radio] for radio in np.unique(survey.scans.radio).tolist()}
    aps = tuple(_surveyed(name, heard) for name in settings.aps)
    survey = prepare(survey)
    radio_map = RadioMap(
        survey, settings.estimator, settings.k, settings.weighted, settings.angles, aps
    )
    report = [
        f"Radio map: {counted(len(survey), 'scan')}"
        f" at {counted(int(survey.position.max()) + 1, 'position')},"
        f" {counted(len(heard), 'AP')}, {counted(len(survey.levels), 'floor')}.",
        *_set_aside_lines(set_aside),
        *_validation_lines(survey, radio_map, settings.estimator),
        *_gap_lines(survey),
        *_inventory_lines(survey, settings),
        *_idle_lines(survey, names, names.keys() - heard.keys()),
    ]
    if test:
        report += [*_test_lines(test[0], radio_map, options.average), *_set_aside_lines(test[1])]
    with suppress(InUse), data.owned():
        data.remember(settings)
    install(data, survey)
    print(*report, sep="\n")


def install(data: DataDir, survey: Survey) -> None:
    """Store a survey in the journal, from which a running service picks the new map up."""
    stored = prepare(survey).to_bytes()
    names = {name_id(name): name for level in survey.levels for name in level if name}
    with closing(Journal(data.journal_file)) as journal:
        journal.commit(Commit(names=names))
        journal.note("survey", stored)


def _surveyed(name: str, heard: dict[int, str]) -> int:
    with suppress(ValueError):
        if (radio := radio_id(name)) in heard:
            return radio
    similar = get_close_matches(name, heard.values(), 1)
    hint = f"; the nearest name is {similar[0]}" if similar else ""
    raise UserError(f"positioning.aps names {name}, which the survey never heard{hint}")


def _set_aside_lines(set_aside: Counter[str]) -> list[str]:
    return [f"Set aside {set_aside.total():,}:", *reason_lines(set_aside)] if set_aside else []


def _validation_lines(survey: Survey, radio_map: RadioMap, estimator: str) -> Iterator[str]:
    held_out = radio_map.locate_held_out()
    if (check := score(held_out, radio_map.levels, survey)) is None:
        yield "Cross-validated error: unknown, since no two positions hear the same AP."
        return
    yield f"Cross-validated error ({estimator}, k={radio_map.k}): {_errors(check)}."
    if check.floor_hit_share is not None:
        yield f"Right building and floor: {check.floor_hit_share:.1%}."
    if unplaced := int((held_out.level < 0).sum()):
        yield f"Left out of that: {counted(unplaced, 'scan')} with no AP heard elsewhere."
    if areas := weak_areas(survey, held_out):
        yield "Weakest areas (check their coordinates, then survey more points or add an AP):"
        yield from (_area_line(survey, area) for area in areas)
    else:
        yield "Weakest areas: none stands out."


def _errors(check: ErrorSummary) -> str:
    return (
        f"mean {check.mean_m:.2f} m, median {check.median_m:.2f} m, 90% within {check.p90_m:.2f} m"
    )


def _area_line(survey: Survey, area: WeakArea) -> str:
    wrong = f", {area.wrong_floor_share:.0%} on a wrong floor" if area.wrong_floor_share else ""
    positions = counted(area.positions, "position")
    return f"  {_disc(survey, area)}: mean {area.mean_m:.1f} m over {positions}{wrong}"


def _disc(survey: Survey, disc: WeakArea | Gap) -> str:
    """In the survey's own coordinates."""
    named = zip(("building", "floor"), disc.level, strict=True)
    level = "".join(f"{kind} {name}, " for kind, name in named if name)
    [(x, y, lat, lon)] = survey.coordinates(np.array([disc.x]), np.array([disc.y]))
    centre = f"lat={lat:.6f} lon={lon:.6f}" if survey.origin else f"x={x:.1f} y={y:.1f}"
    return f"{level}within {disc.radius_m:.0f} m of {centre}"


def _gap_lines(survey: Survey) -> list[str]:
    if not survey.spacing_m:
        return []
    if not (found := gaps(survey)):
        return [f"Gaps: none stands out among positions about {survey.spacing_m:.1f} m apart."]
    lines = [f"  {_disc(survey, gap)}: no scan" for gap in found]
    return ["Gaps (worth more scans, if people go there):", *lines]


def _inventory_lines(survey: Survey, settings: Settings) -> Iterator[str]:
    """The inventory's APs round which the survey is too thin to stand alone."""
    if not (settings.mixes_positions and settings.inventory and Path(settings.inventory).is_file()):
        return
    layout = ApLayout(read_inventory(Path(settings.inventory)))
    if not len(layout):
        return
    thin = ThinSurvey(survey, PathLoss(layout))
    for what, chosen in (
        ("APs whose coordinates do not fit the survey's, and are not used", thin.other_frame),
        ("APs with too few scans round them", ~thin.covered),
    ):
        if names := [ap.name for ap in compress(layout.aps, chosen)]:
            yield f"{what} ({len(names):,} of {len(layout):,}): {_listed(names)}"
    if not thin.covered.all():
        yield "Near those, live positions use the APs' coordinates too. This report does not."


def _idle_lines(survey: Survey, names: dict[int, str], unheard: set[int]) -> Iterator[str]:
    idle = idle_aps(survey)
    reasons = {"never heard": [names[radio] for radio in unheard]}
    if idle:
        reasons["with a signal unrelated to that at the nearest positions"] = [
            names[radio] for radio in idle.patternless
        ]
        reasons["with the same signal pattern as another"] = [
            f"{names[twin]} (as {names[kept]})" for twin, kept in idle.twins.items()
        ]
    if any(reasons.values()):
        yield "APs that add nothing:"
        yield from (f"  {len(aps):,} {why}: {_listed(aps)}" for why, aps in reasons.items() if aps)
    else:
        yield f"APs that add nothing: {'none' if idle else 'too few positions to tell'}."


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - _LISTED_APS:,} more" if len(ordered) > _LISTED_APS else ""
    return ", ".join(ordered[:_LISTED_APS]) + more


def _test_lines(test: Survey, radio_map: RadioMap, average: bool) -> Iterator[str]:
    if origin := radio_map.survey.origin:
        test = test.measured_from(origin)
    test = averaged(test) if average else test
    found = radio_map.locate(test.scans)
    scans = counted(len(test), "averaged scan" if average else "scan")
    if (check := score(found, radio_map.levels, test)) is None:
        yield f"Test error ({scans}): unknown, since they hear no AP of the map."
        return
    yield f"Test error ({scans}): {_errors(check)}."
    yield f"  Sum of squared errors: {check.squared_sum_m2:.2f} square metres."
    if check.floor_hit_share is not None:
        yield f"  Right building and floor: {check.floor_hit_share:.1%}."
    if check.covered_share is not None:
        yield f"  Within error_m: {check.covered_share:.1%}."
    if unplaced := int((found.level < 0).sum()):
        yield f"  Left out of that: {counted(unplaced, 'scan')} with no AP of the map."
