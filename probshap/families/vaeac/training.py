"""Train the networks with early stopping, then fine-tune copies under bootstrap weights."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from probshap.common.types import PyTree
from probshap.families.vaeac.column_coding import Examples, NetworkLayout
from probshap.families.vaeac.networks import Networks, loss, noise_size

STEPS_PER_ROUND = 100
_BATCH = 128
_ADAM = optax.chain(optax.clip_by_global_norm(10.0), optax.adam(4e-3))
_VALIDATION_ROWS = 4096
_PATIENCE = 10
# The smallest decrease of the loss, in nats per column, that counts as an improvement.
_MIN_IMPROVEMENT = 0.003


class Trainer:
    """Runs rounds of Adam steps. The weights are averaged over each round to reduce noise."""

    def __init__(
        self, layout: NetworkLayout, examples: Examples, latent: int, rng: np.random.Generator
    ) -> None:
        self.layout, self.examples, self.rng = layout, examples, rng
        self.noise_size = noise_size(layout, latent)

    def train(
        self, networks: Networks, weights: np.ndarray, max_rounds: int
    ) -> tuple[Networks, dict[str, float | bool]]:
        """The networks with the lowest loss on a held-out sixth of the rows, and diagnostics."""
        held_out = self.rng.permutation(len(weights)) < max(len(weights) // 6, 1)
        validation = self._batches(weights * held_out, _VALIDATION_ROWS)
        state, best, best_loss, stale, rounds = _initial_state(networks), networks, np.inf, 0, 0
        while stale < max(_PATIENCE, rounds // 4) and rounds < max_rounds:
            batches = self._batches(weights * ~held_out, STEPS_PER_ROUND, _BATCH)
            networks, state, mean = _train_round(self.layout, networks, state, *batches)
            current = float(_mean_loss(self.layout, mean, *validation)) / len(self.layout.columns)
            stale, rounds = stale + 1, rounds + 1
            if current < best_loss - _MIN_IMPROVEMENT:
                best, best_loss, stale = mean, current, 0
        converged = bool(stale >= _PATIENCE and np.isfinite(best_loss))
        return best, {
            "converged": converged,
            "steps": STEPS_PER_ROUND * rounds,
            "held_out_loss": best_loss,
        }

    def tune(self, networks: Networks, weights: np.ndarray, rounds: int) -> Networks:
        """Continue training under other row weights, and average the later rounds' networks."""
        state, means = _initial_state(networks), []
        for _ in range(rounds):
            batches = self._batches(weights, STEPS_PER_ROUND, _BATCH)
            networks, state, mean = _train_round(self.layout, networks, state, *batches)
            means.append(jax.device_get(mean))
        return jax.tree.map(
            lambda *leaves: np.mean(np.stack(leaves), axis=0), *means[rounds // 3 :]
        )

    def _batches(self, weights: np.ndarray, *shape: int) -> tuple[Examples, np.ndarray]:
        """A systematic resample of the rows in random order, and uniform noise for each row."""
        count, total = np.prod(shape), np.cumsum(weights)
        rows = np.searchsorted(total, (np.arange(count) + self.rng.random()) / count * total[-1])
        noise = self.rng.uniform(1e-6, 1 - 1e-6, (*shape, self.noise_size))
        rows = self.rng.permutation(rows).reshape(shape)
        return Examples(*(part[rows] for part in self.examples)), noise.astype(np.float32)


@partial(jax.jit, static_argnums=0)
def _mean_loss(
    layout: NetworkLayout, networks: Networks, batch: Examples, noise: jax.Array
) -> jax.Array:
    return jax.vmap(partial(loss, networks, layout))(batch, noise).mean()


@jax.jit
def _initial_state(networks: Networks) -> optax.OptState:
    return _ADAM.init(ravel_pytree(networks)[0])


@partial(jax.jit, static_argnums=0)
def _train_round(
    layout: NetworkLayout,
    networks: Networks,
    state: optax.OptState,
    *batches: Examples | np.ndarray,
) -> tuple[Networks, optax.OptState, Networks]:
    """The networks and optimiser state after a round, and the networks' mean over its steps.

    Adam works on one flat vector, which compiles and runs faster than many small arrays.
    """
    start, unravel = ravel_pytree(networks)

    def step(carry: PyTree, batch: PyTree) -> tuple[PyTree, None]:
        flat, state, mean = carry
        gradient = jax.grad(_mean_loss, 1)(layout, unravel(flat), *batch)
        update, state = _ADAM.update(ravel_pytree(gradient)[0], state)
        return (flat + update, state, mean + (flat + update) / STEPS_PER_ROUND), None

    (flat, state, mean), _ = jax.lax.scan(step, (start, state, jnp.zeros_like(start)), batches)
    return unravel(flat), state, unravel(mean)
