"""A mapping applied to whole columns, in which each distinct cell is converted only once."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from mobstream.intake.columns import ColumnBatch, Words
from mobstream.intake.feeds.mapped.mapping import LEFT_OUT, FieldMapping, converted, joined, word
from mobstream.intake.feeds.mapped.moves import LEFT_NOWHERE, Moves
from mobstream.model.events import Array


def fits_columns(rules: FieldMapping) -> bool:
    """Whether each row of a file gives one record, and all are of one type."""
    one_type = "type" in rules.constants and "type" not in dict(rules.conversions)
    return one_type and rules.timed and not (rules.records or rules.topic_pattern)


def column_batch(
    table: dict[str, Words],
    rules: FieldMapping,
    named: Mapping[str, Any],
    moves: Moves,
    rejects: Counter[str],
) -> ColumnBatch:
    """The records of a table's columns. `named` has the fields that the file's name gives."""
    rows = len(next(iter(table.values())).index)
    kept = np.ones(rows, bool)

    def reject(mask: Array, reason: str) -> None:
        if count := int(np.count_nonzero(mask & kept)):
            rejects[reason] += count
            kept[mask] = False

    for path, allowed in rules.only.items():
        reject(table[path].each(lambda cell, words=allowed: word(cell) not in words), LEFT_OUT)
    first = np.zeros(rows, np.intp)
    fields = {field: Words([value], first) for field, value in {**rules.constants, **named}.items()}
    for field, paths in rules.fields.items():
        fields[field] = _joined([table[path] for path in paths])
    for field, convert in rules.conversions:
        values, faults = list(fields[field].words), dict[str, list[int]]()
        for place, value in enumerate(values):
            try:
                values[place] = converted(value, convert)
            except ValueError as error:
                faults.setdefault(f"{field} {error}", []).append(place)
        for reason, places in faults.items():
            reject(np.isin(fields[field].index, places), reason)
        fields[field] = Words(values, fields[field].index)
    if rules.left:
        fields["ap"], fields["event"], nowhere = moves.of_columns(
            fields["device"], fields["ap"], kept
        )
        reject(nowhere, LEFT_NOWHERE)
    kind = word(fields.pop("type").words[0])
    columns = {field: Words(cells.words, cells.index[kept]) for field, cells in fields.items()}
    return ColumnBatch(kind, int(kept.sum()), dict(columns))


def _joined(parts: list[Words]) -> Words:
    if len(parts) == 1:
        return parts[0]
    index = parts[0].index
    for part in parts[1:]:
        pairs = index * len(part.words) + part.index
        _, rows, index = np.unique(pairs, return_index=True, return_inverse=True)
    cells = ([part.words[place] for place in part.index[rows].tolist()] for part in parts)
    return Words(list(map(joined, zip(*cells, strict=True))), index)
