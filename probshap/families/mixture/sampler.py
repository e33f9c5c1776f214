"""Blocked Gibbs sampling of the mixture, in many short chains that advance together."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.random import Generator

from probshap.families.mixture.allocation import Randomness, Tallies, allocate
from probshap.families.mixture.components import Mixtures, Workspace, components_last
from probshap.families.mixture.layout import Encoded, Layout
from probshap.families.mixture.parameters import Prior, State, update

# Each chain weighs the rows by random numbers of mean 1 and this variance (1 would be the Bayesian
# bootstrap). A mixture only approximates, and without them its intervals cover too little.
_BAGGING = 0.3
_ROWS_WORTH_THREADS = 4000


class Sampler:
    """Chains in progress, on the rows last given to `meet`."""

    def __init__(
        self, layout: Layout, rows: Encoded, chains: int, components: int, seed: int
    ) -> None:
        self.rng, *self._own_rngs = np.random.default_rng(seed).spawn(chains + 1)
        self.prior = Prior.of(layout, rows, components)
        self.state, self._mixtures = _start(self.prior, rows, chains, components, self.rng)

    def meet(self, rows: Encoded) -> None:
        inside = np.clip(rows.scores[:, rows.rounded], *np.moveaxis(rows.stretches, -1, 0))
        self._unrounded = [inside.copy() for _ in self._own_rngs]
        self._gaps = np.count_nonzero(np.isnan(rows.scores))
        # A row's weights average 1 over the chains, so they widen the posterior but do not move it.
        shares = self.rng.standard_gamma(1 / _BAGGING, (len(self._own_rngs), len(inside)))
        shares /= shares.mean(axis=0)
        # Uneven weights are worth fewer rows. Else their noise would pass for unlike components.
        self._weights = rows.weights * shares / np.square(shares).mean()
        self._rows = [rows._replace(weights=weights) for weights in self._weights]

    def sweep(self, count: int) -> np.ndarray:
        """Advance, and return the log likelihood per row, for each sweep and chain."""
        fits = []
        for _ in range(count):
            tallies = self._tally()
            state = self.state._replace(moments=tallies.moments, counts=tallies.levels)
            self.state, self._mixtures = update(self.prior, state, self.rng)
            fits.append(tallies.likelihood / self._weights.sum(axis=1))
        return np.array(fits)

    def _tally(self) -> Tallies:
        """Give every row a component, in every chain."""
        state, mixtures = self.state, components_last(self._mixtures)
        chains, components, width = state.mean.shape
        tallies = Tallies(*map(np.zeros, (state.moments.shape, state.counts.shape, chains)))

        def run(part: np.ndarray) -> None:
            scratch = np.ones(width + 1), Workspace.sized(width, components, np.zeros(width))
            for chain in part:
                rows, random = (self._rows[chain], self._unrounded[chain]), self._randomness(chain)
                allocate(mixtures, state.precision[chain], chain, *rows, random, tallies, *scratch)

        if self._weights.shape[1] < _ROWS_WORTH_THREADS:
            run(np.arange(chains))
        else:
            threads = min(chains, os.cpu_count() or 1)
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(run, np.array_split(np.arange(chains), threads)))
        tallies.moments[...] += np.tril(tallies.moments, -1).mT
        return tallies

    def _randomness(self, chain: int) -> Randomness:
        rng, shape = self._own_rngs[chain], self._unrounded[chain].shape
        return Randomness(
            rng.random(shape[0]),
            rng.standard_normal(self._gaps),
            rng.standard_exponential(shape),
            rng.random(shape),
        )


def _start(
    prior: Prior, rows: Encoded, chains: int, components: int, rng: Generator
) -> tuple[State, Mixtures]:
    """Components around rows picked at random."""
    width, levels, size = len(prior.cov), prior.level_start[-1], rows.weights.sum()
    picked = rng.choice(len(rows.weights), (chains, components), p=rows.weights / size)
    totals = np.bincount(rows.levels.ravel(), rows.weights.repeat(rows.levels.shape[1]), levels)
    base = np.tile(prior.normalised(totals), (chains, 1))
    chances = np.repeat(base[:, None], components, axis=1)
    np.put_along_axis(chances, rows.levels[picked], 1.0, axis=2)
    # Gibbs sampling widens components far more readily than it splits them, so they start narrow
    # wherever they have the rows to widen quickly.
    shape = prior.cov / (100 if size >= 2 * components * width else 2)
    state = State(
        moments=np.zeros((chains, components, width + 1, width + 1)),
        counts=np.zeros((chains, components, levels)),
        mean=np.nan_to_num(rows.scores[picked]),
        precision=np.tile(np.linalg.inv(shape), (chains, components, 1, 1)),
        shape=np.tile(shape, (chains, 1, 1)),
        freedom=np.full(chains, 2.0 * width + 4),
        base=base,
        strength=np.tile(np.diff(prior.level_start).astype(float), (chains, 1)),
    )
    weight = np.full((chains, components), 1 / components)
    cov = np.tile(shape, (chains, components, 1, 1))
    return state, Mixtures(weight, state.mean, cov, prior.normalised(chances))
