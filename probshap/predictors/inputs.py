"""Which columns a model takes, in which order and under which names."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal

import numpy as np
import pandas as pd

from probshap.common.checks import listing, suggestion
from probshap.common.types import Table
from probshap.tables import Schema


@dataclass(frozen=True)
class Inputs:
    """The encoded `columns` that make up a model's table, and their `names` there.

    `container` replaces the training table's kind; "numbers" is an array of floats. Otherwise a
    sparse matrix stays one, since a model may tell a zero from an absent cell. `casts` lists the
    places in a DataFrame that the model knows as a category with these levels, or as numbers.
    """

    columns: tuple[int, ...]
    names: tuple[Hashable, ...]
    container: Literal["pandas", "array", "numbers"] | None = None
    casts: tuple[tuple[int, tuple[Hashable, ...] | None], ...] = ()

    @classmethod
    def whole(cls, schema: Schema) -> "Inputs":
        """The training table as it is."""
        return cls(tuple(schema.table_order.tolist()), schema.table_names)

    def table(self, schema: Schema, samples: np.ndarray) -> Table:
        """The model's table for `samples` (columns, samples), sharing no memory with them."""
        if self.container == "numbers":
            numbers = samples.take(self.columns, axis=0)
            for values, j in zip(numbers, self.columns, strict=True):
                if schema.columns[j].dtype != np.float64:
                    values[:] = schema.columns[j].numbers(values)
            return numbers.T
        container = schema.container
        if self.container and container.kind != "sparse":
            container = replace(container, kind=self.container)
        columns = [schema.columns[j] for j in self.columns]
        table = container.build(columns, samples.take(self.columns, axis=0), self.names)
        for place, levels in self.casts:
            assert isinstance(table, pd.DataFrame)
            if levels is None:
                cells = columns[place].numbers(samples[self.columns[place]])
            else:
                codes = pd.Index(levels).get_indexer(table.iloc[:, place])
                cells = pd.Categorical.from_codes(codes, list(levels))
            table.isetitem(place, cells)
        return table

    def categorical(self, schema: Schema) -> list[int]:
        """The places that reach the model with a categorical dtype."""
        casts, dtypes = dict(self.casts), (schema.columns[j].dtype for j in self.columns)
        return [
            place
            for place, dtype in enumerate(dtypes)
            if casts.get(place, isinstance(dtype, pd.CategoricalDtype))
        ]


def match_inputs(
    schema: Schema,
    names: Sequence[str] | None,
    count: int,
    may_omit: bool = False,
    optional: Sequence[int] = (),
) -> Inputs:
    """Match a model's `count` features to columns: by name if both have names, else by position.

    With `may_omit`, the model is left to say whether it needs features that the table lacks.
    The `optional` columns are left out if that gives the model's count.
    """
    whole = Inputs.whole(schema)
    if names is not None and schema.container.named:
        position = {_spelling(name): j for j, name in enumerate(schema.names)}
        position |= {str(name): j for j, name in enumerate(schema.names)}
        columns = tuple(position[name] for name in names if name in position)
        absent = [name for name in names if name not in position]
        if not absent or (may_omit and columns):
            return Inputs(columns, tuple(schema.names[j] for j in columns))
        numbered = all(isinstance(name, Integral) for name in schema.names)
        if columns or not (numbered or generated(names)):
            raise ValueError(
                f"`model` was fitted with the column {listing(absent)}, which `data` lacks. "
                f"{suggestion(absent[0], schema.table_names)}"
            )
    if count == len(schema) - len(optional):
        columns = tuple(j for j in whole.columns if j not in optional)
        whole = Inputs(columns, tuple(schema.names[j] for j in columns))
    if count != len(whole.columns):
        raise ValueError(
            f"`model` was fitted on {count} columns, but `data` has {len(schema)}. Pass the "
            "columns that it was fitted on, in the same order."
        )
    return whole if names is None else Inputs(whole.columns, tuple(names), "pandas")


def generated(names: Sequence[str]) -> bool:
    """Whether a library made these names up for the columns of an array."""
    return all(name in (str(i), f"Column_{i}") for i, name in enumerate(names))


def require_numbers(schema: Schema, columns: Iterable[int], subject: str) -> None:
    """Refuse text and dates, whose coding as numbers would be a guess."""
    for column in (schema.columns[j] for j in columns):
        if column.kind == "date" or (column.has_levels and column.level_numbers is None):
            held = f"the categories {listing(column.levels, 3)}" if column.levels else "dates"
            raise TypeError(
                f"{subject} takes numbers, but column {column.name!r} holds {held}. Pass the "
                "numbers that the model was fitted on, or a function that codes the table."
            )


def _spelling(name: Hashable) -> str:
    """A name as the boosting libraries store it."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name).replace(" ", "_")
