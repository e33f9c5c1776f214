"""Sample a user's `Program` under a coalition, by intervention or by Heskes' formula."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers

from probshap.common.arithmetic import ceil_div
from probshap.families import Step, Stream
from probshap.families.base import Params
from probshap.graphs import ChainGraph
from probshap.programs.chain import ChainProgram
from probshap.programs.conditionals import LEAST_BLOCK, Conditional, review
from probshap.programs.handlers import collect
from probshap.programs.program import Program
from probshap.programs.row_model import Site, Sites
from probshap.programs.sampling import InterventionSampler, Notes
from probshap.programs.site_distribution import Noise, SiteDistribution

_NUMBERS_PER_CALL = 2**22
_CHAIN_CHUNK = 2**12
_FEW_PARAMS = 128


class _UserProgramSampler(InterventionSampler):
    """The base class of both samplers.

    Under the plug-in distribution, a sample's first uniform number picks its posterior draw. Where
    chains or many parameters make that too expensive, a whole block shares one (`by_block`).
    """

    features: Program

    def _configure(self, conditionals: Sequence[Conditional]) -> None:
        model, posterior = self.features.model, self.features.posterior
        solving = any(conditional.solver for conditional in conditionals)
        self.by_block = solving or sum(draws[0].size for draws in posterior.values()) > _FEW_PARAMS
        self.least_block = LEAST_BLOCK if any(c.runs_chains for c in conditionals) else 1
        self.uniforms += 1
        # XLA seldom stores a site for all the call's rows, since only one of them is used.
        numbers = self.uniforms + model.elements.shape[1] * ceil_div(model.width, 32)
        self.chunk = min(_CHAIN_CHUNK if solving else self.chunk, _NUMBERS_PER_CALL // numbers)

    def _resolve(self, params: Params, stream: Stream) -> tuple[Params, Stream]:
        u = jax.random.uniform(stream.key) if self.by_block else stream.u[0]
        return self.features.resolve(params, u), replace(stream, u=stream.u[1:])

    def _any_draw(self, params: Params) -> Params:
        if params is None and self.features.posterior:
            return self.features.resolve({}, jax.random.uniform(numpyro.prng_key()))
        return params or {}

    def _with_draw_uniform(self, in_use: list[np.ndarray]) -> np.ndarray:
        return np.hstack([np.full((len(in_use[0]), 1), bool(self.features.posterior)), *in_use])

    def review(self, notes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return review(notes)


class ConditionedProgram(_UserProgramSampler, ChainProgram):
    """Heskes' formula over a program's observational conditionals."""

    def __init__(self, features: Program, steps: Sequence[Step]) -> None:
        super().__init__(features, steps)
        self.conditionals = [features.conditional(step) for step in self.steps]
        self._configure(self.conditionals)

    def __call__(self, params: Params = None) -> dict[str, jax.Array]:
        return super().__call__(self._any_draw(params))

    def intervene(
        self, params: Params, row: jax.Array, present: jax.Array, stream: Stream
    ) -> tuple[list[jax.Array], Notes]:
        params, stream = self._resolve(params, stream)
        return super().intervene(params, row, present, stream)

    def in_use(self, present: np.ndarray) -> np.ndarray:
        on = self.features.spread(present)
        return self._with_draw_uniform(
            [conditional.in_use(on) for conditional in self.conditionals]
        )


class Intervention(_UserProgramSampler):
    """A program under the true `do`-operator.

    `players` lists the columns that are only ever set together. Present columns that are
    `observed` are seen rather than set, so that they inform hidden causes; they must not descend
    from any that is set.
    """

    def __init__(
        self, features: Program, players: Sequence[Collection[int]], observed: Sequence[int] = ()
    ) -> None:
        self.features, model = features, features.model
        self.interacting = {
            site.name for site in features.sites if _interacts(site, features, players)
        }
        self.within = {
            site.name: Conditional.within(model, site)
            for site in features.sites
            if site.name in self.interacting and site.form == "joint" and not site.clamps
        }
        seen = features.mask(observed)
        unseen = features.mask(range(len(features.schema))) & ~seen
        self.observation = Conditional(model, seen, seen & False, unseen) if seen.any() else None
        self.uniforms = 1 + model.uniforms
        self._configure([*self.within.values(), *filter(None, [self.observation])])

    def __call__(self, params: Params = None) -> Any:
        """The user's model under one posterior draw, or under a random one."""
        call = self.features.model.call
        return handlers.substitute(call.function, self._any_draw(params))(**call.kwargs)

    def intervene(
        self, params: Params, row: jax.Array, present: jax.Array, stream: Stream
    ) -> tuple[list[jax.Array], Notes]:
        program = self.features
        params, stream = self._resolve(params, stream)
        on = program.spread(present)
        x, seen = jnp.where(on, program.spread(row), 0), jnp.zeros_like(on)
        with handlers.block(), collect() as notes:
            if (observation := self.observation) is not None:
                given, wanted = on & observation.always, program.spread(~present)
                causes, seen = observation.causes(params, x, given, wanted, stream)
                x, on = jnp.where(on, x, causes), on | seen
            values = self._forward(params, x, on, seen, stream)
        places = zip(program.site_of, program.element_of, strict=True)
        columns = [values[site.name][i - site.span.start].astype(float) for site, i in places]
        if self.by_block:  # A discrete site would hide that its evidence was impossible.
            columns = [jnp.where(jnp.isnan(x).any(), jnp.nan, column) for column in columns]
        return columns, notes

    def _forward(
        self, params: Params, x: jax.Array, on: jax.Array, seen: jax.Array, stream: Stream
    ) -> Sites:
        model = self.features.model
        drawn: Sites = {}

        def draw(site: Site, distribution: SiteDistribution, noise: Noise) -> jax.Array:
            cells, fixed = x[site.span], on[site.span]
            if site.name in self.interacting:
                value = (distribution.draw_clamped if site.clamps else distribution.draw_given)(
                    noise, cells, fixed
                )
            elif self.observation is not None:
                value = distribution.draw_given(noise, cells, seen[site.span])
            else:
                value = distribution.draw(noise)
            drawn[site.name] = jnp.where(fixed, cells, value)
            if site.name in self.within:
                drawn[site.name] = self._complete(site, params, x, on, drawn, stream)
            return drawn[site.name]

        settable = model.sites.values() if self.observation else self.features.sites
        return model.forward(params, stream, x, on, settable, draw)

    def _complete(
        self, site: Site, params: Params, x: jax.Array, on: jax.Array, drawn: Sites, stream: Stream
    ) -> jax.Array:
        """Infer the rest of a site from its set elements, given the sites drawn before it."""
        model, conditional = self.features.model, self.within[site.name]
        inside, earlier = conditional.sometimes, conditional.always
        sampled = np.array([name in drawn for name in model.sites]) @ model.elements
        known = (on & (inside | earlier)) | (earlier & sampled)
        stream = replace(stream, key=jax.random.fold_in(stream.key, 2**31 + site.span.start))
        sample, _ = conditional.solve(
            params, model.join(model.split(x) | drawn), known, jnp.asarray(inside), stream
        )
        return sample[site.span]

    def informing(self, present: np.ndarray) -> np.ndarray:
        if self.observation is not None:  # Observed columns also inform through hidden causes.
            return present
        place = self.features.site_index
        parents = self.features.reads[np.ix_(place, place)]
        for columns in self.interacting_columns():
            parents[np.ix_(columns, columns)] = True
        return present & (~present @ parents)

    def interacting_columns(self) -> list[tuple[int, ...]]:
        names = np.array([site.name for site in self.features.site_of])
        return [tuple(np.flatnonzero(names == name).tolist()) for name in sorted(self.interacting)]

    def in_use(self, present: np.ndarray) -> np.ndarray:
        first = np.full((len(present), 1), self.by_block)
        return self._with_draw_uniform(
            [first, self.features.model.in_use(self.features.spread(present))]
        )


