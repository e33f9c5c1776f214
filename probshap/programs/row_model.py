"""A user's numpyro model, run for one row at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from probshap.families import Stream
from probshap.programs.handlers import do
from probshap.programs.quantiles import unwrap
from probshap.programs.site_distribution import (
    Form,
    Noise,
    SiteDistribution,
    one_row,
    pick,
    support_of,
)

ROW = "(row)"
"""An added site, which picks the row that supplies covariates such as a group index."""

FITTED = ("param", "mutable")
"""The kinds of site that have no distribution, and get their values from a fit."""

type Sites = dict[str, jax.Array]
type Visit = Callable[[str, Any], jax.Array]
"""Gives a site's flat value from its distribution, or from its natural value if it is computed."""


@dataclass(frozen=True)
class Site:
    """A site that varies from row to row.

    Attributes
    ----------
    span, uniforms
        Its place among all sites' elements, and among a sample's uniform numbers.
    box
        Whether its support limits each element on its own.
    bounds
        The lowest and highest value of a discrete site, where they are known in advance.
    clamps
        Whether its distribution says how it responds when some elements are set.
    has_atoms
        Whether its distribution says that it has point masses beside a density.
    """

    name: str
    shape: tuple[int, ...]
    span: slice
    uniforms: slice
    form: Form
    discrete: bool
    free_size: int = 0
    box: bool = True
    bounds: tuple[float, float] = (-np.inf, np.inf)
    clamps: bool = False
    has_atoms: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def has_quantile(self) -> bool:
        """Whether it is drawn from uniform numbers, by its quantile function."""
        return self.uniforms.stop > self.uniforms.start


@contextmanager
def isolated(key: jax.Array | None = None) -> Iterator[None]:
    """Run a model as `Predictive` does, seeded and masked, unseen by the caller's handlers."""
    seeded = handlers.seed(rng_seed=0 if key is None else key)
    with handlers.block(), seeded, handlers.mask(mask=False):
        yield


@dataclass(frozen=True)
class ModelCall:
    """How to call a model so that it describes one row.

    Attributes
    ----------
    axes
        The sites to visit, each with its axis of rows. Others get a parameter or a placeholder.
    rows, plates
        How many rows the call has, and the plates that run over them.
    narrow
        Whether the model still runs when those plates are cut to one row.
    order
        The row that each value of the site `ROW` stands for, if the rows are sorted.
    """

    function: Callable[..., Any]
    kwargs: Mapping[str, Any]
    axes: Mapping[str, int | None] = field(default_factory=dict)
    rows: int = 1
    plates: frozenset[str] = frozenset()
    narrow: bool = False
    order: np.ndarray | None = None

    def run(
        self,
        params: Mapping[str, Any],
        visit: Visit,
        key: jax.Array | None = None,
        outer: AbstractContextManager | None = None,
    ) -> Sites:
        """Each visited site's flat value, after the handler `outer` has been applied."""
        visitor = _Visitor(self, params, visit)
        with isolated(key), outer or nullcontext(), visitor:
            if ROW in self.axes:
                place = numpyro.sample(ROW, dist.DiscreteUniform(0, self.rows - 1))
                visitor.row = place if self.order is None else jnp.asarray(self.order)[place]
            self.function(**self.kwargs)
        return visitor.values


