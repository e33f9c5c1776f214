"""The density of a model's unknown sites given the evidence, and proposals for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probshap.programs.row_model import RowModel, Site
from probshap.programs.site_distribution import Noise, SiteDistribution


class Evidence(NamedTuple):
    """One inference problem. `x` and `on` run over elements, `active` and `counted` over sites."""

    params: Any
    x: jax.Array
    on: jax.Array
    active: jax.Array
    counted: jax.Array

    @property
    def varies(self) -> jax.Array:
        """Whether the evidence differs between samples, if `x` holds a block of them."""
        return (self.on & (self.x != self.x[0])).any()

    def identity(self) -> jax.Array:
        """Numbers that two blocks share if their first samples pose the same problem."""
        leaves = (jnp.ravel(leaf) for leaf in jax.tree.leaves(self.params))
        sums = [leaf @ np.cos(np.arange(leaf.size)) for leaf in leaves]
        return jnp.hstack([jnp.where(self.on, self.x[0], 0), *sums])

    def of(self, sample: Any) -> "Evidence":
        return self._replace(x=self.x[sample])


class Point(NamedTuple):
    """The unknowns: continuous ones on an unconstrained scale, and discrete ones."""

    z: jax.Array
    levels: jax.Array


class Target:
    """`state` lists the sites that may be unknown, `terms` those whose densities may count."""

    def __init__(self, model: RowModel, state: list[Site], terms: list[Site]) -> None:
        self.model, self.state, self.terms = model, state, terms
        self.index = {name: i for i, name in enumerate(model.sites)}
        self.continuous = [site for site in state if not site.discrete]
        self.discrete = [site for site in state if site.discrete]
        self.place = _places(self.continuous, "free_size") | _places(self.discrete, "size")
        bounds = [site.bounds for site in self.discrete for _ in range(site.size)]
        self.bounds = np.reshape(bounds, (-1, 2))

    def moving(self, given: Evidence) -> Point:
        """Masks of the coordinates that are unknown under this evidence."""

        def mask(site: Site) -> jax.Array:
            free = self._free(site, given)
            return free if site.box or site.discrete else jnp.repeat(free[0], site.free_size)

        return self._point({site.name: mask(site) for site in self.state}, bool)

    def energy(self, given: Evidence, point: Point) -> jax.Array:
        """The negative log density, infinite where the model is undefined."""
        distributions, x, jacobian = self._at(given, point)
        total = jacobian + self._sum(given, lambda s: distributions[s.name].log_prob(x[s.name]))
        return jnp.where(jnp.isnan(total), jnp.inf, -total)

    def elements(self, given: Evidence, point: Point) -> jax.Array:
        return self.model.join(self._at(given, point)[1])

    def log_weight(self, given: Evidence, point: Point) -> jax.Array:
        """The target's density over that of `propose`."""
        return self._weigh(given, *self._at(given, point)[:2])

    def weights_are_exact(self, given: Evidence) -> jax.Array:
        """False if part of a joint site is given, since that part has no known density."""
        exact = jnp.array(True)
        for site in self.terms:
            on = given.on[site.span]
            if site.form == "joint":
                exact &= ~(given.counted[self.index[site.name]] & on.any() & ~on.all())
        return exact

    @property
    def uniforms(self) -> int:
        return sum(site.size for site in self.state)

    def propose(self, given: Evidence, noise: Noise) -> tuple[Point, jax.Array]:
        """An ancestral sample with the evidence set, and its log weight."""
        drawn, place = {}, _places(self.state, "size")

        def latent(site: Site, distribution: SiteDistribution) -> jax.Array:
            span = place[site.name] if site.has_quantile else slice(0)
            x = distribution.draw_given(
                noise.part(span, site.span.start), given.x[site.span], given.on[site.span]
            )
            drawn[site.name] = x if site.discrete else distribution.unconstrain(x)
            return x

        weight = self._weigh(given, *self._run(given, latent))
        z, levels = self._point(drawn, float)
        z = jnp.where(self.moving(given).z, z, 0)
        return Point(z, levels), jnp.where(jnp.isfinite(z).all(), weight, -jnp.inf)

    def _at(
        self, given: Evidence, point: Point
    ) -> tuple[dict[str, SiteDistribution], dict[str, jax.Array], Any]:
        jacobians = []

        def latent(site: Site, distribution: SiteDistribution) -> jax.Array:
            if site.discrete:
                return point.levels[self.place[site.name]]
            x, jacobian = distribution.constrain(point.z[self.place[site.name]])
            jacobians.append(jnp.where(self._free(site, given)[: len(jacobian)], jacobian, 0).sum())
            return x

        return *self._run(given, latent), sum(jacobians)

    def _run(
        self, given: Evidence, latent: Callable[[Site, SiteDistribution], jax.Array]
    ) -> tuple[dict[str, SiteDistribution], dict[str, jax.Array]]:
        distributions = {}

        def visit(name: str, distribution: Any) -> jax.Array:
            site = self.model.sites[name]
            distributions[name], known = distribution, given.x[site.span]
            if site.form == "deterministic":
                return jnp.where(given.on[site.span], known, distribution)
            if site in self.state:
                return jnp.where(self._free(site, given), latent(site, distribution), known)
            return known

        return distributions, self.model.call.run(given.params, visit)

    def _weigh(
        self, given: Evidence, distributions: dict[str, SiteDistribution], x: dict[str, jax.Array]
    ) -> jax.Array:
        total = self._sum(
            given, lambda s: distributions[s.name].log_evidence(x[s.name], given.on[s.span])
        )
        return jnp.where(jnp.isnan(total), -jnp.inf, total)

    def _sum(self, given: Evidence, term: Callable[[Site], jax.Array]) -> Any:
        return sum(jnp.where(given.counted[self.index[s.name]], term(s), 0) for s in self.terms)

    def _free(self, site: Site, given: Evidence) -> jax.Array:
        return given.active[self.index[site.name]] & ~given.on[site.span]

    def _point(self, parts: dict[str, jax.Array], dtype: type) -> Point:
        def joined(sites: list[Site]) -> jax.Array:
            return jnp.concatenate([jnp.zeros(0, dtype), *(parts[site.name] for site in sites)])

        return Point(joined(self.continuous), joined(self.discrete))


def _places(sites: list[Site], size: str) -> dict[str, slice]:
    ends = np.cumsum([0, *(getattr(site, size) for site in sites)]).tolist()
    return {site.name: slice(*ends[i : i + 2]) for i, site in enumerate(sites)}
