"""The Markov chains of one block of samples, as one loop, so that NUTS is compiled once.

A block runs chain after chain, each from a fresh start. The first tunes NUTS. The next two are
monitored, and if all samples share their evidence, the states of these two are the samples.
Otherwise each sample gets a short chain of its own, as long as the monitored ones show is needed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import dual_averaging, welford_covariance

from probshap.programs.conditionals import splitmix
from probshap.programs.conditionals.moves import Glide, glide, jump, sweep
from probshap.programs.conditionals.target import Given, Point, Target

LEAST_BLOCK = 64
LONGEST_SHORT_CHAIN = 40

_SCALE_STEPS, _WARM_UP = 24, 40
_ACCEPTANCE = 0.8
_LONGEST_BURN_IN = 100
_GOOD_START = 4  # Effective particles, from which a chain needs no burn-in.
_MEMORY = 0.02  # What a short chain may still remember of its start.

_start_step, _update_step = dual_averaging()
_start_spread, _update_spread, _ = welford_covariance()


class _Tuning(NamedTuple):
    step: jax.Array
    scale: jax.Array
    averaging: Any
    spread: Any
    steepness: jax.Array


class _Chain(NamedTuple):
    """`rises` counts how often the energy must still rise before the burn-in is over."""

    point: Point
    energy: jax.Array
    rises: jax.Array
    moves: jax.Array
    steps: jax.Array
    caution: jax.Array


class _Block(NamedTuple):
    """`states` holds the monitored chains, then each short chain's end, then a spare row."""

    tuning: _Tuning
    states: jax.Array
    steps: jax.Array
    diverged: jax.Array
    key: jax.Array


