"""Find a LightGBM model's categorical columns. It stores their levels, but not their names."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache

import pandas as pd

from probshap.cli.column_types import Requirement, convert
from probshap.cli.signature import Signature
from probshap.cli.table_file import RawTable
from probshap.common.checks import listing

_ROWS = 2000


def assign_levels(
    model: Signature, train: RawTable, inputs: list[str], declared: list[str]
) -> dict[str, Requirement]:
    """Assign the model's levels to the `declared` columns, or to those that match them best."""
    if len(declared) != len(model.unassigned_levels):
        top = replace(train, cells=train.cells.head(_ROWS))
        scores = [
            [_match_score(model, top, j, name, levels) for j, name in enumerate(inputs)]
            for levels in model.unassigned_levels
        ]
        best = _best_assignments(scores)
        if len(best) != 1:
            levels = "; ".join(listing(known, 3) for known in model.unassigned_levels)
            raise ValueError(
                f"The model has {len(model.unassigned_levels)} columns of categories ({levels}), "
                "but does not say which they are. Pass all their names to --categorical."
            )
        declared = [inputs[j] for j in best[0]]
    pairs = zip(declared, model.unassigned_levels, strict=True)
    return {name: Requirement("category", tuple(levels)) for name, levels in pairs}


def _match_score(
    model: Signature, train: RawTable, j: int, name: str, levels: list[Hashable]
) -> float | None:
    """How well an input matches these levels, or None if it cannot hold them.

    The model saw a categorical column as its levels' positions, and any other as its values.
    """
    seen = model.ranges.get(j)
    if seen and not (seen[0] >= 0 and seen[1] < len(levels)):
        return None
    try:
        cells = convert(train, name, Requirement("category", tuple(levels), guessed=True)).dropna()
    except ValueError:
        return None
    codes = cells.cat.codes[cells.cat.codes < len(levels)]
    if not len(codes):
        return None
    numbers = pd.to_numeric(cells.astype(object), errors="coerce")
    as_codes, as_numbers = (seen == (values.min(), values.max()) for values in (codes, numbers))
    return 4 * len(codes) / len(cells) + as_codes - as_numbers + (j in model.marked) / 2


def _best_assignments(scores: list[list[float | None]]) -> list[tuple[int, ...]]:
    """Up to two best assignments of an input to each list of levels, keeping their order."""

    @cache
    def best(i: int, start: int) -> tuple[float, list[tuple[int, ...]]]:
        if i == len(scores):
            return 0.0, [()]
        found = [
            (round(score + best(i + 1, j + 1)[0], 9), (j, *rest))
            for j, score in enumerate(scores[i])
            if j >= start and score is not None
            for rest in best(i + 1, j + 1)[1]
        ]
        top = max((total for total, _ in found), default=0.0)
        return top, [assignment for total, assignment in found if total == top][:2]

    return best(0, 0)[1]
