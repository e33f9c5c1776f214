"""Simulated visits to a shop, with known causes, and a small LSTM that predicts a purchase.

Each step of a visit is one page. Only pages that put something in the cart bear on the purchase,
by that item's price and rating. An offer never does so itself: it leads on to products and carts.
The time spent on a page follows from the page, and causes nothing.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.example_libraries import optimizers
from scipy.special import expit

import probshap as ps
from probshap.sequences import Recurrent

PAGES = ["browse", "offer", "product", "cart"]
FEATURES = [*PAGES, "price", "rating", "dwell"]
GROUPS = {"page": PAGES}

# Within a step, the page decides how long the visitor dwells on it.
GRAPH = ps.ChainGraph([["page", "price", "rating"], ["dwell"]], confounding=True)

FIRST_PAGE = np.array([0.70, 0.20, 0.10, 0.00])
NEXT_PAGE = np.array(
    [
        [0.74, 0.10, 0.14, 0.02],
        [0.06, 0.02, 0.32, 0.60],
        [0.40, 0.05, 0.25, 0.30],
        [0.60, 0.05, 0.25, 0.10],
    ]
)
MEAN_DWELL = np.array([-0.4, -0.2, 0.8, 0.2])
PRICE_MEMORY = 0.7
SHORTEST, LONGEST = 2, 10


@dataclass(frozen=True)
class Shop:
    """A trained network, and visits as long tables whose index is `visit` and `step`."""

    model: Recurrent
    train: pd.DataFrame
    explain: pd.DataFrame
    bought: pd.Series


def simulate(
    count: int, length: int, rng: np.random.Generator, opening: np.ndarray | None = None
) -> np.ndarray:
    """Visits by steps by features, all of which begin with the steps in `opening`.

    Price, rating and dwell are in standard units.
    """
    visits = np.zeros((count, length, len(FEATURES)))
    start = 0 if opening is None else len(opening)
    visits[:, :start] = 0 if opening is None else opening
    for t in range(start, length):
        noise = rng.normal(size=(3, count))
        chances, price = FIRST_PAGE, noise[0]
        if t:
            chances = visits[:, t - 1, : len(PAGES)] @ NEXT_PAGE
            last_price = visits[:, t - 1, FEATURES.index("price")]
            price = PRICE_MEMORY * last_price + np.sqrt(1 - PRICE_MEMORY**2) * noise[0]
        page = (rng.random((count, 1)) > chances.cumsum(axis=-1)[..., :-1]).sum(axis=1)
        numbers = price, noise[1], MEAN_DWELL[page] + 0.8 * noise[2]
        visits[:, t] = np.column_stack([np.eye(len(PAGES))[page], *numbers])
    return visits


def purchase_chance(visits: np.ndarray) -> np.ndarray:
    """The true probability of a purchase, for visits by steps by features."""
    cart, price, rating = (visits[..., FEATURES.index(n)] for n in ("cart", "price", "rating"))
    return expit(-3 + (cart * (3 - 0.9 * price + 0.6 * rating)).sum(axis=1))


def load(train: int = 3000, explain: int = 100, seed: int = 0) -> Shop:
    """Train the network on 20,000 visits, and simulate others to learn from and to explain."""
    rng = np.random.default_rng(seed)
    model = fit_lstm(*_visits(20_000, rng), seed=seed)
    learnt, explained = _visits(train, rng), _visits(explain, rng)
    bought = pd.Series(explained[2], name="bought").rename_axis("visit")
    return Shop(model, _as_table(*learnt[:2]), _as_table(*explained[:2]), bought)


def fit_lstm(
    visits: np.ndarray,
    real: np.ndarray,
    bought: np.ndarray,
    hidden: int = 12,
    updates: int = 600,
    seed: int = 0,
) -> Recurrent:
    """Train on padded visits, of which `real` masks the steps, to predict at their last one."""
    rng = np.random.default_rng(seed)
    shapes = {"gates": (visits.shape[2] + hidden, 4 * hidden), "out": (hidden,)}
    params = {name: rng.normal(size=shape) / np.sqrt(shape[0]) for name, shape in shapes.items()}
    params |= {"gate_bias": np.repeat([0.0, 2.0, 0.0, 0.0], hidden), "out_bias": np.zeros(())}
    start = (np.zeros(hidden, np.float32),) * 2
    begin, update, current = optimizers.adam(lambda i: 0.03 * (1 - i / updates))

    def loss(params: Any, visits: jax.Array, last: jax.Array, bought: jax.Array) -> jax.Array:
        state = (jnp.zeros((len(visits), hidden), jnp.float32),) * 2
        _, logits = jax.lax.scan(partial(_cell, params), state, visits.swapaxes(0, 1))
        logit = logits[last, jnp.arange(len(visits))]
        return jnp.mean(jax.nn.softplus(logit) - bought * logit)

    @jax.jit
    def improve(i: int, state: Any, *batch: jax.Array) -> Any:
        return update(i, jax.grad(loss)(current(state), *batch), state)

    state = begin(jax.tree.map(np.float32, params))
    data = np.float32(visits), real.sum(axis=1) - 1, np.float32(bought)
    for i, batch in enumerate(rng.integers(len(visits), size=(updates, 256))):
        state = improve(i, state, *(array[batch] for array in data))
    return Recurrent(partial(_step, current(state)), start)


def _cell(params: Any, state: Any, features: jax.Array) -> tuple[Any, jax.Array]:
    output, memory = state
    gates = jnp.hstack([features, output]) @ params["gates"] + params["gate_bias"]
    input_gate, forget_gate, output_gate, candidate = jnp.split(gates, 4, axis=1)
    memory = jax.nn.sigmoid(forget_gate) * memory + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
    output = jax.nn.sigmoid(output_gate) * jnp.tanh(memory)
    return (output, memory), output @ params["out"] + params["out_bias"]


@jax.jit
def _step(params: Any, state: Any, features: jax.Array) -> tuple[Any, jax.Array]:
    state, logit = _cell(params, state, features.astype(jnp.float32))
    return state, jax.nn.sigmoid(logit)


def _visits(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Padded visits, a mask of their real steps, and who bought. Lengths depend on nothing."""
    real = np.arange(LONGEST) < rng.integers(SHORTEST, LONGEST + 1, size=(count, 1))
    visits = simulate(count, LONGEST, rng) * real[..., None]
    return visits, real, rng.random(count) < purchase_chance(visits)


def _as_table(visits: np.ndarray, real: np.ndarray) -> pd.DataFrame:
    index = pd.MultiIndex.from_arrays(np.nonzero(real), names=["visit", "step"])
    return pd.DataFrame(visits[real], index, FEATURES)
