"""The results that one report covers, checked against each other."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probshap.results import Counterfactual, Explanation, Sensitivity
from probshap.results.alignment import same_quantity
from probshap.results.base import Result
from probshap.results.sampling import Sampling, read_sampling


@dataclass(frozen=True)
class Analysis:
    """An explanation, how its rows were sampled, and the results that accompany it."""

    result: Explanation
    sampling: Sampling
    sensitivity: Sensitivity | None
    counterfactuals: list[Counterfactual]

    @classmethod
    def read(
        cls,
        result: Explanation,
        sampling: Sampling,
        sensitivity: Sensitivity | None,
        counterfactuals: Counterfactual | Iterable[Counterfactual],
    ) -> Self:
        """Check a user's arguments."""
        if sensitivity is not None:
            _check_sensitivity(result, sensitivity)
        several = isinstance(counterfactuals, Iterable)
        listed = list(counterfactuals) if several else [counterfactuals]  # type: ignore[arg-type]
        return cls(result, sampling, sensitivity, [_checked(result, each) for each in listed])

    def sampling_of(self, other: Result, argument: str) -> Sampling:
        """The weights and clusters of an accompanying result, which may have fewer rows."""
        sampling, ours, theirs = self.sampling, self.result.table.index, other.table.index
        if ours.equals(theirs):
            return sampling
        if not sampling.is_weighted and np.array_equal(sampling.clusters, self.result.owners):
            return read_sampling(other, population=sampling.population)
        if not ours.is_unique or not theirs.isin(ours).all():
            raise ValueError(
                f"With `weights` or `clusters`, each row of `{argument}` must be a row of this "
                "result, under a label that no other row has."
            )
        some = sampling.take(ours.get_indexer(theirs))
        return replace(some, population=some.population and some.cluster_count > 1)


def _check_sensitivity(result: Explanation, sensitivity: object) -> None:
    if not isinstance(sensitivity, Sensitivity):
        raise TypeError(
            "`sensitivity` must be what `explainer.sensitivity(X)` returns, not "
            f"{type(sensitivity).__name__}."
        )
    first = sensitivity.comparison.reference
    if first.players.keys() != result.players.keys() or not _has_outputs_of(first, result):
        raise ValueError(
            "`sensitivity` has other features, outputs or another scale than this result; get "
            "both from the same explainer."
        )


def _checked(result: Explanation, counterfactual: object) -> Counterfactual:
    if not isinstance(counterfactual, Counterfactual):
        raise TypeError(
            "`counterfactuals` must be a list of what `explainer.counterfactual(X, changes)` "
            f"returns, but it holds a {type(counterfactual).__name__}."
        )
    if not _has_outputs_of(counterfactual, result):
        raise ValueError(
            f"In `counterfactuals`, the one with {counterfactual.condition} has other outputs or "
            "another scale than this result; get both from the same explainer."
        )
    return counterfactual


def _has_outputs_of(other: Result, result: Result) -> bool:
    return same_quantity(other, result) and {*result.outputs} <= {*other.outputs}
