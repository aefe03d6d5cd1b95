"""`mobstream survey`: replace the radio map, and say how good it is."""

from argparse import Namespace
from contextlib import closing, suppress

from mobstream.cli.options import site_data
from mobstream.cli.wording import counted, reason_lines
from mobstream.datadir import DataDir, InUse
from mobstream.intake.survey import read_survey
from mobstream.journal import Commit, Journal
from mobstream.names import name_id
from mobstream.positioning import Survey, cross_validate


def main(options: Namespace) -> None:
    survey, set_aside = read_survey(options.files)
    data, settings = site_data(options, create=True)
    check = cross_validate(survey, settings.estimator, settings.k, settings.weighted)
    with suppress(InUse), data.owned():
        data.remember(settings)
    install(data, survey)
    print(
        f"Radio map: {counted(check.scans, 'scan')} at {counted(check.positions, 'position')},"
        f" {counted(check.radios, 'AP')}, {counted(len(survey.levels), 'floor')}."
    )
    if set_aside.total():
        print(f"Set aside {set_aside.total():,}:", *reason_lines(set_aside), sep="\n")
    if check.mean_m is None:
        print("Cross-validated error: unknown, since no two positions hear the same AP.")
        return
    print(
        f"Cross-validated error ({settings.estimator}, k={check.k}): mean {check.mean_m:.2f} m,"
        f" median {check.median_m:.2f} m, 90% within {check.p90_m:.2f} m."
    )
    if check.floor_hit_share is not None:
        print(f"Right building and floor: {check.floor_hit_share:.1%}.")
    if check.unplaced:
        print(f"Left out of that: {counted(check.unplaced, 'scan')} with no AP heard elsewhere.")


def install(data: DataDir, survey: Survey) -> None:
    """A running service follows the journal, so it picks the new map up by itself."""
    names = {name_id(name): name for level in survey.levels for name in level if name}
    with closing(Journal(data.journal_file)) as journal:
        journal.commit(Commit(names=names))
        journal.note("survey", survey.to_bytes())
