"""The Markov chains of one block of samples, each from a fresh start.

A pilot chain warms up and shows how much to thin. Two monitored chains follow, and if all samples
share their evidence, the states of these two are the samples. Otherwise each sample is the end of
a separate short chain, whose length follows from the monitored chains' autocorrelation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from probshap.common.arithmetic import ceil_div
from probshap.programs.conditionals.nuts import Chain, ChainSettings, Tuning, run_chain
from probshap.programs.conditionals.target import Evidence, Point, Target

LEAST_BLOCK = 64
MONITORED = 2

_PILOT_LENGTH = LEAST_BLOCK // MONITORED
_MOST_THINNING, _LONGEST_SHORT_CHAIN = 16, 40
# The autocorrelation that may be left between kept states, and between a short chain's ends.
_KEPT_AUTOCORRELATION, _END_AUTOCORRELATION = 0.3, 0.02


class _BlockChains(NamedTuple):
    """The chains so far, and how to `run` the next. `monitored` is (states, chains, ...)."""

    run: ChainSettings
    monitored: jax.Array
    ends: jax.Array
    steps: jax.Array
    divergences: jax.Array


def run_chains(
    target: Target, given: Evidence, u: jax.Array, key: jax.Array
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """A sample for each of a block's evidence, and notes on the chains.

    All chains are turns of one loop, so that NUTS is compiled once.
    """
    size, length = len(u), max(ceil_div(len(u), MONITORED), _PILOT_LENGTH)
    moving = target.moving(given)
    split, width = len(moving.z), len(moving.z) + len(moving.levels) + 1
    # NUTS splits its key at every leapfrog step, and this generator is the quickest to compile.
    key = jax.random.fold_in(jax.random.wrap_key_data(key[:1], impl="philox2x32"), key[1])

    def run_next(number: jax.Array, block: _BlockChains) -> _BlockChains:
        sample = jnp.maximum(number - 1 - MONITORED, 0)
        chain = run_chain(
            target, given.of(sample), block.run, length, jax.random.fold_in(key, number)
        )
        stages = [
            lambda: _after_pilot(block, chain),
            lambda: _after_monitored(_counted(block, chain), chain, number - 1),
            lambda: _after_short(_counted(block, chain), chain, sample),
        ]
        return jax.lax.switch(jnp.searchsorted(jnp.array([0, MONITORED]), number), stages)

    zero = jnp.zeros((), int)
    pilot = ChainSettings(zero + _PILOT_LENGTH, zero + 1, Tuning.untuned(split), jnp.array(True))
    monitored, ends = jnp.zeros((length, MONITORED, width)), jnp.zeros((size, width))
    count = given.active.any() * (1 + MONITORED + given.varies * size)
    block = jax.lax.fori_loop(0, count, run_next, _BlockChains(pilot, monitored, ends, zero, zero))
    trace = block.monitored.reshape(-1, width)[:size]

    def elements(x: jax.Array, state: jax.Array) -> jax.Array:
        sample = target.elements(given._replace(x=x), Point(state[:split], state[split:-1]))
        return jnp.where(jnp.isfinite(state[-1]), sample, jnp.nan)

    samples = jax.vmap(elements)(given.x, jnp.where(given.varies, block.ends, trace))
    divergences = jnp.full(size, block.divergences / jnp.maximum(block.steps, 1))
    return samples, {"trace": trace, "divergences": divergences}


def _after_pilot(block: _BlockChains, pilot: Chain) -> _BlockChains:
    """Set the thinning. The pilot is discarded, since samples that chose it would be biased."""
    thinning = _steps_to_decorrelate(
        pilot.states[:_PILOT_LENGTH, None], _KEPT_AUTOCORRELATION, _MOST_THINNING
    )
    length = jnp.full_like(thinning, len(block.monitored))
    return block._replace(run=ChainSettings(length, thinning, pilot.tuning, jnp.array(False)))


def _after_monitored(block: _BlockChains, chain: Chain, number: jax.Array) -> _BlockChains:
    monitored = block.monitored.at[:, number].set(chain.states)
    steps = (
        _steps_to_decorrelate(monitored, _END_AUTOCORRELATION, _LONGEST_SHORT_CHAIN)
        * block.run.thinning
    )
    short = block.run._replace(length=jnp.ones_like(steps), thinning=steps)
    run = jax.lax.cond(number == MONITORED - 1, lambda: short, lambda: block.run)
    return block._replace(run=run, monitored=monitored)


def _after_short(block: _BlockChains, chain: Chain, sample: jax.Array) -> _BlockChains:
    return block._replace(ends=block.ends.at[sample].set(chain.states[0]))


def _counted(block: _BlockChains, chain: Chain) -> _BlockChains:
    divergences = block.divergences + chain.divergences
    return block._replace(steps=block.steps + chain.steps, divergences=divergences)


def _steps_to_decorrelate(states: jax.Array, level: float, most: int) -> jax.Array:
    """The steps after which the slowest coordinate's autocorrelation has fallen to `level`.

    It is taken to be at least 0.2 at one step, which so few states cannot tell from zero.
    """
    states = states - states.mean(axis=(0, 1))
    variance = jnp.square(states).sum(axis=(0, 1))
    lag_one = (states[1:] * states[:-1]).sum(axis=(0, 1)) / jnp.where(variance > 0, variance, 1)
    steps = jnp.log(level) / jnp.log(jnp.clip(jnp.nan_to_num(lag_one.max()), 0.2, 0.99))
    return jnp.minimum(jnp.ceil(steps), most).astype(int)
