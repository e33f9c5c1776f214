"""One Markov chain, which alternates numpyro's NUTS with resampling and Gibbs steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import ParamInfo

from probshap.programs.conditionals.moves import gibbs_step, isir_step
from probshap.programs.conditionals.target import Evidence, Point, Target

_WARM_UP, _DISCRETE_WARM_UP = 100, 20
_BURN_IN = 10  # After a start whose weights were only approximate.
_TREE_DEPTH = 9
_MOST_ATTEMPTS = 100  # To find a start that the model allows.
_GOOD_START = 4  # With this many effective particles, a chain reuses the pilot's warm-up.


class Tuning(NamedTuple):
    """NUTS's step size, and the unit of each coordinate. Before any warm-up, units are zero."""

    step_size: jax.Array
    units: jax.Array

    @classmethod
    def untuned(cls, size: int) -> "Tuning":
        return cls(jnp.ones(()), jnp.zeros(size))


class ChainSettings(NamedTuple):
    """How to run a chain: it keeps `length` states, one after every `thinning` steps."""

    length: jax.Array
    thinning: jax.Array
    tuning: Tuning
    warm_up: jax.Array


class Chain(NamedTuple):
    """A state holds the continuous coordinates, the discrete ones, and the energy.

    The energy is infinite if the evidence is impossible. `steps` and `divergences` count what
    came after the warm-up.
    """

    states: jax.Array
    tuning: Tuning
    steps: jax.Array
    divergences: jax.Array


class _Progress(NamedTuple):
    """`fresh` holds until a possible start is found. `steps` come after the warm-up."""

    point: Point
    nuts: HMCState
    units: jax.Array
    states: jax.Array
    fresh: jax.Array
    turns: jax.Array
    steps: jax.Array
    divergences: jax.Array


def run_chain(
    target: Target, given: Evidence, run: ChainSettings, room: int, key: jax.Array
) -> Chain:
    """A chain from a fresh start, with `room` for that many states.

    Each turn resamples, and then makes one local move. The first turn finds the start, and makes
    the moves of the warm-up instead: if `run` says so, or if the start is a poor sample of the
    target, since evidence so unlikely may also call for other tuning.
    """
    moving, local = target.moving(given), _LocalMoves(target, given)
    burn_in = jnp.where(target.weights_are_exact(given), 0, _BURN_IN)

    def turn(now: _Progress) -> _Progress:
        found = isir_step(target, given, now.point, now.fresh, jax.random.fold_in(key, now.turns))
        spread = jnp.where(jnp.isfinite(found.spread) & (found.spread > 0), found.spread, 1)
        fresh = now.fresh & (found.particles == 0)
        units = jnp.where(fresh | (now.units > 0), now.units, spread)

        warming = now.fresh & ~fresh & (run.warm_up | (found.particles < _GOOD_START))
        first = jnp.where(warming, 0, local.warm_up)
        stop = local.warm_up + jnp.where(now.fresh, burn_in * ~fresh, 1)
        point, nuts = local.run(found.point, now.nuts, units, first, stop)

        energy = jnp.where(fresh, jnp.inf, nuts.potential_energy)
        state = jnp.hstack([point.z, point.levels * moving.levels, energy])
        states = now.states.at[now.steps // run.thinning].set(state)
        counts = now.steps + ~now.fresh, now.divergences + (~now.fresh & nuts.diverging)
        return _Progress(point, nuts, units, states, fresh, now.turns + 1, *counts)

    def unfinished(now: _Progress) -> jax.Array:
        sampling = now.steps < run.length * run.thinning
        return jnp.where(now.fresh, now.turns < _MOST_ATTEMPTS, sampling)

    point, zero = jax.tree.map(lambda mask: jnp.zeros(mask.shape), moving), jnp.zeros((), int)
    nuts = local.start(point, run.tuning.step_size, key)
    states = jnp.full((room, len(moving.z) + len(moving.levels) + 1), jnp.inf, float)
    start = _Progress(point, nuts, run.tuning.units, states, jnp.array(True), zero + 1, zero, zero)
    end = jax.lax.while_loop(unfinished, turn, start)
    adapted = end.nuts.adapt_state
    tuning = Tuning(adapted.step_size, end.units * jnp.sqrt(adapted.inverse_mass_matrix))
    return Chain(end.states, tuning, end.steps, end.divergences)


class _LocalMoves:
    """A Gibbs step on the discrete coordinates, then numpyro's NUTS on the continuous ones.

    NUTS sees coordinates in `units`, since its warm-up takes them to be of about unit scale.
    """

    def __init__(self, target: Target, given: Evidence) -> None:
        self.target, self.given, self.moving = target, given, target.moving(given).z
        self.warm_up = _WARM_UP if target.continuous else _DISCRETE_WARM_UP
        self._init, self._sample = hmc(potential_fn_gen=self._potential, algo="NUTS")

    def start(self, point: Point, step_size: jax.Array, key: jax.Array) -> HMCState:
        """Each move sets the position, its energy and its gradient anew."""
        state = self._init(
            ParamInfo(point.z, jnp.zeros(()), point.z),
            self.warm_up,
            step_size=step_size,
            max_tree_depth=_TREE_DEPTH,
            model_args=(point.levels, 1.0),
            rng_key=jax.random.fold_in(key, 0),
        )
        # The warm-up needs no key of its own, as it does not search for a first step size.
        adapt_state = state.adapt_state._replace(rng_key=None)
        return state._replace(energy=jnp.zeros(()), adapt_state=adapt_state)

    def run(
        self, point: Point, state: HMCState, units: jax.Array, first: Any, stop: Any
    ) -> tuple[Point, HMCState]:
        """The moves with these numbers. numpyro adapts in those below `warm_up`."""

        def move(number: jax.Array, carry: tuple[Point, HMCState]) -> tuple[Point, HMCState]:
            point, state = carry
            key, for_gibbs, for_momentum = jax.random.split(state.rng_key, 3)
            if self.target.discrete:
                point = gibbs_step(self.target, self.given, point, for_gibbs)
            state = state._replace(i=number, rng_key=key)
            if not self.target.continuous:
                return point, state._replace(potential_energy=self.target.energy(self.given, point))
            return self._nuts_step(point, state, units, for_momentum)

        return jax.lax.fori_loop(first, stop, move, (point, state))

    def _nuts_step(
        self, point: Point, state: HMCState, units: jax.Array, key: jax.Array
    ) -> tuple[Point, HMCState]:
        z = point.z / units
        energy, gradient = jax.value_and_grad(self._potential(point.levels, units))(z)
        # Known coordinates get no momentum, and so stay where they are.
        momentum = jax.random.normal(key, z.shape) * state.adapt_state.mass_matrix_sqrt
        state = state._replace(
            z=z, potential_energy=energy, z_grad=gradient, r=jnp.where(self.moving, momentum, 0)
        )
        state = self._sample(state, model_args=(point.levels, units))._replace(r=None)
        return point._replace(z=state.z * units), state

    def _potential(self, levels: jax.Array, units: Any) -> Callable[[jax.Array], jax.Array]:
        def energy(z: jax.Array) -> jax.Array:
            point = Point(jnp.where(self.moving, z * units, 0), levels)
            return self.target.energy(self.given, point)

        return energy
