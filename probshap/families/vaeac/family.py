"""Fit the autoencoder, and draw from it."""

from dataclasses import dataclass
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np

from probshap.common.arithmetic import ceil_div
from probshap.common.checks import require_count, warn_of
from probshap.families.base import (
    FeatureModel,
    Params,
    Query,
    Step,
    Stream,
    require_rows,
    varying_columns,
)
from probshap.families.vaeac.column_coding import ColumnCoding, normal_quantile
from probshap.families.vaeac.networks import Networks, decode, encode, initialise
from probshap.tables import Schema, Training


@dataclass(frozen=True, kw_only=True)
class VaeacFamily:
    """A neural model of any columns given any others. It needs the extra `probshap[vaeac]`.

    Parameters
    ----------
    width, latent
        The size of each network's two hidden layers, and of the latent variable.
    copies
        How many copies of the trained networks are tuned under Bayesian bootstrap weights. The
        posterior is the predictive t distribution for the parameters of one more copy.
    max_steps
        Where training stops, with a warning, if held-out rows are still improving.

    Examples
    --------
    >>> VaeacFamily(width=64)
    VaeacFamily(width=64, latent=4, copies=12, max_steps=50000)
    """

    width: int = 32
    latent: int = 4
    copies: int = 12
    max_steps: int = 50_000

    def __post_init__(self) -> None:
        for name, least in {"width": 1, "latent": 1, "copies": 2, "max_steps": 1}.items():
            require_count(name, getattr(self, name), least)

    def fit(self, training: Training, seed: int) -> FeatureModel:
        if find_spec("optax") is None:
            raise ImportError("The 'vaeac' family needs optax: `pip install 'probshap[vaeac]'`.")
        from probshap.families.vaeac.training import STEPS_PER_ROUND, Trainer

        require_rows(training)
        if not varying_columns(training):
            raise ValueError("Every column is constant, so the 'vaeac' family has nothing to fit.")
        coding, rng, weights = ColumnCoding(training), np.random.default_rng(seed), training.weights
        examples = coding.examples(training)
        with jax.enable_x64(False):
            trainer = Trainer(coding.layout, examples, self.latent, rng)
            networks = initialise(coding.layout, self.width, self.latent, rng)
            max_rounds = ceil_div(self.max_steps, STEPS_PER_ROUND)
            networks, convergence = trainer.train(networks, weights, max_rounds)
            rounds = max(int(convergence["steps"]) // (12 * STEPS_PER_ROUND), 3)
            resampled = (weights * rng.exponential(size=len(weights)) for _ in range(self.copies))
            copies = [trainer.tune(networks, bootstrap, rounds) for bootstrap in resampled]
        if not convergence["converged"]:
            caution = (
                f"The autoencoder was still improving after {convergence['steps']} steps. Fit "
                f"again with `family=VaeacFamily(max_steps={4 * max(self.max_steps, 2500)})`."
            )
            warn_of([caution])
        return Autoencoder(training.schema, coding, copies, convergence)


class Autoencoder(FeatureModel):
    """The fitted networks. A draw's parameters weight the copies' deviations from their mean."""

    name = "vaeac"
    inference = "Bayesian bootstrap"

    def __init__(
        self,
        schema: Schema,
        coding: ColumnCoding,
        copies: list[Networks],
        convergence: dict[str, float | bool],
    ) -> None:
        self.schema, self.coding, self.convergence = schema, coding, convergence
        samplers = [copy._replace(proposal=[]) for copy in copies]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *samplers)
        self.mean = jax.tree.map(lambda leaves: leaves.mean(axis=0), stacked)
        self.deviations = jax.tree.map(np.subtract, stacked, self.mean)
        self.copies, self.latent = len(copies), len(self.mean.decoder[0][0])

    def plug_in(self) -> Params:
        return np.zeros(self.copies, np.float32)

    def draws(self, count: int, seed: int) -> Params:
        """Multivariate t draws, since the copies only estimate the mean and the covariance."""
        normal_rng, scale_rng = np.random.default_rng(seed).spawn(2)
        scale = np.sqrt((1 + 1 / self.copies) / scale_rng.chisquare(self.copies - 1, (count, 1)))
        return (scale * normal_rng.normal(size=(count, self.copies))).astype(np.float32)

    def uniforms(self, step: Step) -> int:
        """One per member and latent dimension, and one more for a number that may be missing."""
        return len(step.columns) + self.latent + len(self._numbers_with_missing(step))

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        coding, layout = self.coding, self.coding.layout
        step, size = query.step, len(query.step.columns)
        networks = jax.tree.map(
            lambda mean, deviations: mean + jnp.tensordot(params, deviations, 1),
            self.mean,
            self.deviations,
        )
        centre, spread, context = encode(networks, layout, coding.inputs(query.x), query.given)
        z = normal_quantile(stream.u[: size + self.latent])
        mean, deviation, logits = decode(networks, layout, centre + spread * z[size:], context)
        numeric = np.flatnonzero(np.isin(step.columns, coding.number_owner))
        outputs = np.searchsorted(coding.number_owner, np.take(step.columns, numeric))
        u = list(jnp.unstack(stream.u))
        for member in reversed(self._numbers_with_missing(step)):
            u[member] = u.pop()
        return coding.values(
            step.columns, mean[outputs] + deviation[outputs] * z[numeric], logits, u[:size]
        )

    def _numbers_with_missing(self, step: Step) -> list[int]:
        """The positions of the numeric members that may be missing."""
        both = np.intersect1d(self.coding.number_owner, self.coding.state_owner)
        return [i for i, j in enumerate(step.columns) if j in both]
