"""The default feature model, which is fitted along whatever graph it is asked to serve."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probshap.common.checks import require_count, warn_of
from probshap.common.precision import float64
from probshap.common.progress import on_terminal, progress_bar
from probshap.common.threads import one_blas_thread
from probshap.families.base import (
    FeatureModel,
    Params,
    Query,
    Step,
    Stream,
    require_rows,
    varying_columns,
)
from probshap.families.mechanisms import sampler, summaries
from probshap.families.mechanisms.assembly import Assembly
from probshap.families.mechanisms.declared import Function, read_mechanisms
from probshap.families.mechanisms.fitting import FittedComponent, Fitter, Member
from probshap.tables import Training

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

_FITTING = threading.RLock()


@dataclass(frozen=True)
class AutoFamily:
    """The default family: a Bayesian additive regression for each column, given its parents.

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
        features = Mechanisms(training, self.mechanisms, seed)
        warn_of(training.cautions)
        return features if varying_columns(training) else _Constants(training)


class _Constants(FeatureModel):
    """The model of a table in which no column varies, so that nothing is ever drawn."""

    name = "constants"
    inference = None

    def __init__(self, training: Training) -> None:
        self.schema, self.training = training.schema, training

    def draws(self, count: int, seed: int) -> Params:
        return np.zeros((count, 1))

    def plug_in(self) -> Params:
        return np.zeros(1)

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        return query.values


class Mechanisms(FeatureModel):
    """The default family's model: a mechanism for each column, along the components of a graph.

    Without a graph, all columns form one interacting component. A component is fitted when it is
    first needed, and is then cached for every graph that has it.
    """

    name = "mechanisms"
    inference = "Laplace"
    training: Training

    def __init__(
        self, training: Training, mechanisms: Mapping[Hashable, Function], seed: int
    ) -> None:
        require_rows(training)
        self.schema, self.training = training.schema, training
        self.notes = training.notes | {"stated_mechanisms": [str(name) for name in mechanisms]}
        self.fitter = Fitter(training, read_mechanisms(mechanisms, training, seed))
        self.steps: tuple[Step, ...] = (Step(tuple(varying_columns(training))),)

    def along(self, steps: Sequence[Step]) -> "Mechanisms":
        steps = tuple(step for step in steps if step.columns)
        if steps == self.steps:
            return self
        other = copy(self)
        other.steps = steps
        for name in ("components", "assembly"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def components(self) -> list[FittedComponent]:
        shown = None if on_terminal() else False
        with _FITTING, one_blas_thread(), progress_bar("Fitting", "mechanisms", shown) as bar:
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
        assembly, uniforms, span = self.assembly, self._uniforms(query.step), self._span(query.step)
        u = jnp.full(len(assembly.owners), 0.5).at[uniforms].set(stream.u)
        parameters, first = jnp.asarray(params, jnp.float32)[None], jnp.zeros(1, jnp.int32)
        slots = sampler.prepare(
            assembly.layout, parameters, first, query.given[None], u[:, None, None]
        )
        row = query.x.at[np.array(list(self.constants), int)].set(list(self.constants.values()))
        arguments = assembly.layout, parameters, slots, row[None], (span.start, span.stop)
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

    def typical_rows(self, count: int, seed: int = 0) -> np.ndarray:
        row = np.array([self.constants.get(j, 0.0) for j in range(len(self.schema))])
        # One component of all columns imposes none of the graph's independences.
        assembly = self.along(
            [Step(tuple(varying_columns(self.training)), confounded=True)]
        ).assembly
        u = np.random.default_rng(seed).random((len(assembly.owners), 1, count))
        drawn = _sample(assembly, assembly.parameters(0, 0), row[None], [], u, assembly.spans[0])
        return drawn[:, 0, 0].T

    def member(self, j: int) -> tuple[FittedComponent, Member]:
        return next((c, m) for c in self.components for m in c.members if m.column == j)

    def summary(self) -> pd.DataFrame:
        """A row for each term of each mechanism: its prior, and a summary of its posterior.

        The index is the column, the part of its mechanism and the term. The parts "choice 1",
        "choice 2" and so on decide first whether the cell is missing, and then among its levels or
        point masses. "mean" and "spread" describe a continuous value.

        - `form`: the kind of mechanism, with the scale of a numeric one.
        - `coefficients`: how many the term has.
        - `inclusion`: the prior probability that they are not all zero.
        - `prior_sd`: the sd of the normal prior that approximates that spike and slab.
        - `dof`: the term's effective degrees of freedom.
        - `chi_squared`: its chi-squared statistic, after shrinkage.
        """
        return summaries.summary(self)

    def model(self, column: Hashable, part: str | None = None) -> Callable[[], None]:
        """One regression as a numpyro model of the training rows, with a site for each term.

        `part` is named as in `summary`, and is by default the mean or else the last choice. The
        priors are the normal ones of `summary`, and the mechanism's other parts are held fixed.
        """
        return summaries.numpyro_model(self, column, part)

    def to_arviz(self, draws: int = 400, *, seed: int = 0) -> "xarray.DataTree":
        """Posterior draws of every term's coefficients, named "column: part: term"."""
        return summaries.to_arviz(
            self, require_count("draws", draws), require_count("seed", seed, 0)
        )

    def plot(self, columns: Hashable | Sequence[Hashable] | None = None) -> "Figure":
        """Each mechanism against the parents that matter most, with 95% bands and the data.

        By default it shows the first twelve columns that have a parent that matters.
        """
        from probshap.plots.mechanisms import plot_mechanisms

        return plot_mechanisms(self, columns)

    def cautions(self, diagnostics: dict[str, np.ndarray]) -> list[str]:
        stated = (each.cautions for each in self.fitter.declarations.values())
        return [*self.training.cautions, *(caution for each in stated for caution in each)]


def predictive(
    features: Mechanisms,
    j: int,
    rows: np.ndarray,
    parameters: np.ndarray,
    u: np.ndarray,
    later: bool = True,
) -> np.ndarray:
    """Samples of column `j` given the other cells of encoded rows: (rows, draws, samples).

    `u` is (uniforms of all columns, draws, samples). Later members of an interacting component
    are given only if `later`.
    """
    turn = features.assembly.layout.members.column.tolist().index(j)
    present = [k for k in range(len(features.schema)) if k != j and later]
    drawn = _sample(features.assembly, parameters, rows, present, u, range(turn, turn + 1))
    return drawn[j].swapaxes(0, 1)


def _sample(
    assembly: Assembly,
    parameters: np.ndarray,
    rows: np.ndarray,
    present: list[int],
    u: np.ndarray,
    span: range,
) -> np.ndarray:
    """(columns, draws, rows, samples), with a slot for each draw."""
    mask = np.tile(np.isin(np.arange(assembly.width), present), (len(parameters), 1))
    with float64():
        slots = sampler.prepare(assembly.layout, parameters, np.arange(len(mask)), mask, u)
        arguments = assembly.layout, parameters, slots, rows, (span.start, span.stop)
        return np.array(sampler.sample(assembly.abilities, *arguments))
