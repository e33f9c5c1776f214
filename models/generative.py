"""Generative models with known truth, on which Heskes' formula holds or fails.

Each is a short numpyro program, with the chain graph that an analyst would draw for it:

    world = WORLDS["hidden cause"]
    ps.check_formula(world.program, world.graph, world.predict, world.rows)
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro import sample

import probshap as ps


def nonlinear_chain() -> None:
    """Five sites, each a curved function of earlier ones plus noise."""
    a = sample("a", dist.Normal())
    b = sample("b", dist.Normal(jnp.tanh(1.5 * a), 0.6))
    c = sample("c", dist.Normal(0.5 * a + jnp.sin(b), 0.6))
    d = sample("d", dist.Normal(0.4 * b * c, 0.7))
    sample("e", dist.Normal(jax.nn.softplus(c + d), 0.6))


def hidden_cause() -> None:
    """Nobody measured `h`, which drives both `b` and `c`."""
    a = sample("a", dist.Normal())
    h = sample("h", dist.Normal())
    b = sample("b", dist.Normal(0.7 * a + h, 0.6))
    c = sample("c", dist.Normal(jnp.tanh(a) + h, 0.6))
    sample("d", dist.Normal(0.5 * b - 0.3 * b * c, 0.7))


def hidden_cause_across() -> None:
    """`h` drives `a` and also its effect `b`, so no chain graph holds."""
    h = sample("h", dist.Normal())
    a = sample("a", dist.Normal(h, 0.8))
    sample("b", dist.Normal(0.5 * a + h, 0.8))


class Equilibrium(dist.Distribution):
    """Where members that keep responding to each other settle, by Gibbs dynamics.

    In turn, each is redrawn from a normal distribution whose mean follows the others, and whose
    spread shrinks as they grow. `clamp` holds members still while the dynamics run, so an
    intervention is simulated and never uses `log_prob`, the density of the equilibrium.
    """

    support = dist.constraints.real_vector
    pytree_data_fields = ("centre", "values", "held")
    COUPLING, CROWDING, SWEEPS = 0.45, 0.1, 12

    def __init__(self, centre: jax.Array, values: Any = 0.0, held: Any = False) -> None:
        self.centre, self.values, self.held = centre, values, held
        super().__init__(centre.shape[:-1], centre.shape[-1:])

    def clamp(self, values: jax.Array, held: jax.Array) -> "Equilibrium":
        return Equilibrium(self.centre, values, held)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        def sweep(x: jax.Array, noise: jax.Array) -> tuple[jax.Array, None]:
            for i in range(x.shape[-1]):
                others = x.at[..., i].set(0)
                precision = 1 + self.CROWDING * jnp.square(others).sum(-1)
                new = (self.COUPLING * others.sum(-1) + noise[..., i] * precision**0.5) / precision
                x = jnp.where(self.held, x, x.at[..., i].set(new))
            return x, None

        shape = self.shape(sample_shape)
        start = jnp.where(self.held, self.values - self.centre, jnp.zeros(shape))
        noise = jax.random.normal(key, (self.SWEEPS, *shape))
        return self.centre + jax.lax.scan(sweep, start, noise)[0]

    def log_prob(self, value: jax.Array) -> jax.Array:
        """Up to a constant that does not depend on `centre`."""

        def pairs(x: jax.Array) -> jax.Array:
            return (jnp.square(x.sum(-1)) - jnp.square(x).sum(-1)) / 2

        x = value - self.centre
        return self.COUPLING * pairs(x) - (jnp.square(x).sum(-1) + self.CROWDING * pairs(x**2)) / 2


def mutual_interaction() -> None:
    """Three members in equilibrium, about a centre that `a` moves."""
    a = sample("a", dist.Normal())
    sample("x", Equilibrium(jnp.stack([0.5 * a, jnp.tanh(a), -0.3 * a])))


class Simultaneous(dist.MultivariateNormal):
    """The solution of `x = slopes @ x + noise`. Setting a member strikes out its equation."""

    pytree_data_fields = ("slopes",)

    def __init__(self, slopes: jax.Array) -> None:
        self.slopes, solve = slopes, jnp.linalg.inv(jnp.eye(len(slopes)) - slopes)
        super().__init__(jnp.zeros(len(slopes)), solve @ solve.T)

    def clamp(self, values: jax.Array, held: jax.Array) -> dist.Distribution:
        solve = jnp.linalg.inv(jnp.eye(len(held)) - self.slopes * ~held[:, None])
        mean = solve @ jnp.where(held, values, 0)
        return dist.LowRankMultivariateNormal(mean, solve * ~held, jnp.full(len(held), 1e-12))


def simultaneous_equations() -> None:
    """`x1 = x2/2 + e1` and `x2 = x1/2 + e2`: clamping gives slope 0.5, conditioning 0.8."""
    sample("x", Simultaneous(jnp.array([[0, 0.5], [0.5, 0]])))


def hierarchical(n: int, group: Any = None, dose: Any = None, response: Any = None) -> None:
    """Clinics differ in their doses and in how patients respond; slopes are partly pooled."""
    pooled = sample("pooled", dist.Normal())
    spread = sample("spread", dist.HalfNormal(0.5))
    with numpyro.plate("clinics", 3):
        level = sample("level", dist.Normal())
        slope = sample("slope", dist.Normal(pooled, spread))
    with numpyro.plate("patients", n):
        group = sample("group", dist.Categorical(jnp.array([0.5, 0.3, 0.2])), obs=group)
        dose = sample("dose", dist.Normal(level[group], 1.0), obs=dose)
        sample("response", dist.Normal(slope[group] * dose, 0.8), obs=response)


def _hierarchical_posterior() -> dict[str, np.ndarray]:
    """Draws as a fit to a few hundred patients would give them."""
    rng = np.random.default_rng(0)
    return {
        "pooled": rng.normal(0.8, 0.2, 200),
        "spread": rng.gamma(8, 0.05, 200),
        "level": rng.normal([-0.5, 0.3, 1.0], 0.1, (200, 3)),
        "slope": rng.normal([0.5, 0.9, 1.2], 0.08, (200, 3)),
    }


def mixed_sites() -> None:
    """A hidden yes-or-no cause of a count and a positive amount, below a category."""
    kind = sample("kind", dist.Categorical(jnp.array([0.5, 0.3, 0.2])))
    h = sample("h", dist.Bernoulli(logits=kind - 1.0))
    count = sample("count", dist.Binomial(4, logits=1.5 * h - 0.4 * kind))
    amount = sample("amount", dist.LogNormal(0.6 * h, 0.4))
    sample("flag", dist.Bernoulli(logits=0.5 * count - amount))


@dataclass(frozen=True)
class World:
    """A model, the graph assumed for it, and whether Heskes' formula then `holds`."""

    model: Callable[..., None]
    graph: ps.ChainGraph
    predict: Callable[[pd.DataFrame], Any]
    cells: dict[str, list[float]]
    holds: bool
    options: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def program(self) -> ps.Program:
        return ps.Program(self.model, **{"features": list(self.cells)} | self.options)

    @property
    def rows(self) -> pd.DataFrame:
        """Two rows to explain."""
        return pd.DataFrame(self.cells)


