"""The weights of one game among some of the players."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Stage:
    """Coalitions, the empty one first and the full one last, and the weights on their values.

    Attributes
    ----------
    coalitions
        A mask of coalitions by players.
    weights
        Players by coalitions: the Shapley values are `weights @ values`.
    joining
        Players by coalitions: the probability that this coalition is the one that the player joins.
    joining_variance
        If coalitions were sampled, the weight of each contribution's squared deviation in the
        variance of a mean under `joining`.
    variance
        If coalitions were sampled, the error variance of each Shapley value, as a quadratic
        form in the values: (..., coalitions) -> (..., players).
    """

    coalitions: np.ndarray
    weights: np.ndarray
    joining: np.ndarray
    joining_variance: np.ndarray | None = None
    variance: Callable[[np.ndarray], np.ndarray] | None = None
