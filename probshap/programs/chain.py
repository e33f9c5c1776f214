"""Heskes' formula as a numpyro program."""

from collections.abc import Sequence
from copy import copy

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers

from probshap.common.checks import listing
from probshap.families import FeatureModel, Step, Stream
from probshap.families.base import Params
from probshap.families.normal import take
from probshap.graphs import ChainGraph, Players
from probshap.programs.component import Component
from probshap.programs.handlers import collect, do, supply
from probshap.programs.sampling import InterventionSampler, Notes


def steps_of(kind: str, graph: ChainGraph | None, players: Players) -> tuple[Step, ...]:
    """The components to draw. Marginal and conditional values are one component of all columns."""
    if kind != "causal" or graph is None:
        return (Step(tuple(range(len(players.schema))), confounded=kind == "marginal"),)
    steps = []
    for members, flag, parents in zip(
        graph.components, graph.confounding, graph.parents, strict=True
    ):
        columns = players.expand(members)
        one_player = any(set(columns) <= set(player) for player in players.columns)
        if flag is None and not one_player:
            raise ValueError(
                f"Causal values need `confounding` for the component {listing(members)}: pass "
                "True to `ChainGraph` if a hidden cause links its members, False if they interact."
            )
        steps.append(Step(columns, players.expand(parents), bool(flag)))
    return tuple(steps)


class ChainProgram(InterventionSampler):
    """A chain graph over a feature model, as an ordinary numpyro model.

    It has a `sample` site for each component and a `deterministic` site for each column, where a
    category appears as its code. Call it with one posterior draw, or with nothing for the
    plug-in parameters.
    """

    _draws_set_members = False

    def __init__(self, features: FeatureModel, steps: Sequence[Step]) -> None:
        steps = [step.without(features.constants) for step in steps]
        self.steps = tuple(step for step in steps if step.columns)
        self.features = features = features.along(self.steps)
        self.sites = [str(name) for name in features.schema.names]
        drawn = {j for step in self.steps for j in step.columns}
        self.undrawn = [j for j in range(len(self.sites)) if j not in drawn]
        self.uniforms = sum(map(features.uniforms, self.steps))

    def default(self, column: int) -> float:
        """A column that no step draws is a constant, or an input for `do` to set."""
        return self.features.constants.get(column, 0.0)

    def __call__(self, params: Params = None) -> dict[str, jax.Array]:
        if params is None:
            params = jax.tree.map(jnp.asarray, self.features.plug_in())
        x: dict[int, jax.Array] = {}

        def record(columns: Sequence[int], values: jax.Array) -> jax.Array:
            """Give each column its site, at which a handler may put another value."""
            drawn = dict(zip(columns, jnp.unstack(values), strict=True))
            x.update({j: numpyro.deterministic(self.sites[j], drawn[j]) for j in drawn})
            return (
                values if all(x[j] is drawn[j] for j in drawn) else jnp.array([x[j] for j in drawn])
            )

        constants = [self.default(j) for j in self.undrawn]
        known = record(self.undrawn, jnp.array(constants))  # `x` as one vector, for speed.
        for i, step in enumerate(self.steps):
            place = {j: k for k, j in enumerate(x)}
            parents = take(known, np.array([place[j] for j in step.parents], dtype=int))
            component = Component(self.features, params, step, parents, self._draws_set_members)
            members = jnp.asarray(numpyro.sample(f"component[{i}]", component))
            known = jnp.concatenate([known, record(step.columns, members)])
        return {self.sites[j]: jnp.asarray(x[j]) for j in self.features.schema.table_order}

    def intervene(
        self, params: Params, row: jax.Array, present: jax.Array, stream: Stream
    ) -> tuple[list[jax.Array], Notes]:
        sites = {self.sites[j]: np.array(j) for j in self.undrawn}
        sites |= {f"component[{i}]": np.array(step.columns) for i, step in enumerate(self.steps)}
        values, where = ({site: take(a, j) for site, j in sites.items()} for a in (row, present))
        with handlers.block(), collect() as notes, supply(stream):
            sample = do(self, values, where)(params)  # type: ignore[arg-type]
        return [sample[site] for site in self.sites], notes

    def coupled(self) -> InterventionSampler:
        """A family may use its uniform numbers otherwise when it draws fewer members."""
        other = copy(self)
        other._draws_set_members = True
        return other

    def interacting_columns(self) -> list[tuple[int, ...]]:
        return [step.columns for step in self.steps if step.interacts]

    def informing(self, present: np.ndarray) -> np.ndarray:
        read = np.zeros_like(present)
        for step in self.steps:
            given = step.parents + (step.columns if step.interacts else ())
            read[:, given] |= ~present[:, step.columns].all(axis=1, keepdims=True)
        return present & read

    def in_use(self, present: np.ndarray) -> np.ndarray:
        parts = [np.zeros((len(present), 0), dtype=bool)]
        for step in self.steps:
            absent, count = ~present[:, step.columns], self.features.uniforms(step)
            extra = np.repeat(absent.any(axis=1, keepdims=True), count, axis=1)
            parts.append(np.hstack([absent, extra])[:, :count])
        return np.hstack(parts)
