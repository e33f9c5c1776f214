"""Train the networks until held-out rows stop improving, then bootstrap copies of them."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from probshap.families.vaeac.column_coding import Examples, NetworkLayout
from probshap.families.vaeac.networks import Networks, loss, noise_size

ROUND = 100
_BATCH = 128
_ADAM = optax.chain(optax.clip_by_global_norm(10.0), optax.adam(4e-3))
_CHECKED_ROWS = 4096
_PATIENCE = 10
# The least gain, in nats for each column, that counts as an improvement.
_GAIN = 0.003


class Trainer:
    """Rounds of Adam steps. Each returns the mean of its weights, which is less noisy."""

    def __init__(
        self, layout: NetworkLayout, examples: Examples, latent: int, rng: np.random.Generator
    ) -> None:
        self.layout, self.examples, self.rng = layout, examples, rng
        self.noise_size = noise_size(layout, latent)

    def train(
        self, networks: Networks, weights: np.ndarray, most_rounds: int
    ) -> tuple[Networks, dict[str, float | bool]]:
        """The best networks by the loss on a sixth of the rows, which are held out."""
        held_out = self.rng.permutation(len(weights)) < max(len(weights) // 6, 1)
        checked = self._batches(weights * held_out, _CHECKED_ROWS)
        state, best, least, stale, rounds = _start(networks), networks, np.inf, 0, 0
        while stale < max(_PATIENCE, rounds // 4) and rounds < most_rounds:
            batches = self._batches(weights * ~held_out, ROUND, _BATCH)
            networks, state, mean = _round(self.layout, networks, state, *batches)
            current = float(_mean_loss(self.layout, mean, *checked)) / len(self.layout.columns)
            stale, rounds = stale + 1, rounds + 1
            if current < least - _GAIN:
                best, least, stale = mean, current, 0
        converged = bool(stale >= _PATIENCE and np.isfinite(least))
        return best, {"converged": converged, "steps": ROUND * rounds, "held_out_loss": least}

    def tune(self, networks: Networks, weights: np.ndarray, rounds: int) -> Networks:
        """Carry on under other weights of the rows, and average over the later rounds."""
        state, means = _start(networks), []
        for _ in range(rounds):
            batches = self._batches(weights, ROUND, _BATCH)
            networks, state, mean = _round(self.layout, networks, state, *batches)
            means.append(jax.device_get(mean))
        return jax.tree.map(lambda *each: np.mean(np.stack(each), axis=0), *means[rounds // 3 :])

    def _batches(self, weights: np.ndarray, *shape: int) -> tuple[Examples, np.ndarray]:
        """Rows as often as their weights ask, in random order, and noise for each."""
        count, total = np.prod(shape), np.cumsum(weights)
        rows = np.searchsorted(total, (np.arange(count) + self.rng.random()) / count * total[-1])
        noise = self.rng.uniform(1e-6, 1 - 1e-6, (*shape, self.noise_size))
        rows = self.rng.permutation(rows).reshape(shape)
        return Examples(*(part[rows] for part in self.examples)), noise.astype(np.float32)


@partial(jax.jit, static_argnums=0)
def _mean_loss(layout: NetworkLayout, networks: Networks, batch: Examples, noise: Any) -> jax.Array:
    return jax.vmap(partial(loss, networks, layout))(batch, noise).mean()


@jax.jit
def _start(networks: Networks) -> Any:
    return _ADAM.init(ravel_pytree(networks)[0])


@partial(jax.jit, static_argnums=0)
def _round(layout: NetworkLayout, networks: Networks, state: Any, *batches: Any) -> Any:
    """Adam works on one flat vector, which compiles and runs faster than many small arrays."""
    start, unravel = ravel_pytree(networks)

    def step(carry: Any, batch: Any) -> Any:
        flat, state, mean = carry
        gradient = jax.grad(_mean_loss, 1)(layout, unravel(flat), *batch)
        update, state = _ADAM.update(ravel_pytree(gradient)[0], state)
        return (flat + update, state, mean + (flat + update) / ROUND), None

    (flat, state, mean), _ = jax.lax.scan(step, (start, state, jnp.zeros_like(start)), batches)
    return unravel(flat), state, unravel(mean)
