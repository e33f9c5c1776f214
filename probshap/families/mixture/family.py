"""Fit the mixture: how large, with how many chains and sweeps, and what it has missed."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from probshap.common.checks import require_count, warn_of
from probshap.common.progress import on_terminal, progress_bar
from probshap.families.base import FeatureModel, require_rows
from probshap.families.mixture import lost_dependence
from probshap.families.mixture.encoding import Encoded, MixtureLayout, encode
from probshap.families.mixture.gibbs import GibbsSampler
from probshap.families.mixture.parameters import State
from probshap.families.mixture.posterior import MixturePosterior
from probshap.families.mixture.stationarity import diagnose
from probshap.tables import Training

# Sweeps come in rounds. Each round ends with a state that may be kept, and a test of convergence.
_ROUND = 10
_LEAST_ROUNDS = 8
_KEPT_ROUNDS = 4
# A large table warms up on subsets: first this many rows, then twice as many in each round.
_FIRST_ROWS = 4096
# The budget for one sweep of all chains over 1,000 rows, in the units of `_sweep_work`. It sets
# the number of chains. A table that exceeds it with the fewest chains gets shorter rounds.
_WORK = 1.8e7
# Components come in multiples of this, which the compiled loops take in one step.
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
        The most components that a draw can use, rounded up to a multiple of 8. By default 8 to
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
        require_count("max_sweeps", self.max_sweeps, least=_ROUND)

    def fit(self, training: Training, seed: int) -> FeatureModel:
        require_rows(training)
        layout, rows = encode(training)
        components = _COMPONENT_STEP * ceil(
            (self.components or _components(rows)) / _COMPONENT_STEP
        )
        affordable = _WORK * max(len(training) / 1000, 1) ** 0.65
        affordable /= _sweep_work(layout, rows, components)
        chains = self.chains or int(np.clip(affordable, 4, 32))
        length = int(np.clip(_ROUND * affordable / 2, 3, _ROUND))
        sampler = GibbsSampler(layout, rows, chains, components, seed)
        with progress_bar("Fitting the mixture", "sweeps", None if on_terminal() else False) as bar:
            states, convergence = _run(sampler, rows, length, self.max_sweeps, bar.update)
        if not convergence["converged"]:
            more = f"`family=MixtureFamily(max_sweeps={4 * max(self.max_sweeps, 100)})`"
            changing = f"The mixture was still changing after {convergence['sweeps']} sweeps"
            warn_of([f"{changing}, so its intervals may be off. Fit again with {more}."])
        fitted = MixturePosterior(training.schema, layout, sampler.prior, states, convergence)
        samples = fitted.typical_rows(lost_dependence.ROWS, seed)
        losses = lost_dependence.find_losses(training, samples, layout.margins)
        fitted.misfit = lost_dependence.describe(losses, training.schema.names)
        warn_of(fitted.misfit)
        return fitted


def _components(rows: Encoded) -> int:
    size, affordable = rows.weights.sum(), 25_000 / max(rows.scores.shape[1], 1) ** 2
    return int(np.clip(min(8.5 * size**0.2, size / 8, affordable), 1, 64))


def _sweep_work(layout: MixtureLayout, rows: Encoded, components: int) -> float:
    """Roughly the arithmetic in one sweep of one chain."""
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


def _run(
    sampler: GibbsSampler,
    rows: Encoded,
    length: int,
    max_sweeps: int,
    report: Callable[[int], object],
) -> tuple[State, dict[str, float | bool]]:
    """Sweep, in rounds of this length, until the chains are stationary.

    Returns the last rounds' states, the latest first.
    """
    shuffled = sampler.rng.permutation(len(rows.weights))
    size, least = _FIRST_ROWS, _LEAST_ROUNDS
    while size < len(shuffled) / 2:
        sampler.set_data(rows.take(shuffled[:size]))
        sampler.sweep(_ROUND * _KEPT_ROUNDS if size == _FIRST_ROWS else length)
        size, least = 2 * size, _KEPT_ROUNDS + 1

    sampler.set_data(rows.take(shuffled))
    variables = max(rows.scores.shape[1] + rows.levels.shape[1], 1)
    states: list[State] = []
    densities: list[np.ndarray] = []
    most = max_sweeps // length
    for rounds in range(1, most + 1):
        densities = [*densities[1 - _KEPT_ROUNDS :], sampler.sweep(length)]
        states = [sampler.state, *states[: _KEPT_ROUNDS - 1]]
        report(length)
        if rounds >= min(least, most):
            figures = diagnose(np.hstack(densities), variables)
            figures["converged"] = rounds >= least and figures["converged"]
            if figures["converged"]:
                break
    used = (sampler.state.moments[..., -1, -1] >= 1).sum(axis=1)
    sizes = {"sweeps": length * rounds, "chains": len(used), "components": float(used.mean())}
    return State(*map(np.concatenate, zip(*states, strict=True))), figures | sizes
