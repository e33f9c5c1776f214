"""Counterfactuals of a user's program: infer its hidden sites, and keep each site's rank."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from probshap.common.checks import listing
from probshap.common.precision import float64
from probshap.families import Stream
from probshap.families.base import Params
from probshap.programs.conditionals import LEAST_BLOCK, Conditional
from probshap.programs.handlers import TRACING, collect
from probshap.programs.intervention import Intervention
from probshap.programs.program import Program
from probshap.programs.quantiles import NO_QUANTILE
from probshap.programs.row_model import Site
from probshap.programs.sampling import Block, Notes, over_slots
from probshap.programs.site_distribution import SiteDistribution
from probshap.programs.structural.base import StructuralEquations, as_samples


class ProgramEquations(StructuralEquations):
    """A program under `do`, in which setting part of a vector site leaves the rest of it alone.

    A sample's uniform numbers are one that picks the posterior draw of a plug-in estimate, one for
    each element of the model, and then those that draw the hidden sites.

    Attributes
    ----------
    moving
        The sites, hidden ones too, whose values an intervention can change.
    hidden
        The sampler of the hidden sites given the row.
    """

    features: Program

    def __init__(self, features: Program, changed: Sequence[int] | None) -> None:
        model, width = features.model, len(features.schema)
        if model.takes_keys:
            raise ValueError(
                "`model` calls `numpyro.prng_key`, and a row does not show that noise. For "
                "counterfactuals, draw all random numbers at `sample` sites."
            )
        sites, place = list(model.sites.values()), features.site_index
        reads, hidden = features.reads, features.is_hidden
        program = Intervention(features, [range(width)])
        super().__init__(program, changed)

        # A site matters if some movable column has it as its own site, or reads it.
        wanted, settable = np.zeros((2, len(sites)), bool)
        wanted[place[self.movable]] = True
        settable[place if changed is None else place[list(changed)]] = True
        inputs = wanted @ reads & hidden
        self.moving = list(compress(sites, wanted | inputs & (model.ancestors @ settable)))

        random = np.array([site.form != "deterministic" for site in sites])
        # A column that is computed from other columns alone tells nothing about hidden sites.
        self.evidence = (~hidden & (random | reads @ (hidden & random))) @ model.elements
        self.unknown = (inputs & random) @ model.elements
        self.hidden = self._conditional()
        self.least_block = LEAST_BLOCK if self.hidden.runs_chains else 1
        self.by_block = program.by_block or self.hidden.solver is not None
        self.uniforms = 1 + len(self.evidence) + 1 + model.uniforms
        self._require_invertible()

    def abduct(self, block: Block, observed: np.ndarray) -> tuple[Any, Notes]:
        cells = np.broadcast_to(observed, (len(block.present), *observed.shape[1:]))
        arrays = map(block.by_run, (block.present, block.u, block.keys, cells))
        params, present, u, keys, cells = jax.device_put((self.program.parameters(block), *arrays))
        factual, notes = self._compiled[0](params, u, keys, cells)
        return (params, u, keys, present, factual), notes

    def predict(self, noise: Any, rows: np.ndarray) -> jax.Array:
        return self._compiled[1](*noise, as_samples(rows))

    def is_random(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), self.hidden.solver is not None or self._discrete.any())

    def open_uniforms(self) -> np.ndarray:
        rest = np.zeros(1 + self.features.model.uniforms, bool)
        rest[0] = self.hidden.solver is not None
        return np.r_[bool(self.features.posterior), self._discrete, rest]

    @cached_property
    def _discrete(self) -> np.ndarray:
        """A mask of the elements that can move, and whose values leave their noise open."""
        mask = np.zeros(len(self.evidence), bool)
        for site in self.moving:
            mask[site.span] = site.discrete and site.form != "deterministic"
        return mask

    def _conditional(self) -> Conditional:
        model = self.features.model
        try:
            return Conditional(model, self.evidence, self.evidence & False, self.unknown)
        except ValueError as error:
            names = listing(compress(model.sites, model.elements @ self.unknown))
            raise ValueError(
                f"A counterfactual must infer the hidden {names} from each row. {error} Give every "
                "feature that reads a hidden site a distribution, as in `Normal(a, 1)` in place of "
                "`a + noise`."
            ) from None

    def _require_invertible(self) -> None:
        def run(params: Params, x: jax.Array) -> None:
            for name, distribution in self._distributions(params, x).items():
                site = self.features.model.sites[name]
                try:
                    if site in self.moving and site.form != "deterministic":
                        distribution.counterfactual(distribution, x[site.span], x[site.span])
                except NO_QUANTILE:
                    raise ValueError(
                        f"The site {name!r} has a {type(distribution.core).__name__} distribution, "
                        "which has no CDF to infer a row's noise from. For counterfactuals, write "
                        "it with normal sites, or with one site with a CDF for each element."
                    ) from None

        with TRACING, float64():
            params = {name: draws[0] for name, draws in self.features.posterior.items()}
            jax.eval_shape(run, params, jnp.zeros(len(self.evidence)))

    def _distributions(self, params: Params, x: jax.Array) -> dict[str, SiteDistribution]:
        """Each site's distribution when all the sites have the values `x`."""
        model, found = self.features.model, {}

        def record(name: str, distribution: Any) -> jax.Array:
            found[name] = distribution
            return x[model.sites[name].span]

        model.call.run(params, record)
        return found

    def _resolve(self, params: Params, u: jax.Array, key: jax.Array) -> Params:
        return self.features.resolve(params, jax.random.uniform(key) if self.by_block else u[0])

    def _factual(
        self, params: Params, key: jax.Array, size: int, u: jax.Array, index: Any, row: jax.Array
    ) -> tuple[jax.Array, Notes]:
        """One sample of all the model's elements, given a row."""
        program, stream = self.features, Stream(u[1 + len(self.evidence) :], key, index, size)
        params, cells = self._resolve(params, u, key), program.spread(row)
        given, wanted = jnp.asarray(self.evidence), jnp.asarray(self.unknown)
        with handlers.block(), collect() as notes:
            x = self.hidden.draw(params, jnp.where(given, cells, 0), given, wanted, stream)
        return jnp.where(program.mask(range(len(row))), cells, x), notes

    def _counterfactual(
        self,
        params: Params,
        key: jax.Array,
        present: jax.Array,
        u: jax.Array,
        factual: jax.Array,
        row: jax.Array,
    ) -> jax.Array:
        """One sample of the columns, with the `present` ones set to `row`."""
        program, model = self.features, self.features.model
        params, on, x = self._resolve(params, u, key), program.spread(present), program.spread(row)
        before = self._distributions(params, factual)
        parents = dict(zip(model.sites, model.parents, strict=True))
        values: dict[str, jax.Array] = {}

        def has_changed(site: Site) -> jax.Array:
            return (values[site.name] != factual[site.span]).any()

        def visit(name: str, natural: Any) -> jax.Array:
            site = model.sites[name]
            value = factual[site.span]
            if site in self.moving:
                if isinstance(natural, SiteDistribution):
                    natural = natural.counterfactual(before[name], value, u[1:][site.span])
                inputs = map(has_changed, compress(model.sites.values(), parents[name]))
                value = jnp.where(jnp.array(list(inputs)).any(), natural, value)
            values[name] = jnp.where(on[site.span], x[site.span], value)
            return values[name]

        model.call.run(params, visit)
        # A discrete site would hide that the row is impossible under the program.
        return jnp.where(jnp.isnan(factual).any(), jnp.nan, model.join(values)[program.element_of])

    @cached_property
    def _compiled(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        def abduct_slot(params: Params, u: jax.Array, key: jax.Array, cells: jax.Array) -> Any:
            cells = jnp.broadcast_to(cells, (len(cells), len(u), cells.shape[2]))
            over_samples = jax.vmap(partial(self._factual, params, _as_key(key), len(u)))
            return jax.vmap(partial(over_samples, u, jnp.arange(len(u))))(cells)

        def abduct(*arguments: Any) -> Any:
            with TRACING:
                factual, notes = over_slots(abduct_slot, 3)(*arguments)
            return factual, jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2).swapaxes(0, 1), notes)

        def predict_slot(
            params: Params, u: Any, key: Any, present: Any, factual: Any, rows: Any
        ) -> jax.Array:
            one = partial(self._counterfactual, params, _as_key(key), present)
            return jnp.vectorize(one, signature="(u),(e),(c)->(c)")(u, factual, rows)

        def predict(params: Params, u: Any, key: Any, present: Any, factual: Any, rows: Any) -> Any:
            rows = jnp.moveaxis(rows, 0, -1)
            rows = jnp.broadcast_to(rows, (u.shape[0] * u.shape[1], *rows.shape[1:]))
            rows = rows.reshape(*u.shape[:2], *rows.shape[1:])
            with TRACING:
                samples = over_slots(predict_slot, 5)(params, u, key, present, factual, rows)
            return jnp.moveaxis(jax.lax.collapse(samples, 0, 2), -1, 0)

        return jax.jit(abduct), jax.jit(predict)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}


def _as_key(data: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")
