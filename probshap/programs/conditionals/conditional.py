"""Draw some of a model's sites given others, with the evidence as a traced mask."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap, sequential_vmap

from probshap.common.checks import listing
from probshap.families import Stream
from probshap.programs.conditionals.chains import run_chains
from probshap.programs.conditionals.enumeration import enumerable, enumerate_block
from probshap.programs.conditionals.target import Evidence, Target
from probshap.programs.handlers import report
from probshap.programs.row_model import RowModel, Site
from probshap.programs.site_distribution import Noise, SiteDistribution


class Conditional:
    """Draws the `wanted` elements, given others that are `always` or `sometimes` known.

    Only the causes that the evidence is informative about need inference. Everything else is then
    drawn ancestrally, from quasi-random numbers. If no mask leaves such causes, `solver` is None.
    """

    def __init__(
        self, model: RowModel, always: np.ndarray, sometimes: np.ndarray, wanted: np.ndarray
    ) -> None:
        self.model, self.always, self.sometimes = model, always, sometimes
        # A site that any mask needs is also needed by a mask with at most one optional element.
        masks = [always, *(always | np.eye(len(always), dtype=bool)[sometimes])]
        active, counted = np.any([roles(model, on, wanted & ~on) for on in masks], axis=0)
        sites = list(model.sites.values())
        inferred = [site for site in compress(sites, active) if site.form != "deterministic"]
        terms = list(compress(sites, counted)) if inferred else []
        _check(model, terms, always, sometimes)
        if mixed := [site.name for site in inferred if site.has_atoms and not site.discrete]:
            raise ValueError(
                f"These values must infer {listing(mixed)} from its effects, but it has missing "
                "values or point masses beside a density, which NUTS cannot sample. Use kind='do'."
            )
        self.target = Target(model, inferred, [s for s in terms if s.form != "deterministic"])
        self.solver: Callable[..., Any] | None = None
        if inferred:
            self.solver = enumerate_block if enumerable(inferred) else run_chains

    @classmethod
    def within(cls, model: RowModel, site: Site) -> "Conditional":
        """For part of a site, given the rest of it and all that comes before."""
        place = np.arange(model.elements.shape[1])
        inside = (site.span.start <= place) & (place < site.span.stop)
        return cls(model, place < site.span.start, inside, inside)

    @property
    def runs_chains(self) -> bool:
        return self.solver is run_chains

    def in_use(self, on: np.ndarray) -> np.ndarray:
        """For masks of present elements, which uniforms matter. The first drives an enumeration."""
        first = np.full((len(on), 1), self.solver is enumerate_block)
        return np.hstack([first, self.model.in_use(self.always | on & self.sometimes)])

    def draw(
        self, params: Any, x: jax.Array, on: jax.Array, wanted: jax.Array, stream: Stream
    ) -> jax.Array:
        """One sample of all elements, given `x` where `on`. It is NaN if that is impossible."""
        x, on = self.causes(params, x, on, wanted, stream)
        sample = self._ancestral(params, x, on, stream)
        return jnp.where(jnp.isnan(x).any(), jnp.nan, sample) if self.solver else sample

    def causes(
        self, params: Any, x: jax.Array, on: jax.Array, wanted: jax.Array, stream: Stream
    ) -> tuple[jax.Array, jax.Array]:
        """The evidence and its mask, extended by a sample of the causes that need inference."""
        if self.solver is None:
            return x, on
        # Sites that play no part still need values at which the model can be evaluated.
        spare = replace(stream, key=jax.random.fold_in(stream.key, stream.size))
        sample, known = self.solve(
            params, self._ancestral(params, x, on, spare), on, wanted, stream
        )
        return jnp.where(known, sample, 0), known

    def solve(
        self, params: Any, x: jax.Array, on: jax.Array, wanted: jax.Array, stream: Stream
    ) -> tuple[jax.Array, jax.Array]:
        """As `causes`, where `x` holds a possible value for every element."""
        assert self.solver is not None
        active, counted = roles(self.model, on, wanted)
        known = on & (counted | counted @ self.model.parents) @ self.model.elements
        active &= np.array([site in self.target.state for site in self.model.sites.values()])
        block, u = _whole_block((x, stream.u[0]), stream)
        key = jax.random.key_data(stream.key)
        # Chains differ in length, so they run faster one after another than in lockstep.
        solver = sequential_vmap(jax.jit(partial(self.solver, self.target)))
        given = Evidence(params, block, known, active, counted)
        samples, notes = solver(given, u, key)
        if notes:
            notes = {name: note[stream.index] for name, note in notes.items()}
            report(notes | {"mask": on, "key": key, "target": given.identity()})
        inferred = active @ self.model.elements
        return jnp.where(inferred, samples[stream.index], x), on | inferred

    def _ancestral(self, params: Any, x: jax.Array, on: jax.Array, stream: Stream) -> jax.Array:
        model, known = self.model, self.always | self.sometimes
        given = list(compress(model.sites.values(), model.elements @ known))

        def draw(site: Site, distribution: SiteDistribution, noise: Noise) -> jax.Array:
            if site in given:
                return distribution.draw_given(noise, x[site.span], on[site.span])
            return distribution.draw(noise)

        return model.join(model.forward(params, stream, x, on, given + self.target.state, draw))


def roles(model: RowModel, on: Any, wanted: Any) -> tuple[Any, Any]:
    """Masks over sites: those to infer, and those whose densities enter their posterior.

    A site must be inferred if it is a cause of the evidence, and is linked through other such
    sites to one that the wanted elements descend from. The masks may be NumPy's or traced.
    """
    parents, alone = model.parents, np.eye(len(model.sites), dtype=bool)
    joint = np.array([site.form == "joint" for site in model.sites.values()])
    seen, free = on @ model.elements.T, ~on @ model.elements.T
    causes = free & seen @ model.ancestors
    active = causes | seen & free & (causes @ parents.T | joint)
    counted = active | seen & active @ parents.T
    needed = wanted @ model.elements.T @ _closure(free & parents | alone)
    scope = counted[:, None] & active & (parents | alone)
    active = (needed & active) @ _closure(scope.T @ scope)
    return active, scope @ active


def _closure(links: Any) -> Any:
    for _ in range((len(links) - 1).bit_length()):
        links = links @ links
    return links


def _check(model: RowModel, terms: list[Site], always: np.ndarray, sometimes: np.ndarray) -> None:
    known = always | sometimes
    if computed := [s.name for s in terms if s.form == "deterministic" and known[s.span].any()]:
        raise ValueError(f"Cannot condition on the deterministic site {listing(computed)}.")
    for site in terms:
        partly = sometimes[site.span].any() or always[site.span].any() != always[site.span].all()
        if partly and not (site.box or site.discrete):
            raise ValueError(
                f"Cannot condition on part of {site.name!r}, whose support ties its elements "
                "together. Treat them as confounded, or write the site in unconstrained terms."
            )
    if model.takes_keys and known.any():
        raise ValueError(
            "`model` calls `numpyro.prng_key`, and random numbers without a density cannot be "
            "conditioned. Draw them at `sample` sites, or use kind='do'."
        )


def _whole_block(arrays: Any, stream: Stream) -> Any:
    """From one sample's arrays to the whole block's, inside the map over a block's samples."""

    @custom_vmap
    def gather(arrays: Any, index: jax.Array) -> Any:
        return jax.tree.map(lambda a: jnp.broadcast_to(a, (stream.size, *a.shape)), arrays)

    @gather.def_vmap
    def over_samples(size: int, mapped: Any, arrays: Any, index: jax.Array) -> tuple[Any, Any]:
        def whole(a: jax.Array, is_mapped: bool) -> jax.Array:
            return a if is_mapped else jnp.broadcast_to(a, (size, *a.shape))

        return jax.tree.map(whole, arrays, mapped[0]), jax.tree.map(lambda _: False, arrays)

    if stream.size == 1:
        return jax.tree.map(lambda a: a[None], arrays)
    return gather(arrays, stream.index)