def _predict_four(X: pd.DataFrame) -> pd.Series:
    return 0.5 * X["a"] + np.sin(X["b"]) + X["d"] + 0.3 * np.tanh(X["a"] * X["b"]) * X["c"]


_FOUR = {"a": [1.0, -0.5], "b": [1.5, 0.3], "c": [0.2, -1.2], "d": [0.8, -0.4]}

WORLDS = {
    "nonlinear chain": World(
        nonlinear_chain,
        ps.ChainGraph(list("abcde")),
        lambda X: _predict_four(X) + 0.5 * X["e"],
        _FOUR | {"e": [1.0, 0.1]},
        holds=True,
    ),
    "hidden cause": World(
        hidden_cause,
        ps.ChainGraph([["a"], ["b", "c"], ["d"]], confounding=True),
        _predict_four,
        _FOUR,
        holds=True,
    ),
    "mutual interaction": World(
        mutual_interaction,
        ps.ChainGraph([["a"], ["b", "c", "d"]], confounding=False),
        _predict_four,
        _FOUR,
        holds=True,
        options={"features": {"a": "a", "x": ["b", "c", "d"]}},
    ),
    "hierarchical": World(
        hierarchical,
        ps.ChainGraph([["group"], ["dose"], ["response"]]),
        lambda X: X["response"] + 0.3 * X["dose"] * (X["group"] == 2),
        {"group": [0, 2], "dose": [1.0, -0.5], "response": [0.2, 1.0]},
        holds=True,
        options={"posterior": _hierarchical_posterior(), "kwargs": {"n": 300}},
    ),
    "mixed sites": World(
        mixed_sites,
        ps.ChainGraph([["kind"], ["count", "amount"], ["flag"]], confounding=True),
        lambda X: 0.3 * X["count"] * X["flag"] + np.log(X["amount"]) + 0.5 * (X["kind"] == 1),
        {"kind": [2, 0], "count": [1, 3], "amount": [2.5, 0.8], "flag": [1, 0]},
        holds=True,
    ),
    "hidden cause across components": World(
        hidden_cause_across,
        ps.ChainGraph([["a"], ["b"]]),
        lambda X: X["b"],
        {"a": [1.0, -0.5], "b": [1.5, 0.3]},
        holds=False,
    ),
    "wrong flag": World(
        hidden_cause,
        ps.ChainGraph([["a"], ["b", "c"], ["d"]], confounding=False),
        _predict_four,
        _FOUR,
        holds=False,
    ),
    "simultaneous equations": World(
        simultaneous_equations,
        ps.ChainGraph([["x1", "x2"]], confounding=False),
        lambda X: X["x2"],
        {"x1": [1.0, -0.5], "x2": [1.5, 0.3]},
        holds=False,
        options={"features": {"x": ["x1", "x2"]}},
    ),
}
