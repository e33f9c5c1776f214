"""How the explained rows were sampled: their weights, clusters and groups."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt
import pandas as pd

from probshap.common.checks import listing, require_flag, shown, suggestion

MOST_GROUPS = 100

type PerRow = Hashable | pd.Series | npt.ArrayLike
"""A column's name, a Series that is matched by label, or one value for each row."""


class RowSample(Protocol):
    """Rows to average over, such as those of an `Explanation`."""

    @property
    def table(self) -> pd.DataFrame: ...

    @property
    def owners(self) -> np.ndarray: ...


@dataclass(frozen=True)
class TableSample:
    """A table's rows. `settings` says whether the fit was clustered, and by which index level."""

    table: pd.DataFrame
    settings: Mapping[str, Any]

    @property
    def owners(self) -> np.ndarray:
        index, level = self.table.index, self.settings.get("cluster_level", 0)
        clustered = self.settings.get("clusters") or index.names == ["sequence", "step"]
        if clustered and level < index.nlevels:
            return pd.factorize(index.get_level_values(level), use_na_sentinel=False)[0]
        return np.arange(len(index))


@dataclass(frozen=True)
class Sampling:
    """Each row's weight and cluster (counted from 0), and whether they stand for a population."""

    weights: np.ndarray
    clusters: np.ndarray
    population: bool

    def only(self, rows: np.ndarray) -> "Sampling":
        """The same sampling, with zero weight for the rows outside a mask."""
        return replace(self, weights=self.weights * rows)

    def take(self, positions: np.ndarray) -> "Sampling":
        return replace(self, weights=self.weights[positions], clusters=self.clusters[positions])

    @property
    def arguments(self) -> dict[str, Any]:
        """What to pass to a public method to get this sampling."""
        return {"weights": self.weights, "clusters": self.clusters, "population": self.population}

    @property
    def cluster_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.clusters, self.weights)))

    @property
    def is_clustered(self) -> bool:
        return self.cluster_count < int(np.count_nonzero(self.weights))

    @property
    def is_weighted(self) -> bool:
        return bool(np.ptp(self.weights) > 0)


def read_sampling(
    result: RowSample,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
) -> Sampling:
    """Check a user's arguments. A single individual is never taken as a sample of a population."""
    population = require_flag("population", population)
    codes = result.owners
    if clusters is not None:
        codes = pd.factorize(per_row(result, clusters, "clusters"))[0]
        if (codes < 0).any():
            row = result.table.index[codes.argmin()]
            raise ValueError(f"`clusters` is missing for row {shown(row)}; give each row a label.")
    sampling = Sampling(_weights(result, weights), codes, population)
    if population and sampling.cluster_count < 2:
        if clusters is not None:
            raise ValueError(
                "`clusters` puts all rows in one cluster, and a population needs two or more. "
                "Pass `population=False` to describe these rows alone."
            )
        return replace(sampling, population=False)
    return sampling


def _weights(result: RowSample, weights: PerRow | None) -> np.ndarray:
    if weights is None:
        return np.ones(len(result.table))
    cells = per_row(result, weights, "weights")
    if pd.api.types.infer_dtype(cells) in ("string", "mixed", "categorical", "datetime64"):
        raise TypeError(f"`weights` must be numbers, not {listing(cells[:3])}.")
    numbers = cells.to_numpy(float, na_value=np.nan)
    bad = ~np.isfinite(numbers) | (numbers < 0)
    if bad.any():
        raise ValueError(
            f"`weights` must be finite and not negative, but row "
            f"{shown(result.table.index[bad.argmax()])} has {numbers[bad][0]}."
        )
    if not numbers.any():
        raise ValueError("`weights` are all zero; some rows must count.")
    return numbers / numbers.max()


def per_row(result: RowSample, given: Any, argument: str) -> pd.Series:
    """A value for each row, from a column's name, a Series (matched by label) or an array."""
    table, index = result.table, result.table.index
    if isinstance(given, pd.Series):
        return _matched(given, index, argument)
    if isinstance(given, tuple) or not pd.api.types.is_list_like(given):
        if isinstance(given, Hashable) and given in table.columns:
            return table[given]
        if given is not None and given in index.names:
            return index.get_level_values(given).to_series(index)
        if not isinstance(given, tuple):
            raise ValueError(
                f"`{argument}` names {shown(given)}, which is not a column of the explained rows. "
                f"{suggestion(given, table.columns)} Or pass one value for each row."
            )
    if getattr(given, "ndim", 1) != 1 or isinstance(given, set | dict):
        raise TypeError(f"`{argument}` must be a column's name, or one value for each row.")
    cells = pd.Series(given if isinstance(given, pd.Categorical | pd.Index) else list(given))
    if len(cells) != len(index):
        raise ValueError(
            f"`{argument}` has {len(cells):,} values, but there are {len(index):,} rows. Pass one "
            "for each row, or a Series with the rows' labels."
        )
    return cells.set_axis(index)


def _matched(given: pd.Series, index: pd.Index, argument: str) -> pd.Series:
    if given.index.equals(index):
        return given
    advice = "To match by position, pass `.to_numpy()`."
    if not given.index.is_unique:
        raise ValueError(f"`{argument}` has repeated labels, so rows cannot be matched. {advice}")
    positions = given.index.to_flat_index().get_indexer(index.to_flat_index())
    if (positions < 0).any():
        raise ValueError(
            f"`{argument}` lacks the rows {listing(index[positions < 0], 3)}. {advice}"
        )
    return given.iloc[positions].set_axis(index)


@dataclass(frozen=True)
class Groups:
    """Each row's position in `labels`. Rows whose label is missing are a group of their own."""

    name: Hashable
    codes: np.ndarray
    labels: pd.Index

    def samplings(self, sampling: Sampling) -> dict[int, Sampling]:
        """The sampling of each group that has any weight, by its position in `labels`."""
        present = np.unique(self.codes[sampling.weights > 0]).tolist()
        return {k: sampling.only(self.codes == k) for k in present}

    def text(self, position: int) -> Hashable:
        """A group's label for a reader. A code such as 2.0 reads as 2."""
        label = self.labels[position]
        if pd.isna(label) is True:
            return "(missing)"
        return int(label) if isinstance(label, float) and label.is_integer() else label

    def rows(self, label: Hashable, argument: str) -> np.ndarray:
        """A mask of one group's rows."""
        if not isinstance(label, Hashable):
            raise TypeError(f"`{argument}` must be the label of one group, not {shown(label)}.")
        if pd.isna(label) is True:
            matches = np.flatnonzero(self.labels.isna())
        else:
            matches = self.labels.get_indexer(pd.Index([label], dtype=object, tupleize_cols=False))
        found = matches.max(initial=-1)
        if found < 0:
            raise ValueError(
                f"`{argument}` cannot be {shown(label)}, which no row has. "
                f"{suggestion(label, self.labels)}"
            )
        return self.codes == found


def read_groups(result: RowSample, by: PerRow) -> Groups:
    cells = per_row(result, by, "by")
    codes, labels = pd.factorize(cells, sort=True, use_na_sentinel=False)
    if len(labels) > MOST_GROUPS:
        raise ValueError(
            f"`by` makes {len(labels):,} groups, and the limit is {MOST_GROUPS}. Cut a numeric "
            "column into bands first, as with `pandas.qcut`."
        )
    return Groups(cells.name, codes, pd.Index(labels.tolist(), dtype=object, tupleize_cols=False))
