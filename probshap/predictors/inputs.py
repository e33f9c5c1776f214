"""Which columns a model takes, in which order and under which names."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from probshap.common.checks import listing, suggestion
from probshap.tables import Schema


@dataclass(frozen=True)
class Inputs:
    """The encoded `columns` that make up a model's table, and their `names` there.

    `container` replaces the training table's kind; "numbers" is an array of floats.
    """

    columns: tuple[int, ...]
    names: tuple[Hashable, ...]
    container: Literal["pandas", "array", "numbers"] | None = None

    @classmethod
    def whole(cls, schema: Schema) -> "Inputs":
        """The training table as it is."""
        return cls(tuple(schema.table_order.tolist()), schema.table_names)

    def table(self, schema: Schema, samples: np.ndarray) -> Any:
        """The model's table for `samples` (columns, samples), sharing no memory with them."""
        if self.container == "numbers":
            numbers = samples.take(self.columns, axis=0)
            for values, j in zip(numbers, self.columns, strict=True):
                if schema.columns[j].dtype != np.float64:
                    values[:] = schema.columns[j].numbers(values)
            return numbers.T
        container = schema.container
        if self.container:
            container = replace(container, kind=self.container)
        columns = [schema.columns[j] for j in self.columns]
        return container.build(columns, samples.take(self.columns, axis=0), self.names)


def match_inputs(
    schema: Schema, names: Sequence[str] | None, count: int, may_omit: bool = False
) -> Inputs:
    """Match a model's `count` features to columns: by name if both have names, else by position.

    With `may_omit`, the model is left to say whether it needs features that the table lacks.
    """
    whole = Inputs.whole(schema)
    if names is not None and schema.container.kind != "array":
        position = {_spelling(name): j for j, name in enumerate(schema.names)}
        position |= {str(name): j for j, name in enumerate(schema.names)}
        columns = tuple(position[name] for name in names if name in position)
        absent = [name for name in names if name not in position]
        if not absent or (may_omit and columns):
            return Inputs(columns, tuple(schema.names[j] for j in columns))
        numbered = all(isinstance(name, Integral) for name in schema.names)
        generated = all(name in (str(i), f"Column_{i}") for i, name in enumerate(names))
        if columns or not (numbered or generated):
            raise ValueError(
                f"`model` was fitted with the column {listing(absent)}, which `data` lacks. "
                f"{suggestion(absent[0], schema.table_names)}"
            )
    if count != len(schema):
        raise ValueError(
            f"`model` was fitted on {count} columns, but `data` has {len(schema)}. Pass the "
            "columns that it was fitted on, in the same order."
        )
    return whole if names is None else Inputs(whole.columns, tuple(names), "pandas")


def _spelling(name: Hashable) -> str:
    """A name as the boosting libraries store it."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name).replace(" ", "_")
