"""The parts of an explanation's values that pass through mediators."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from probshap.common.checks import shown, suggestion
from probshap.results import datatree, descriptions

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation


class Through(Mapping[Hashable, "Explanation"]):
    """For each mediator, an `Explanation` of the part of each value that passes through it.

    Its base value is zero. The parts assume that a row keeps its noise when its causes change.
    Parts through different mediators overlap where a path crosses both, so do not add them up.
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
        total = cells["values"].sum(axis=1)
        cells |= {"base_values": np.zeros_like(total), "predictions": total}
        settings = whole.settings | {
            "part": "through",
            "mediators": {mediator: whole.mediators[mediator]},
        }
        return replace(whole, tree=datatree.make_tree(datatree.lay_out(cells)), settings=settings)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.explanation.mediators)

    def __len__(self) -> int:
        return len(self.explanation.mediators)

    def __repr__(self) -> str:
        return descriptions.heading(self.explanation)