def run_chains(
    target: Target, given: Given, u: jax.Array, key: jax.Array
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """A sample for each of a block's evidence, and notes on the monitored chains."""
    size, length = len(u), max(len(u), LEAST_BLOCK)
    moving = target.moving(given)
    split, varies = len(moving.z), given.varies
    tuning = _Tuning(
        jnp.ones(()),
        jnp.ones(split),
        _start_step(jnp.zeros(())),
        _start_spread(split),
        0.0 * moving.z,
    )
    states = jnp.zeros((length + size + 1, split + len(moving.levels) + 1))
    block = _Block(tuning, states, jnp.zeros(()), jnp.zeros(()), splitmix.wrap(key))

    def run(number: jax.Array, carry: tuple[_Block, jax.Array]) -> tuple[_Block, jax.Array]:
        block, short = carry
        short = jax.lax.cond(
            number == 3, lambda: _short_length(block.states[:length]), lambda: short
        )
        steps = jnp.select([number == 0, number < 3], [_WARM_UP, length // 2], short)
        return _run_chain(
            target, given.of(jnp.maximum(number - 3, 0)), block, number, steps, length
        ), short

    chains = given.active.any() * (3 + varies * size)
    block, _ = jax.lax.fori_loop(0, chains, run, (block, jnp.zeros((), int)))
    states = jnp.where(varies, block.states[length:-1], block.states[:size])

    def elements(x: jax.Array, state: jax.Array) -> jax.Array:
        sample = target.elements(given._replace(x=x), Point(state[:split], state[split:-1]))
        return jnp.where(jnp.isfinite(state[-1]), sample, jnp.nan)

    divergences = jnp.full(size, block.diverged / jnp.maximum(block.steps, 1))
    notes = {"trace": block.states[:size], "divergences": divergences}
    return jax.vmap(elements)(given.x, states), notes


def _run_chain(
    target: Target, given: Given, block: _Block, number: jax.Array, steps: jax.Array, length: int
) -> _Block:
    """Start afresh, burn in, and take `steps` further steps."""
    moving, tuning = target.moving(given), number == 0

    def move(carry: tuple[_Chain, _Block]) -> tuple[_Chain, _Block]:
        chain, block = carry
        key, *keys = jax.random.split(block.key, 4)
        fresh = ~jnp.isfinite(chain.energy)
        point, particles, spread = jump(target, given, chain.point, fresh, keys[0])
        if target.discrete:
            point = sweep(target, given, point, keys[1])
        tuned = block.tuning
        tuned = tuned._replace(scale=_unless_flat(spread, tuned.scale, tuning & fresh))
        step = glide(target, given, point, tuned.step * chain.caution, tuned.scale, keys[2])

        good = (particles >= _GOOD_START) & target.weights_are_exact(given)
        rose = jnp.where(moving.z.any(), step.energy > chain.energy, step.energy >= chain.energy)
        rises = jnp.where(fresh, 2 * ~good, jnp.maximum(chain.rises - rose, 0))
        unsettled = (rises > 0) | ~jnp.isfinite(step.energy)
        burning = unsettled & (chain.moves < _LONGEST_BURN_IN)
        # Other evidence than the tuning had can call for a smaller step.
        stuck = burning & ~tuning & (step.acceptance < 0.2) & jnp.isfinite(step.energy)

        state = jnp.concatenate(
            [step.point.z, step.point.levels * moving.levels, step.energy[None]]
        )
        place = jnp.where(number < 3, (number - 1) * steps + chain.steps, length + number - 3)
        kept, count = ~burning & ~tuning, chain.steps + ~burning
        block = _Block(
            jax.lax.cond(tuning, lambda: _tune(tuned, step, count, burning), lambda: tuned),
            block.states.at[jnp.where(kept, place, -1)].set(state),
            block.steps + kept,
            block.diverged + (kept & (step.diverged | unsettled)),
            key,
        )
        caution = jnp.where(stuck, chain.caution / 2, chain.caution)
        return _Chain(step.point, step.energy, rises, chain.moves + 1, count, caution), block

    zero, point = jnp.zeros((), int), jax.tree.map(lambda mask: jnp.zeros(mask.shape), moving)
    chain = _Chain(point, jnp.full((), jnp.inf, float), zero, zero, zero, jnp.ones(()))
    return jax.lax.while_loop(lambda carry: carry[0].steps < steps, move, (chain, block))[1]


def _tune(tuning: _Tuning, step: Glide, count: jax.Array, burning: jax.Array) -> _Tuning:
    """Adapt the step size throughout, and the scales once, midway.

    A scale is the geometric mean of the states' spread and of the inverse gradients', which is
    exact for a normal distribution from any two states.
    """
    valid = jnp.isfinite(step.energy)
    averaging = _update_step(jnp.where(valid, _ACCEPTANCE - step.acceptance, 0), tuning.averaging)
    spread, steepness = jax.tree.map(
        lambda old, new: jnp.where(burning, old, new),
        (tuning.spread, tuning.steepness),
        (_update_spread(step.point.z, tuning.spread), tuning.steepness + step.gradient**2),
    )
    midway = ~burning & (count == _SCALE_STEPS)
    scale = _unless_flat((spread[1] / steepness) ** 0.25, tuning.scale, midway)
    restart = _start_step(jnp.zeros(()))
    averaging = jax.tree.map(lambda new, old: jnp.where(midway, new, old), restart, averaging)
    size = jnp.exp(jnp.where(count == _WARM_UP, averaging[1], averaging[0]))
    return _Tuning(jnp.minimum(size, 2), scale, averaging, spread, steepness)


def _unless_flat(new: jax.Array, old: jax.Array, when: jax.Array) -> jax.Array:
    return jnp.where(when & jnp.isfinite(new) & (new > 0), new, old)


def _short_length(states: jax.Array) -> jax.Array:
    """The steps after which the slowest coordinate has forgotten its start."""
    states = states - states.mean(axis=0)
    variance = jnp.square(states).sum(axis=0)
    memory = (states[1:] * states[:-1]).sum(axis=0) / jnp.where(variance > 0, variance, 1)
    steps = jnp.log(_MEMORY) / jnp.log(jnp.clip(jnp.nan_to_num(memory.max()), 0.2, 0.99))
    return jnp.minimum(jnp.ceil(steps), LONGEST_SHORT_CHAIN).astype(int)
