"""The three networks, in float32, and the variational bound that they are trained on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families.vaeac.column_coding import (
    Examples,
    NetworkLayout,
    normal_quantile,
    target_scores,
)

type Layers = list[tuple[np.ndarray | jax.Array, np.ndarray | jax.Array]]

_MIN_SPREAD = 0.02
# Several latent samples tighten the bound (Burda et al. 2016). A loose bound blurs the model.
_PARTICLES = 4


class Networks(NamedTuple):
    """`proposal` reads a whole row and is used only in training. `prior` reads given columns."""

    proposal: Layers
    prior: Layers
    decoder: Layers


def initialise(
    layout: NetworkLayout, width: int, latent: int, rng: np.random.Generator
) -> Networks:
    def layers(*sizes: int) -> Layers:
        gains = [1.4] * (len(sizes) - 2) + [0.1]
        weights = [
            rng.normal(0, gain / np.sqrt(a), (a, b)).astype(np.float32)
            for gain, a, b in zip(gains, sizes[:-1], sizes[1:], strict=True)
        ]
        return [(w, np.zeros(w.shape[1], np.float32)) for w in weights]

    inputs = len(layout.number_owner) + len(layout.state_owner) + len(layout.columns)
    outputs = 2 * len(layout.number_owner) + len(layout.state_owner)
    return Networks(
        layers(inputs, width, width, 2 * latent),
        layers(inputs, width, width, 2 * latent + width),
        layers(latent, width, width, outputs),
    )


def encode(
    networks: Networks, layout: NetworkLayout, inputs: jax.Array, given: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The latent's mean and spread given some columns, and a context vector for the decoder."""
    latent = len(networks.decoder[0][0])
    seen = jnp.where(_select(given, layout.number_owner + layout.state_owner), inputs, 0)
    output = _apply(networks.prior, _with_mask(layout, seen, given))
    return output[:latent], _positive(output[latent : 2 * latent]), output[2 * latent :]


def decode(
    networks: Networks, layout: NetworkLayout, latent: jax.Array, context: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each number's mean and spread, and each state's logit."""
    (weight, bias), *rest = networks.decoder
    output = _apply(rest, jax.nn.hard_silu(latent @ weight + (bias + context)))
    numbers = len(layout.number_owner)
    logits = jnp.clip(output[2 * numbers :], -30, 30)
    return output[:numbers], _positive(output[numbers : 2 * numbers]), logits


def loss(networks: Networks, layout: NetworkLayout, row: Examples, noise: jax.Array) -> jax.Array:
    """The negative lower bound for one row, under a mask of random size.

    `noise` holds `noise_size` uniform numbers.
    """
    cuts = np.cumsum([1, layout.width, len(layout.number_owner)])
    rate, mask_uniforms, score_uniforms, u = jnp.split(noise, cuts)
    given, inputs = mask_uniforms < rate, jnp.asarray(row.inputs)
    centre, spread, context = encode(networks, layout, inputs, given)
    # The proposal is written relative to the prior, which simplifies their ratio of densities.
    shift, ratio = jnp.split(_apply(networks.proposal, _with_mask(layout, inputs, given)), 2)
    ratio, scores = _positive(ratio), target_scores(row, score_uniforms)

    def log_weight(z: jax.Array) -> jax.Array:
        relative = shift + ratio * z
        outputs = decode(networks, layout, centre + spread * relative, context)
        log_ratio = jnp.sum((z**2 - relative**2) / 2 + jnp.log(ratio))
        return log_ratio - _negative_log_likelihood(layout, row, scores, ~given, *outputs)

    return -jax.nn.logmeanexp(jax.vmap(log_weight)(normal_quantile(u).reshape(_PARTICLES, -1)))


def _negative_log_likelihood(
    layout: NetworkLayout,
    row: Examples,
    scores: jax.Array,
    hidden: jax.Array,
    mean: jax.Array,
    deviation: jax.Array,
    logits: jax.Array,
) -> jax.Array:
    """The negative log density of a row's hidden cells, up to a constant."""
    numbers = ((scores - mean) / deviation) ** 2 / 2 + jnp.log(deviation)
    same_column = np.equal.outer(layout.state_owner, layout.state_owner).astype(np.float32)
    states = jnp.log(jnp.exp(logits) @ same_column) - logits
    of_numbers = jnp.sum(numbers * row.observed * _select(hidden, layout.number_owner))
    of_states = jnp.sum(states * row.states * _select(hidden, layout.state_owner))
    return of_numbers + of_states


def noise_size(layout: NetworkLayout, latent: int) -> int:
    return 1 + layout.width + len(layout.number_owner) + _PARTICLES * latent


def _select(mask: jax.Array, columns: tuple[int, ...]) -> jax.Array:
    return mask[np.array(columns, np.int32)]


def _with_mask(layout: NetworkLayout, inputs: jax.Array, given: jax.Array) -> jax.Array:
    return jnp.concatenate([inputs, _select(given, layout.columns).astype(np.float32)])


def _apply(layers: Layers, x: jax.Array) -> jax.Array:
    for weight, bias in layers[:-1]:
        x = jax.nn.hard_silu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def _positive(x: jax.Array) -> jax.Array:
    """Smooth, increasing and about 1 at zero, with no exponential to evaluate."""
    return _MIN_SPREAD + x + jnp.sqrt(x**2 + 1)