class _Visitor(Messenger):
    def __init__(self, call: ModelCall, params: Mapping[str, Any], visit: Visit) -> None:
        self.call, self.params, self.visit = call, params, visit
        self.row: Any = 0
        self.values: Sites = {}
        super().__init__()

    def process_message(self, msg: Any) -> None:
        kind, name = msg["type"], msg.get("name")
        if kind == "plate":
            size, cut = msg["args"][0], self.call.narrow and name in self.call.plates
            msg.update(args=(size, None), value=jnp.ravel(self.row) if cut else jnp.arange(size))
        elif kind in ("sample", *FITTED) and name in self.params:
            msg["value"] = self.params[name]
        elif kind == "sample":
            self._sample(msg, expanded(msg))
        elif kind == "deterministic" and name in self.call.axes:
            msg["value"] = self._computed(name, msg["value"])

    def postprocess_message(self, msg: Any) -> None:
        name = msg.get("name")
        if msg["type"] in ("sample", "deterministic") and name in self.call.axes:
            self.values[name] = pick(msg["value"], self.call.axes[name], 0)

    def _sample(self, msg: Any, distribution: Any) -> None:
        name, core, shape = msg["name"], unwrap(distribution), distribution.shape()
        if name in self.call.axes and msg["value"] is not None and not msg["is_observed"]:
            substituted = jnp.zeros(shape, dtype_of(distribution)) + jnp.asarray(msg["value"])
            msg["value"] = self._computed(name, substituted)
        elif isinstance(core, dist.Delta):
            value = jnp.broadcast_to(core.v, shape) if msg["value"] is None else msg["value"]
            msg["value"] = self._computed(name, value) if name in self.call.axes else value
        elif name in self.call.axes:
            value = self.visit(name, SiteDistribution(distribution, self.call.axes[name], self.row))
            msg["value"] = self._spread(name, value.astype(dtype_of(distribution)), shape)
        elif msg["value"] is None:
            msg["value"] = jnp.zeros(shape, dtype_of(distribution))

    def _computed(self, name: str, value: Any) -> jax.Array:
        natural = pick(value, self.call.axes[name], self.row)
        return self._spread(name, self.visit(name, natural).astype(natural.dtype), jnp.shape(value))

    def _spread(self, name: str, flat: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        value = flat.reshape(one_row(shape, self.call.axes[name]))
        return value if self.call.narrow else jnp.broadcast_to(value, shape)


def expanded(msg: Any) -> Any:
    """A sample site's distribution, with its sample shape as batch axes."""
    shape = msg["kwargs"].get("sample_shape")
    return msg["fn"].expand_by(shape) if shape else msg["fn"]


def dtype_of(distribution: Any) -> type:
    return int if support_of(distribution).is_discrete else float


@dataclass(frozen=True, eq=False)
class RowModel:
    """The features and their row-level ancestors, in the order in which the model reaches them.

    Attributes
    ----------
    parents
        A mask whose entry (i, j) says that site i reads site j.
    width
        The most rows that any site's parameters span, which multiplies a sample's memory.
    takes_keys
        Whether the model makes random numbers outside its sites.
    """

    call: ModelCall
    sites: dict[str, Site]
    parents: np.ndarray
    width: int
    takes_keys: bool

    @cached_property
    def uniforms(self) -> int:
        return max(site.uniforms.stop for site in self.sites.values())

    @cached_property
    def elements(self) -> np.ndarray:
        """A mask of sites by elements."""
        sizes = [site.size for site in self.sites.values()]
        return np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=1)

    @cached_property
    def ancestors(self) -> np.ndarray:
        """As `parents`, through any number of steps."""
        ancestors = self.parents.copy()
        for i, parents in enumerate(self.parents):
            ancestors[i] |= parents @ ancestors
        return ancestors

    def in_use(self, on: np.ndarray) -> np.ndarray:
        """For masks of set elements (coalitions, elements), which uniforms are then used."""
        driven = [site.has_quantile for site in self.sites.values()]
        confounded = np.array([site.form != "independent" for site in self.sites.values()])
        return (~on | (~on @ self.elements.T & confounded) @ self.elements)[
            :, driven @ self.elements
        ]

    def forward(
        self,
        params: Any,
        stream: Stream,
        x: jax.Array,
        on: jax.Array,
        settable: Iterable[Site],
        draw: Callable[[Site, SiteDistribution, Noise], jax.Array],
    ) -> Sites:
        """Sample ancestrally under `do`, with the elements that are `on` set to `x`.

        `draw` gives each site's natural value. The stream's last uniforms are used.
        """
        u = stream.u[len(stream.u) - self.uniforms :]
        noise = Noise.of(u, jax.random.fold_in(stream.key, stream.index))

        def visit(name: str, distribution: Any) -> jax.Array:
            site = self.sites[name]
            if not isinstance(distribution, SiteDistribution):
                return distribution
            return draw(site, distribution, noise.part(site.uniforms, site.span.start))

        values: Any = {site.name: x[site.span].reshape(site.shape) for site in settable}
        where = {name: on[self.sites[name].span].reshape(a.shape) for name, a in values.items()}
        key = jax.random.fold_in(noise.key, len(x))
        return self.call.run(params, visit, key, do(None, values, where))

    def split(self, flat: jax.Array) -> Sites:
        return {name: flat[site.span] for name, site in self.sites.items()}

    def join(self, values: Sites) -> jax.Array:
        return jnp.concatenate([values[name].astype(float) for name in self.sites])
