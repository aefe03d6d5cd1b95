"""Telling the format of each survey file, and reading them all into one survey."""

import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mobstream.errors import UserError
from mobstream.files import as_text, open_input
from mobstream.intake.feeds.records import is_json, json_batches
from mobstream.intake.survey.columns import by_field, find_fields, squeeze
from mobstream.intake.survey.draft import Draft, assemble
from mobstream.intake.survey.mannheim import is_trace, read_trace
from mobstream.intake.survey.records import read_records, sheet_records
from mobstream.intake.survey.wide import read_wide
from mobstream.positioning import Survey
from mobstream.tabular import read_sheet

_HEAD_BYTES = 1 << 16


def read_survey(paths: Sequence[Path]) -> tuple[Survey, Counter[str]]:
    """One survey from all the files, and what was set aside, by reason.

    A file with nothing usable is a `UserError`, since the map would silently lack its area.
    Devices and times only tell scans apart, and are not kept.
    """
    survey, set_aside, _ = read_survey_with_names(paths)
    return survey, set_aside


def read_survey_with_names(paths: Sequence[Path]) -> tuple[Survey, Counter[str], dict[int, str]]:
    """As `read_survey`, with the name of each radio that the files list, heard or not."""
    if not paths:
        raise UserError("a survey needs at least one file")
    draft = Draft()
    for path in paths:
        scans_before, rejects_before = len(draft.spots), draft.rejects.copy()
        _read_file(path, draft)
        if len(draft.spots) == scans_before:
            causes = (draft.rejects - rejects_before).most_common(3)
            why = "; ".join(f"{reason} ({count})" for reason, count in causes) or "it has no rows"
            raise UserError(f"{path} has no usable survey scan: {why}")
    return assemble(draft), +draft.rejects, draft.names


def _read_file(path: Path, draft: Draft) -> None:
    with open_input(path) as stream:
        # A peek, since a pipe cannot be read twice.
        head = stream.peek(_HEAD_BYTES)
        if is_trace(head):
            read_trace(as_text(stream), draft)
            return
        if is_json(head):
            batches = json_batches(stream, draft.rejects)
            read_records(map(by_field, itertools.chain.from_iterable(batches)), draft)
            return
        sheet = read_sheet(as_text(stream), lambda names: {"x", "y"} <= find_fields(*names).keys())
        if sheet is None:
            raise UserError(
                f"{path} is not a survey: it needs scan events in JSON, a Mannheim trace, "
                "or a CSV header with the columns x and y, in UTF-8"
            )
        fields = find_fields(*sheet.header)
        names = [squeeze(name) for name in sheet.header]
        for field, index in fields.items():
            if names.count(names[index]) > 1:
                raise UserError(f"{path} has more than one column for {field}")
        if ("ap" in fields) != ("rssi" in fields):
            has, lacks = ("ap", "rssi") if "ap" in fields else ("rssi", "ap")
            raise UserError(f"{path} has a column for {has} but none named {lacks}")
        if "ap" in fields:
            read_records(sheet_records(sheet, draft.rejects), draft)
        else:
            read_wide(sheet, draft)