def _interacts(site: Site, program: Program, players: Sequence[Collection[int]]) -> bool:
    """Whether setting part of a site can move the rest of it."""
    columns = {j for j, other in enumerate(program.site_of) if other is site}
    flag = program.confounding.get(site.name)
    if site.form == "deterministic" and flag is False:
        raise ValueError(
            f"`confounding` says that the elements of {site.name!r} interact, but it is "
            "deterministic, and has no density to draw the rest of them from. Pass True."
        )
    if site.form in ("deterministic", "independent") or any(
        columns <= set(player) for player in players
    ):
        return False
    if flag is None and not site.clamps:
        raise ValueError(
            f"kind='do' sets part of the vector site {site.name!r}, so `Program` needs "
            f"`confounding={{{site.name!r}: True}}` if a hidden cause links its elements, or "
            "False if they interact."
        )
    return not flag


def causal_graph(program: Program) -> ChainGraph:
    """The program's own order: a component for each feature site, after its ancestors.

    Hidden causes make no difference to it. A vector site's flag is its `confounding`.
    """
    model = program.model
    columns: dict[str, list[Hashable]] = {}
    for name, site in zip(program.schema.names, program.site_of, strict=True):
        columns.setdefault(site.name, []).append(name)
    components, flags, parents = [], [], []
    for site, ancestors in zip(model.sites.values(), model.ancestors, strict=True):
        if site.name in columns:
            flag = program.confounding.get(site.name, False if site.clamps else None)
            components.append(columns[site.name])
            flags.append(site.form in ("deterministic", "independent") or flag)
            parents.append(
                [c for n in compress(model.sites, ancestors) for c in columns.get(n, [])]
            )
    return ChainGraph(components, flags).with_parents(parents)
