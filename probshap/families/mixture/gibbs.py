"""Blocked Gibbs sampling of the mixture, in many short chains that advance together."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.random import Generator

from probshap.families.mixture.assignment import assign_rows
from probshap.families.mixture.components import Mixtures, components_last
from probshap.families.mixture.encoding import EncodedRows, MixtureLayout
from probshap.families.mixture.parameters import GibbsState, MixturePrior, update

# Each chain gives the rows random weights of mean 1 and this variance (1 would be the Bayesian
# bootstrap). A mixture is only an approximation, and its intervals would be too narrow otherwise.
_BAGGING_VARIANCE = 0.3
_ROWS_WORTH_THREADS = 4000


class GibbsSampler:
    """Parallel Gibbs chains, which run on the rows last passed to `set_data`."""

    def __init__(
        self, layout: MixtureLayout, rows: EncodedRows, chains: int, components: int, seed: int
    ) -> None:
        self.rng, *self._chain_rngs = np.random.default_rng(seed).spawn(chains + 1)
        self.prior = MixturePrior.of(layout, rows, components)
        self.state, self._mixtures = _initial_state(self.prior, rows, chains, components, self.rng)

    def set_data(self, rows: EncodedRows) -> None:
        inside = np.clip(rows.scores[:, rows.rounded], *np.moveaxis(rows.intervals, -1, 0))
        self._latent = [inside.copy() for _ in self._chain_rngs]
        # A row's weights average 1 over the chains, so they widen the posterior but do not move it.
        shares = self.rng.standard_gamma(
            1 / _BAGGING_VARIANCE, (len(self._chain_rngs), len(inside))
        )
        shares /= shares.mean(axis=0)
        # Rescale to the effective sample size, or the weights' noise would look like structure.
        weights = rows.weights * shares / np.square(shares).mean()
        self._rows = [rows._replace(weights=chain_weights) for chain_weights in weights]

    def sweep(self, count: int) -> np.ndarray:
        """Run `count` sweeps, and return the rows' mean log density: (chains, sweeps)."""
        threaded = len(self._rows[0].weights) >= _ROWS_WORTH_THREADS
        chains, densities = range(len(self._rows)), []
        with ThreadPoolExecutor(min(len(chains), os.cpu_count() or 1)) as pool:
            for _ in range(count):
                task = partial(self._assign_rows, components_last(self._mixtures))
                statistics = (pool.map if threaded else map)(task, chains)
                moments, counts, density = map(np.array, zip(*statistics, strict=True))
                state = self.state._replace(moments=moments, counts=counts)
                self.state, self._mixtures = update(self.prior, state, self.rng)
                densities.append(density)
        return np.transpose(densities)

    def _assign_rows(self, mixtures: Mixtures, chain: int) -> tuple[np.ndarray, np.ndarray, float]:
        mixture, precision = Mixtures(*(p[chain] for p in mixtures)), self.state.precision[chain]
        rows, latent = self._rows[chain], self._latent[chain]
        return assign_rows(mixture, precision, rows, latent, self._chain_rngs[chain])


def _initial_state(
    prior: MixturePrior, rows: EncodedRows, chains: int, components: int, rng: Generator
) -> tuple[GibbsState, Mixtures]:
    """Centre the components on randomly chosen rows."""
    width, levels, size = len(prior.cov), prior.level_start[-1], rows.weights.sum()
    picked = rng.choice(len(rows.weights), (chains, components), p=rows.weights / size)
    totals = np.bincount(rows.levels.ravel(), rows.weights.repeat(rows.levels.shape[1]), levels)
    base = np.tile(prior.normalised(totals), (chains, 1))
    probabilities = np.repeat(base[:, None], components, axis=1)
    np.put_along_axis(probabilities, rows.levels[picked], 1.0, axis=2)
    # Gibbs sampling widens components far more readily than it splits them, so they start narrow
    # if there are enough rows to widen them quickly.
    shape = prior.cov / (100 if size >= 2 * components * width else 2)
    state = GibbsState(
        moments=np.zeros((chains, components, width + 1, width + 1)),
        counts=np.zeros((chains, components, levels)),
        mean=np.nan_to_num(rows.scores[picked]),
        precision=np.tile(np.linalg.inv(shape), (chains, components, 1, 1)),
        shape=np.tile(shape, (chains, 1, 1)),
        df=np.full(chains, 2.0 * width + 4),
        base=base,
        strength=np.tile(np.diff(prior.level_start).astype(float), (chains, 1)),
    )
    weight = np.full((chains, components), 1 / components)
    cov = np.tile(shape, (chains, components, 1, 1))
    return state, Mixtures(weight, state.mean, cov, prior.normalised(probabilities))
