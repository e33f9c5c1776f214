"""The default feature model, which is fitted along whatever graph it is asked to serve."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probshap.common.precision import float64
from probshap.common.progress import on_terminal, progress_bar
from probshap.families.base import (
    FeatureModel,
    Params,
    Query,
    Step,
    Stream,
    require_rows,
    varying_columns,
)
from probshap.families.mechanisms import sampler
from probshap.families.mechanisms.assembly import Assembly
from probshap.families.mechanisms.declared import Function, read_mechanisms
from probshap.families.mechanisms.fitting import FittedComponent, Fitter
from probshap.tables import Training

_FITTING = threading.RLock()


@dataclass(frozen=True)
class MechanismsFamily:
    """A Bayesian additive regression for each column, given its parents.

    Parameters
    ----------
    mechanisms
        The user's own functions for some columns, as `fit` describes them.

    Examples
    --------
    >>> import numpy as np, probshap as ps
    >>> ps.fit(np.random.default_rng(0).normal(size=(100, 3)))
    <FeatureModel 'mechanisms' over 3 columns, Laplace posterior>
    """

    mechanisms: Mapping[Hashable, Function] = field(default_factory=dict)

    def fit(self, training: Training, seed: int) -> FeatureModel:
        return Mechanisms(training, self.mechanisms, seed)


class Mechanisms(FeatureModel):
    """Mechanisms for the components in `steps`. Until `along` says otherwise, all columns interact.

    A component is fitted when it is first needed, and is then kept for every graph that has it.
    """

    name = "mechanisms"
    inference = "Laplace"
    uses_clusters = True
    training: Training

    def __init__(
        self, training: Training, mechanisms: Mapping[Hashable, Function], seed: int
    ) -> None:
        require_rows(training)
        self.schema, self.training, self.seed = training.schema, training, seed
        self.stated = dict(mechanisms) if isinstance(mechanisms, Mapping) else mechanisms
        self.fitter = Fitter(training, read_mechanisms(mechanisms, training, seed))
        self.steps: tuple[Step, ...] = (Step(tuple(varying_columns(training))),)

    def along(self, steps: Sequence[Step]) -> "Mechanisms":
        if tuple(steps) == self.steps:
            return self
        other = copy(self)
        other.steps = tuple(steps)
        for name in ("components", "assembly"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def components(self) -> list[FittedComponent]:
        shown = None if on_terminal() else False
        with _FITTING, progress_bar("Fitting", "mechanisms", shown) as bar:
            return [self.fitter.component(step, bar.update) for step in self.steps if step.columns]

    @cached_property
    def assembly(self) -> Assembly:
        return Assembly(self.fitter, self.components)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "assembly"}

    def draws(self, count: int, seed: int) -> Params:
        return self.assembly.parameters(count, seed)[1:]

    def plug_in(self) -> Params:
        return self.assembly.parameters(0, 0)[0]

    def uniforms(self, step: Step) -> int:
        return len(self._uniforms(step))

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        assembly, own, span = self.assembly, self._uniforms(query.step), self._span(query.step)
        u = jnp.full(len(assembly.owners), 0.5).at[own].set(stream.u)
        parameters, first = jnp.asarray(params, jnp.float32)[None], jnp.zeros(1, jnp.int32)
        slots = sampler.prepare(assembly.layout, parameters, first, query.given[None], u[:, None, None])
        row = query.x.at[np.array(list(self.constants), int)].set(list(self.constants.values()))
        arguments = assembly.layout, parameters, slots, row[None], np.int32([span.start, span.stop])
        return sampler.sample(assembly.abilities, *arguments)[np.array(query.step.columns), 0, 0, 0]

    def _span(self, step: Step) -> range:
        """The members that a step draws. One interacting component of all columns serves any."""
        if step in self.steps:
            return self.assembly.spans[self.steps.index(step)]
        if len(self.steps) > 1 or self.steps[0].confounded:
            raise ValueError(f"These mechanisms were fitted along a graph that lacks {step}.")
        return self.assembly.spans[0]

    def _uniforms(self, step: Step) -> np.ndarray:
        drawn = self.assembly.layout.members.column[self._span(step)]
        return np.flatnonzero(np.isin(self.assembly.owners, drawn))

    def without_interactions(self) -> "Mechanisms":
        """The same joint distribution, with none of the mechanisms that only interventions need."""
        return self.along([Step(step.columns, step.parents, True) for step in self.steps])

    def typical_rows(self, count: int, seed: int = 0) -> np.ndarray:
        row = np.array([self.constants.get(j, 0.0) for j in range(len(self.schema))])
        if len(self.constants) == len(row):
            return np.tile(row, (count, 1))
        assembly = self.without_interactions().assembly
        u = np.random.default_rng(seed).random((len(assembly.owners), 1, count))
        with float64():
            parameters, absent = assembly.parameters(0, 0), np.zeros((1, len(row)), bool)
            slots = sampler.prepare(assembly.layout, parameters, np.zeros(1, np.int32), absent, u)
            span = np.int32([0, assembly.spans[-1].stop])
            arguments = assembly.layout, parameters, slots, row[None], span
            return np.array(sampler.sample(assembly.abilities, *arguments))[:, 0, 0].T

    @property
    def notes(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self.training.notes

    def cautions(self, diagnostics: dict[str, np.ndarray]) -> list[str]:
        stated = (own.cautions for own in self.fitter.declarations.values())
        return [*self.training.cautions, *(caution for own in stated for caution in own)]
