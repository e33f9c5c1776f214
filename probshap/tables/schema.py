"""A table's columns, and its rows as a float64 matrix."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd

from probshap.common.checks import listing, suggestion
from probshap.common.types import Table, TableLike
from probshap.tables.columns import Column
from probshap.tables.containers import Container, as_array, as_frame


@dataclass(frozen=True)
class Schema:
    """The columns of a training table.

    `columns`, and the columns of every encoded matrix, are sorted by name, so that no result
    depends on the order in which the user keeps them. `table_names` is the user's order.
    """

    columns: tuple[Column, ...]
    table_names: tuple[Hashable, ...]
    container: Container = field(default_factory=Container)

    @classmethod
    def of(cls, columns: Iterable[Column], container: Container | None = None) -> "Schema":
        """The schema of a table that has these columns in this order."""
        columns = list(columns)
        in_order = sorted(columns, key=lambda column: _sort_key(column.name))
        names = tuple(column.name for column in columns)
        return cls(tuple(in_order), names, container or Container())

    def __len__(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def position(self) -> dict[Hashable, int]:
        """Each name's column in an encoded matrix."""
        return {name: j for j, name in enumerate(self.names)}

    @cached_property
    def table_order(self) -> np.ndarray:
        """The encoded columns, in the user's order."""
        return np.array([self.position[name] for name in self.table_names])

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """A matrix of rows by columns."""
        return np.stack([column.encode(frame[column.name]) for column in self.columns], axis=1)

    def decode(self, samples: np.ndarray) -> Table:
        """A new table like the training table, from a matrix of *columns by samples*."""
        return self._build(self.container, samples)

    def frame(self, samples: np.ndarray) -> pd.DataFrame:
        """As `decode`, but always a DataFrame."""
        return self._build(Container(), samples)

    def read(self, table: TableLike, argument: str = "X") -> "Rows":
        """Match a table, or one row, to these columns: by name, or by position for arrays."""
        frame = self._align(table, argument)
        schema = replace(self, columns=tuple(c.widened(frame[c.name]) for c in self.columns))
        if self.container.kind == "sparse":
            examples = Container.of(table).with_stored_zeros
            schema = replace(schema, container=replace(self.container, with_stored_zeros=examples))
        return Rows(schema.encode(frame), schema, frame.copy())

    def _build(self, container: Container, samples: np.ndarray) -> Table:
        columns = [self.columns[j] for j in self.table_order]
        cells = np.asarray(samples).take(self.table_order, axis=0)
        return container.build(columns, cells, self.table_names)

    def _align(self, table: TableLike, argument: str) -> pd.DataFrame:
        if isinstance(table, dict):
            table = pd.Series(table, dtype=object)
        if isinstance(table, pd.Series):
            table = table.to_frame().T.infer_objects()
        elif not hasattr(table, "columns") and np.ndim(table) == 1:
            table = as_array(table if hasattr(table, "dtype") else np.array(table, object))[None]
        frame = as_frame(table, argument)
        if not (self.container.named and Container.of(table).named):
            if frame.shape[1] != len(self):
                raise ValueError(
                    f"`{argument}` has {frame.shape[1]} columns, but the training table has "
                    f"{len(self)}. Arrays are matched by position."
                )
            return frame.set_axis(list(self.table_names), axis=1)
        if absent := [name for name in self.table_names if name not in frame.columns]:
            others = [name for name in frame.columns if name not in self.position]
            hint = f" Its other columns are {listing(others)}." if others else ""
            raise ValueError(f"`{argument}` lacks the column {listing(absent)}; add it.{hint}")
        return frame[list(self.table_names)]

    def locate(self, name: Hashable, argument: str) -> int:
        """The position of a named column in an encoded matrix."""
        if name not in self.position:
            raise ValueError(
                f"`{argument}` names {name!r}, which is not a column. "
                f"{suggestion(name, self.table_names)}"
            )
        return self.position[name]


@dataclass(frozen=True)
class Rows:
    """Rows to explain: the encoded matrix, a schema widened to hold it, and the original cells."""

    matrix: np.ndarray
    schema: Schema
    frame: pd.DataFrame


def _sort_key(name: Hashable) -> tuple[int, str]:
    return (int(name), "") if isinstance(name, Integral) else (-1, str(name))
