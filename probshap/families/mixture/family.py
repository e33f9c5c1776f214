"""The mixture family: choose the model's size, run the Gibbs chains, and check the fit."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from probshap.common.checks import require_count, warn_of
from probshap.common.progress import on_terminal, progress_bar
from probshap.families.base import FeatureModel, require_rows
from probshap.families.mixture import lost_dependence
from probshap.families.mixture.encoding import EncodedRows, MixtureLayout, encode
from probshap.families.mixture.gibbs import GibbsSampler
from probshap.families.mixture.parameters import GibbsState
from probshap.families.mixture.posterior import MixturePosterior
from probshap.families.mixture.stationarity import diagnose
from probshap.tables import Training

# Sweeps are grouped in rounds. After each round, the state is stored and convergence is tested.
_SWEEPS_PER_ROUND = 10
_MIN_ROUNDS = 8
_KEPT_ROUNDS = 4
# A large table warms up on subsets: first this many rows, then twice as many in each round.
_WARM_UP_ROWS = 4096
# The budget for one sweep of all chains over 1,000 rows, in the units of `_sweep_work`. It sets
# the number of chains. A table that exceeds it with the fewest chains gets shorter rounds.
_WORK_BUDGET = 1.8e7
# The number of components is a multiple of this, which suits the vectorised loops.
_COMPONENT_STEP = 8


@dataclass(frozen=True, kw_only=True)
class MixtureFamily:
    """A Bayesian mixture over columns of any type, fitted by Gibbs sampling.

    Within a component the numeric columns are jointly normal, each on its own smooth scale, and
    independent of the categories, point masses and missing cells. In a wide table it can lose the
    dependence between two columns; the fit then gives a `ReliabilityWarning` that names them.

    Parameters
    ----------
    components
        The maximum number of components, rounded up to a multiple of 8. By default 8 to
        64, growing with the rows and shrinking with the numeric columns.
    chains
        Independent chains, whose draws are pooled. By default 4 to 32, fewer for large tables.
    max_sweeps
        Where the chains stop, with a warning, if they are still improving.

    Examples
    --------
    >>> from probshap.families.mixture import MixtureFamily
    >>> MixtureFamily(chains=64)
    MixtureFamily(components=None, chains=64, max_sweeps=400)
    """

    components: int | None = None
    chains: int | None = None
    max_sweeps: int = 400

    def __post_init__(self) -> None:
        if self.components is not None:
            require_count("components", self.components)
        if self.chains is not None:
            require_count("chains", self.chains, least=2)
        require_count("max_sweeps", self.max_sweeps, least=_SWEEPS_PER_ROUND)

    def fit(self, training: Training, seed: int) -> FeatureModel:
        require_rows(training)
        layout, rows = encode(training)
        requested = self.components or _default_components(rows)
        components = _COMPONENT_STEP * ceil(requested / _COMPONENT_STEP)
        affordable_chains = _WORK_BUDGET * max(len(training) / 1000, 1) ** 0.65
        affordable_chains /= _sweep_work(layout, rows, components)
        chains = self.chains or int(np.clip(affordable_chains, 4, 32))
        round_length = int(np.clip(_SWEEPS_PER_ROUND * affordable_chains / 2, 3, _SWEEPS_PER_ROUND))
        sampler = GibbsSampler(layout, rows, chains, components, seed)
        with progress_bar("Fitting the mixture", "sweeps", None if on_terminal() else False) as bar:
            states, convergence = _run_chains(
                sampler, rows, round_length, self.max_sweeps, bar.update
            )
        if not convergence["converged"]:
            caution = (
                f"The mixture was still changing after {convergence['sweeps']} sweeps, so its "
                "intervals may be off. Fit again with "
                f"`family=MixtureFamily(max_sweeps={4 * max(self.max_sweeps, 100)})`."
            )
            warn_of([caution])
        fitted = MixturePosterior(training.schema, layout, sampler.prior, states, convergence)
        samples = fitted.typical_rows(lost_dependence.ROWS, seed)
        lost = lost_dependence.find_lost_dependences(training, samples, layout.margins)
        fitted.misfit = lost_dependence.describe(lost, training.schema.names)
        warn_of(fitted.misfit)
        return fitted


def _default_components(rows: EncodedRows) -> int:
    size, affordable = rows.weights.sum(), 25_000 / max(rows.scores.shape[1], 1) ** 2
    return int(np.clip(min(8.5 * size**0.2, size / 8, affordable), 1, 64))


def _sweep_work(layout: MixtureLayout, rows: EncodedRows, components: int) -> float:
    """A rough count of the operations in one sweep of one chain."""
    (count, width), factors = rows.scores.shape, rows.levels.shape[1]
    per_row = (
        60
        + width**2 / 2
        + components / _COMPONENT_STEP * (width**2 / 2 + 4 * width + 2 * factors + 15)
    )
    per_component = 5000 + 100 * (width**2 + layout.factors.level_start[-1]) + width**3
    patterns = len(np.unique(np.packbits(np.isnan(rows.scores), axis=1), axis=0))
    return count * per_row + components * (
        per_component + patterns * width**3 / 6 / _COMPONENT_STEP
    )


def _run_chains(
    sampler: GibbsSampler,
    rows: EncodedRows,
    round_length: int,
    max_sweeps: int,
    report: Callable[[int], object],
) -> tuple[GibbsState, dict[str, float | bool]]:
    """Run rounds of sweeps until the chains are stationary.

    Returns the states of the last rounds, the latest first, and the diagnostics.
    """
    shuffled = sampler.rng.permutation(len(rows.weights))
    size, min_rounds = _WARM_UP_ROWS, _MIN_ROUNDS
    while size < len(shuffled) / 2:
        sampler.set_data(rows.take(shuffled[:size]))
        sampler.sweep(_SWEEPS_PER_ROUND * _KEPT_ROUNDS if size == _WARM_UP_ROWS else round_length)
        size, min_rounds = 2 * size, _KEPT_ROUNDS + 1

    sampler.set_data(rows.take(shuffled))
    variables = max(rows.scores.shape[1] + rows.levels.shape[1], 1)
    states: list[GibbsState] = []
    densities: list[np.ndarray] = []
    max_rounds = max_sweeps // round_length
    for rounds in range(1, max_rounds + 1):
        densities = [*densities[1 - _KEPT_ROUNDS :], sampler.sweep(round_length)]
        states = [sampler.state, *states[: _KEPT_ROUNDS - 1]]
        report(round_length)
        if rounds >= min(min_rounds, max_rounds):
            diagnostics = diagnose(np.hstack(densities), variables)
            diagnostics["converged"] = rounds >= min_rounds and diagnostics["converged"]
            if diagnostics["converged"]:
                break
    occupied = (sampler.state.moments[..., -1, -1] >= 1).sum(axis=1)
    sizes = {
        "sweeps": round_length * rounds,
        "chains": len(occupied),
        "components": float(occupied.mean()),
    }
    return GibbsState(*map(np.concatenate, zip(*states, strict=True))), diagnostics | sizes
