"""Shapley values with the interaction value of each pair of players."""

from dataclasses import dataclass, replace

import numpy as np

from probshap.engine import Estimand, Job, Plan, Setting
from probshap.engine.denoise import denoise
from probshap.estimands.interaction_plans import plan_interactions
from probshap.estimands.shapley import Shapley
from probshap.weights.interaction_index import cell_count, cell_numbers

MAX_PLAYERS = 1000
MAX_SAMPLED_PLAYERS = 128
"""The limit wherever coalitions are evaluated, which is for all but exact tree ensembles."""

_DENOISING_ROUNDS = 4


def with_interactions(job: Job) -> Job:
    """The job with the matrix of interactions as further quantities."""
    assert isinstance(job.estimand, Shapley)
    if any(case.before is not None and case.before.any() for case in job.cases):
        raise ValueError(
            "`interactions=True` is not defined with `asymmetric=True`: an interaction compares "
            "each of two features with and without the other, and no allowed order has an effect "
            "without its cause. Make an explainer with `asymmetric=False`."
        )
    _require_at_most(job.estimand.players, MAX_PLAYERS)
    return replace(job, estimand=WithInteractions(job.estimand))


def _require_at_most(players: int, limit: int) -> None:
    if players > limit:
        raise ValueError(
            f"`interactions=True` takes at most {limit:,} features here, not {players:,}, which "
            f"make {cell_count(players - 1):,} pairs. Use `groups` to join some of them."
        )


@dataclass(frozen=True, eq=False)
class WithInteractions(Estimand):
    """The quantities of `shapley`, and then the cells of the interaction matrix.

    The cells are the upper triangle with its diagonal, in the result's order of the players. Half
    of a pair's index is off the diagonal, and the rest of each value is on it.
    """

    shapley: Shapley

    @property
    def players(self) -> int:  # type: ignore[override]
        return self.shapley.players

    @property
    def quantities(self) -> int:  # type: ignore[override]
        return self.shapley.quantities + cell_count(self.players)

    def plan(self, setting: Setting) -> Plan:
        _require_at_most(self.players, MAX_SAMPLED_PLAYERS)
        return plan_interactions(self.shapley, setting)

    def denoise(self, draws: np.ndarray, noise: np.ndarray) -> np.ndarray:
        if not noise.any():
            return draws
        first, rest = np.s_[..., : self.shapley.quantities], np.s_[..., self.shapley.quantities :]
        values = self.shapley.denoise(draws[first], noise[first])
        cells = _denoise_cells(draws[rest], noise[rest], values[..., : self.players])
        return np.concatenate([values, cells], axis=-1)


def _denoise_cells(cells: np.ndarray, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Shrink the cells' draws, while each line of the matrix keeps adding up to its value.

    It alternates between scaling each cell to its variance without noise, and the smallest change
    that restores the sums. That change falls mostly on the noisy cells.
    """
    players = values.shape[-1]
    numbers, (first, second) = cell_numbers(players), np.triu_indices(players)
    mean = cells.mean(axis=2, keepdims=True)
    deviations = denoise(cells, noise) - mean
    target = deviations.std(axis=2, keepdims=True)
    line_totals = values - mean[..., numbers].sum(axis=-1)

    freedom = np.sqrt(noise)[:, :, None] * target
    normal = freedom[:, :, 0][..., numbers]
    normal[..., range(players), range(players)] = normal.sum(axis=-1)
    inverse = np.linalg.pinv(normal, rcond=1e-12, hermitian=True)
    for _ in range(_DENOISING_ROUNDS):
        sd = deviations.std(axis=2, keepdims=True)
        deviations *= np.divide(target, sd, np.ones_like(sd), where=sd > 0)
        multipliers = (line_totals - deviations[..., numbers].sum(axis=-1)) @ inverse
        both = multipliers[..., first] + np.where(first == second, 0, multipliers[..., second])
        deviations += freedom * both
    deviations[..., numbers.diagonal()] += line_totals - deviations[..., numbers].sum(axis=-1)
    return mean + deviations
