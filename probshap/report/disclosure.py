"""What a report may show of individual rows, directly or through its averages."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from probshap.plots.bins import LEAST_ROWS
from probshap.report import elements
from probshap.results import Explanation, words
from probshap.results.sampling import Sampling
from probshap.results.selecting import as_list, find_row

WITHHELD = elements.paragraph(
    f"The values are left out: an average over fewer than {LEAST_ROWS} rows would give those rows "
    "away. Write the report with rows=True to include them."
)


@dataclass(frozen=True)
class Disclosure:
    """`named` holds the positions of the rows to show, and `everyone` allows all of them."""

    result: Explanation
    sampling: Sampling
    named: list[int]
    everyone: bool

    @classmethod
    def read(cls, result: Explanation, sampling: Sampling, rows: bool | Iterable[Hashable]) -> Self:
        """Check the user's `rows`."""
        if isinstance(rows, bool | np.bool_):
            return cls(result, sampling, [], bool(rows))
        labels = as_list(rows)
        if any(isinstance(label, bool | np.bool_) or label is None for label in labels):
            raise TypeError(
                "`rows` must be True, False or a list of row labels, not None or a mask."
            )
        named = dict.fromkeys(find_row(result, label, "rows") for label in labels)
        return cls(result, sampling, list(named), False)

    @property
    def statement(self) -> str:
        if self.everyone:
            return "This report shows individual rows."
        if self.named:
            return f"This report shows {words.count(len(self.named), 'individual row')}."
        return "This report shows no individual rows."

    @cached_property
    def unnamed(self) -> np.ndarray:
        """The rows that count in averages, and that the user did not name."""
        return np.setdiff1d(np.flatnonzero(self.sampling.weights), self.named, assume_unique=True)

    @property
    def hidden_owners(self) -> np.ndarray:
        """Each row's individual, or -1 for a row that may be shown."""
        shown = self.everyone | np.isin(range(len(self.result)), self.named)
        return np.where(shown, -1, self.result.owners)

    @property
    def allows_averages(self) -> bool:
        return self.allows(len(np.unique(self.result.owners[self.unnamed])))

    def allows(self, hidden: int) -> bool:
        """Whether an average over this many hidden rows may be shown, or implied by others."""
        return self.everyone or not 0 < hidden < LEAST_ROWS

    def shown(self, index: pd.Index) -> np.ndarray:
        """A mask of the rows of any result that may be shown."""
        named = self.result.table.index.to_flat_index()[self.named]
        return self.everyone | index.to_flat_index().isin(named)

    def allows_averages_of(self, index: pd.Index) -> bool:
        """The same for another result's rows. The gap to our averages must reveal no row either."""
        both = self.result.table.index, index
        ours, theirs = (labels.to_flat_index()[~self.shown(labels)] for labels in both)
        unshared = np.count_nonzero(~ours.isin(theirs)) + np.count_nonzero(~theirs.isin(ours))
        return self.allows(len(theirs)) and self.allows(int(unshared))
