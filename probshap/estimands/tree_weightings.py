"""The weightings of a background table under which a tree ensemble's values are found.

The values are linear in the weights of the background's rows. So one pass over the trees serves
every posterior draw, and the contrasts that measure the error of a sampled background.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probshap.engine.games.background_table import RowWeights
from probshap.estimands.tree_model import TreeModel


class Version(NamedTuple):
    """One version of the predictor, and the weightings that go with it.

    Attributes
    ----------
    weights
        (background rows, weightings): those of its draws, and then the contrasts.
    span
        Where they lie among the weightings of all versions.
    base
        The base value under each: (outputs, weightings).
    share, mean
        Its share of the draws, and their mean weighting (background rows, 1).
    """

    model: TreeModel
    weights: np.ndarray
    span: slice
    base: np.ndarray
    share: float
    mean: np.ndarray


class Weightings(NamedTuple):
    """`of_draws` has each draw's weighting, and `of_contrasts` is (versions, replicates)."""

    versions: list[Version]
    of_draws: np.ndarray
    of_contrasts: np.ndarray

    @classmethod
    def of(
        cls, models: Sequence[TreeModel], version_of_draw: np.ndarray, row_weights: RowWeights
    ) -> "Weightings":
        """With a single shift, which is zero, all draws of a version share one weighting."""
        plain, shifts, contrasts = row_weights
        versions, of_draws, of_contrasts, start = [], np.zeros_like(version_of_draw), [], 0
        for number in np.unique(version_of_draw):
            model, chosen = models[number], version_of_draw == number
            drawn, share = plain + (shifts[chosen] if len(shifts) > 1 else shifts), chosen.mean()
            weights = np.ascontiguousarray(np.vstack([drawn, contrasts * share]).T)
            span, mean = slice(start, start + weights.shape[1]), drawn.mean(axis=0)[:, None]
            versions.append(Version(model, weights, span, model.base(weights), share, mean))
            of_draws[chosen] = start + np.arange(len(drawn))
            of_contrasts.append(np.arange(start + len(drawn), span.stop))
            start = span.stop
        return cls(versions, of_draws, np.array(of_contrasts))

    @property
    def total(self) -> int:
        return self.versions[-1].span.stop

    def draws(self, results: np.ndarray) -> np.ndarray:
        """(rows, outputs, weightings, quantities) -> (rows, outputs, draws, quantities)."""
        in_order = np.array_equal(self.of_draws, np.arange(self.total))
        return results if in_order else results[:, :, self.of_draws]

    def sampling_variance(self, results: np.ndarray) -> np.ndarray:
        """The squared error from sampling the background: (rows, outputs, quantities)."""
        return np.square(sum(results[:, :, where] for where in self.of_contrasts)).sum(axis=2)
