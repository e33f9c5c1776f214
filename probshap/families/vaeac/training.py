"""Train the networks until held-out rows stop improving, then bootstrap copies of them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from probshap.families.vaeac.coding import Coding, Examples
from probshap.families.vaeac.networks import Networks, loss, noise_size

ROUND = 100
_BATCH = 128
_RATE = 4e-3
_CHECKED_ROWS = 4096
_PATIENCE = 10
# The least gain, in nats for each column, that counts as an improvement.
_GAIN = 0.003


class Trainer:
    """Rounds of Adam steps. Each returns the mean of its weights, which is less noisy."""

    def __init__(
        self, coding: Coding, examples: Examples, latent: int, rng: np.random.Generator
    ) -> None:
        self.coding, self.examples, self.rng = coding, jax.device_put(examples), rng
        self.noise_size = noise_size(coding, latent)
        self.adam = optax.chain(optax.clip_by_global_norm(10.0), optax.adam(_RATE))
        self._loss, self._round = jax.jit(self._mean_loss), jax.jit(self._steps)

    def train(
        self, networks: Networks, weights: np.ndarray, most_rounds: int
    ) -> tuple[Networks, dict[str, float | bool]]:
        """The best networks by the loss on a sixth of the rows, which are held out."""
        held_out = self.rng.permutation(len(weights)) < max(len(weights) // 6, 1)
        checked = self._batches(weights * held_out, _CHECKED_ROWS)
        state, best, least, stale, rounds = self.adam.init(networks), networks, np.inf, 0, 0
        while stale < max(_PATIENCE, rounds // 4) and rounds < most_rounds:
            batches = self._batches(weights * ~held_out, ROUND, _BATCH)
            networks, state, mean = self._round(networks, state, self.examples, *batches)
            current = float(self._loss(mean, self.examples, *checked)) / len(self.coding.columns)
            stale, rounds = stale + 1, rounds + 1
            if current < least - _GAIN:
                best, least, stale = mean, current, 0
        converged = bool(stale >= _PATIENCE and np.isfinite(least))
        return best, {"converged": converged, "steps": ROUND * rounds, "held_out_loss": least}

    def tune(self, networks: Networks, weights: np.ndarray, rounds: int) -> Networks:
        """Carry on under other weights of the rows, and average over the later rounds."""
        state, means = self.adam.init(networks), []
        for _ in range(rounds):
            batches = self._batches(weights, ROUND, _BATCH)
            networks, state, mean = self._round(networks, state, self.examples, *batches)
            means.append(jax.device_get(mean))
        return jax.tree.map(lambda *each: np.mean(np.stack(each), axis=0), *means[rounds // 3 :])

    def _batches(self, weights: np.ndarray, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows as often as their weights ask, in random order, and noise for each."""
        count, total = np.prod(shape), np.cumsum(weights)
        rows = np.searchsorted(total, (np.arange(count) + self.rng.random()) / count * total[-1])
        noise = self.rng.uniform(1e-6, 1 - 1e-6, (*shape, self.noise_size))
        return self.rng.permutation(rows).reshape(shape), noise.astype(np.float32)

    def _mean_loss(self, networks: Networks, examples: Examples, rows: Any, noise: Any) -> Any:
        batch = jax.tree.map(lambda part: part[rows], examples)
        return jax.vmap(lambda row, u: loss(networks, self.coding, row, u))(batch, noise).mean()

    def _steps(self, networks: Networks, state: Any, examples: Examples, *batches: Any) -> Any:
        def step(carry: Any, batch: Any) -> Any:
            networks, state, mean = carry
            updates, state = self.adam.update(
                jax.grad(self._mean_loss)(networks, examples, *batch), state
            )
            networks = optax.apply_updates(networks, updates)
            return (networks, state, jax.tree.map(lambda m, w: m + w / ROUND, mean, networks)), None

        zeros = jax.tree.map(jnp.zeros_like, networks)
        return jax.lax.scan(step, (networks, state, zeros), batches)[0]
