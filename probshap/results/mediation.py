"""The parts of an explanation's values that pass through mediators."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from probshap.common.checks import shown, suggestion
from probshap.results import datatree, descriptions, tables
from probshap.results.sampling import PerRow

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation


class Through(Mapping[Hashable, "Explanation"]):
    """For each mediator, an `Explanation` of the part of each value that passes through it.

    Its base value is zero. The parts assume that a row keeps its noise when its causes change.
    Parts through different mediators overlap where a path crosses both, so do not add them up.

    `result.through["bmi"].importance()` ranks the features by their parts through one mediator,
    and `result.through.importance()` has the lines of all mediators.
    """

    def __init__(self, explanation: "Explanation") -> None:
        self.explanation = explanation
        self._parts: dict[Hashable, Explanation] = {}

    def __getitem__(self, mediator: Hashable) -> "Explanation":
        if mediator not in self.explanation.mediators:
            raise KeyError(
                f"{shown(mediator)} was not among the mediators in `through=`. "
                f"{suggestion(mediator, list(self))}"
            )
        if mediator not in self._parts:
            self._parts[mediator] = self._part(mediator)
        return self._parts[mediator]

    def _part(self, mediator: Hashable) -> "Explanation":
        whole = self.explanation
        cells = datatree.arrays(whole.tree.isel(mediator=list(self).index(mediator)), "through")
        variables = datatree.lay_out(datatree.with_zero_base(cells))
        settings = whole.settings | {
            "part": "through",
            "mediators": {mediator: whole.mediators[mediator]},
        }
        return replace(whole, tree=datatree.make_tree(variables), settings=settings)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each part's `summary`, under a first level `mediator`."""
        return tables.stacked({k: part.summary(prob) for k, part in self.items()}, "mediator")

    def importance(
        self,
        prob: float = 0.95,
        *,
        by: PerRow | None = None,
        weights: PerRow | None = None,
        clusters: PerRow | None = None,
        population: bool = True,
    ) -> pd.DataFrame:
        """Each part's `importance`, under a first level `mediator`."""
        each = {
            name: part.importance(
                prob, by=by, weights=weights, clusters=clusters, population=population
            )
            for name, part in self.items()
        }
        return tables.stacked(each, "mediator")

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.explanation.mediators)

    def __len__(self) -> int:
        return len(self.explanation.mediators)

    def __repr__(self) -> str:
        whole = self.explanation
        parts = replace(whole, settings=whole.settings | {"part": "through"})
        lines = [*descriptions.assumptions(parts), descriptions.coverage(whole)]
        lines.append(f"Each mediator has an explanation, as in `.through[{next(iter(self))!r}]`.")
        return descriptions.printed(descriptions.heading(parts), lines)
