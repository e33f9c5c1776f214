"""Find the columns of LightGBM's categories. A model keeps their levels, but not their names."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache

import pandas as pd

from probshap.cli.column_types import Requirement, convert
from probshap.cli.signature import Signature
from probshap.cli.table_file import RawTable
from probshap.common.checks import listing

_ROWS = 2000


def place_levels(
    model: Signature, train: RawTable, inputs: list[str], declared: list[str]
) -> dict[str, Requirement]:
    """The columns that the user has `declared`, or else those that fit the levels best."""
    if len(declared) != len(model.unplaced):
        top = replace(train, cells=train.cells.head(_ROWS))
        fits = [
            [_fit(model, top, j, name, levels) for j, name in enumerate(inputs)]
            for levels in model.unplaced
        ]
        if len(best := _best_placings(fits)) != 1:
            levels = "; ".join(listing(own, 3) for own in model.unplaced)
            raise ValueError(
                f"The model has {len(model.unplaced)} columns of categories ({levels}), but does "
                "not say which they are. Pass all their names to --categorical."
            )
        declared = [inputs[j] for j in best[0]]
    pairs = zip(declared, model.unplaced, strict=True)
    return {name: Requirement("category", tuple(levels)) for name, levels in pairs}


def _fit(
    model: Signature, train: RawTable, j: int, name: str, levels: list[Hashable]
) -> float | None:
    """How well an input fits these levels, or None if it cannot hold them.

    The model saw a categorical column as its levels' positions, and another as its own numbers.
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
    as_codes, as_numbers = (seen == (own.min(), own.max()) for own in (codes, numbers))
    return 4 * len(codes) / len(cells) + as_codes - as_numbers + (j in model.marked) / 2


def _best_placings(fits: list[list[float | None]]) -> list[tuple[int, ...]]:
    """Up to two increasing choices of an input for each list of levels, with the best total."""

    @cache
    def best(i: int, start: int) -> tuple[float, list[tuple[int, ...]]]:
        if i == len(fits):
            return 0.0, [()]
        found = [
            (round(fit + best(i + 1, j + 1)[0], 9), (j, *rest))
            for j, fit in enumerate(fits[i])
            if j >= start and fit is not None
            for rest in best(i + 1, j + 1)[1]
        ]
        top = max((total for total, _ in found), default=0.0)
        return top, [placing for total, placing in found if total == top][:2]

    return best(0, 0)[1]
