"""Mechanisms that the user states: a formula or a numpyro distribution, perhaps with parameters."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from probshap.common.checks import listing, require_choice, suggestion, warn_of
from probshap.common.posteriors import judge_posterior
from probshap.common.precision import float64, with_own_arrays
from probshap.common.thinning import thin
from probshap.families.base import Step
from probshap.tables import Column, Schema, Training

type Function = Callable[[Mapping[Any, Any]], Any]

_CHAINS, _WARMUP, _KEPT = 4, 500, 500
# A formula is at odds with the data if it misses by this share of the column's spread.
_TOLERATED_MISS = 0.1


class Category:
    """A parent with text levels. Compare it with a label, or index an array by its `codes`."""

    def __init__(self, column: Column, cells: Any) -> None:
        self.column, self.codes = column, jnp.nan_to_num(cells, nan=-1).astype(int)

    def isin(self, labels: Iterable[Hashable]) -> jax.Array:
        labels = list(labels)
        for label in labels:
            require_choice(f"x[{self.column.name!r}]", label, self.column.levels)
        return jnp.isin(self.codes, jnp.array([self.column.levels.index(v) for v in labels]))

    def __eq__(self, label: object) -> jax.Array:  # type: ignore[override]
        return self.isin([label])

    def __ne__(self, label: object) -> jax.Array:  # type: ignore[override]
        return ~self.isin([label])


class _Parents(Mapping[Any, Any]):
    """The values that a function may read. It lists the parents, and records what is read."""

    def __init__(
        self, schema: Schema, j: int, cells: Mapping[int, Any], parents: tuple[int, ...]
    ) -> None:
        self.schema, self.j, self.cells, self.parents = schema, j, cells, parents
        self.read: set[int] = set()

    def __getitem__(self, name: Any) -> Any:
        schema, child = self.schema, self.schema.names[self.j]
        if name not in schema.position:
            hint = suggestion(name, schema.names)
            raise ValueError(
                f"The mechanism of {child!r} reads {name!r}, which is no column. {hint}"
            )
        if (k := schema.position[name]) not in self.cells:
            raise ValueError(
                f"The mechanism of {child!r} reads {name!r}, which the graph does not put before "
                f"it. Make {name!r} a parent of {child!r}, or a member of its component."
            )
        self.read.add(k)
        column, cells = schema.columns[k], jnp.asarray(self.cells[k])
        if (numbers := column.level_numbers) is not None:
            return jnp.append(numbers, jnp.nan)[Category(column, cells).codes]
        return Category(column, cells) if column.has_levels else cells

    def __iter__(self) -> Iterator[Any]:
        return (self.schema.names[k] for k in self.parents)

    def __len__(self) -> int:
        return len(self.parents)


@dataclass(frozen=True)
class Formula:
    """A stated mechanism without its posterior. Equal ones share a compiled sampler."""

    function: Function
    schema: Schema
    column: int
    parents: tuple[int, ...]
    reads: tuple[int, ...]
    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @property
    def size(self) -> int:
        return sum(int(np.prod(shape)) for _, shape in self.shapes)

    def unflatten(self, parameters: Any) -> dict[str, Any]:
        """Each site's values, from the last axis."""
        named, start = {}, 0
        for name, shape in self.shapes:
            stop = start + int(np.prod(shape))
            named[name] = parameters[..., start:stop].reshape((*parameters.shape[:-1], *shape))
            start = stop
        return named

    def log_prob(self, parameters: jax.Array, cells: Any, value: jax.Array) -> jax.Array:
        """A value that a formula fixes has probability 1."""
        result = self.evaluate(parameters, cells)
        if not isinstance(result, dist.Distribution):
            fixed = jnp.isclose(self.encode(jnp.asarray(result, float)), value, rtol=1e-4)
            return jnp.where(fixed, 0, -jnp.inf)
        return result.log_prob(
            self.decode(value).astype(int if result.support.is_discrete else float)
        )

    def evaluate(self, parameters: jax.Array, cells: Any) -> Any:
        """The function's value or distribution, from flat parameters and the columns it reads."""
        known = dict(zip(self.reads, cells, strict=True))
        given = handlers.substitute(data=self.unflatten(parameters))
        with handlers.block(), given, numpyro.validation_enabled(False):
            return with_own_arrays(self.function)(
                _Parents(self.schema, self.column, known, self.parents)
            )

    def draw(self, parameters: jax.Array, cells: jax.Array, u: jax.Array) -> jax.Array:
        """One encoded sample. Without an inverse CDF, the uniform number seeds a key."""
        result = self.evaluate(parameters, cells)
        if isinstance(result, dist.Distribution):
            try:
                result = result.icdf(u)
            except (NotImplementedError, ImportError):
                result = result.sample(jax.random.key((u * 2**31).astype(jnp.uint32)))
        return self.encode(jnp.asarray(result, float).reshape(()))

    def encode(self, values: Any) -> Any:
        """Levels that are numbers are stated as themselves, and other levels by their codes."""
        column = self.schema.columns[self.column]
        if (numbers := column.level_numbers) is not None:
            nearest = jnp.abs(values[..., None] - numbers).argmin(axis=-1)
            return jnp.where(jnp.isnan(values), jnp.nan, nearest)
        return jnp.rint(values) if column.kind == "integer" else values

    def decode(self, cells: Any) -> Any:
        column = self.schema.columns[self.column]
        numbers = column.level_numbers
        if numbers is None:
            return cells
        return jnp.append(numbers, jnp.nan)[Category(column, cells).codes]


@dataclass(frozen=True, eq=False)
class Declared:
    """A stated mechanism with its posterior: `samples` holds arrays of chains by draws."""

    formula: Formula
    is_random: bool
    samples: dict[str, np.ndarray]
    cautions: list[str]

    @property
    def reads(self) -> tuple[int, ...]:
        return self.formula.reads

    def draws(self, count: int) -> np.ndarray:
        """The posterior mean of the flat parameters, and then `count` draws."""
        parts = [self.samples[name].reshape(_CHAINS * _KEPT, -1) for name, _ in self.formula.shapes]
        flat = np.hstack([np.zeros((_CHAINS * _KEPT, 0)), *parts])
        return np.vstack([flat.mean(axis=0), flat[thin(np.arange(count), len(flat))]])


@dataclass(eq=False)
class Declaration:
    """The user's function for a column, which is fitted once for each set of columns it reads."""

    function: Function
    column: int
    training: Training
    seed: int
    _fitted: dict[tuple[int, ...], Declared] = field(default_factory=dict)

    @property
    def cautions(self) -> list[str]:
        return [caution for declared in self._fitted.values() for caution in declared.cautions]

    def along(self, step: Step) -> Declared:
        schema, matrix, j = self.training.schema, self.training.matrix, self.column
        # A constant column is in no step, and may be read all the same.
        allowed = {*step.parents, *step.columns, *self.training.constants} - {j}
        parents = step.parents or tuple(k for k in step.columns if k != j)
        cells = _Parents(schema, j, {k: matrix[:, k] for k in allowed}, parents)
        with float64(), numpyro.validation_enabled(False), handlers.block():
            with handlers.seed(rng_seed=0), handlers.trace() as trace:
                result = self.function(cells)
            reads = tuple(sorted(cells.read))
            if reads not in self._fitted:
                sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
                shapes = tuple((name, jnp.shape(sites[name]["value"])) for name in sorted(sites))
                listed = tuple(k for k in parents if k in reads)
                formula = Formula(self.function, schema, j, listed, reads, shapes)
                self._fitted[reads] = self._fit(formula, result)
                warn_of(self._fitted[reads].cautions)
        return self._fitted[reads]

    def _fit(self, formula: Formula, result: Any) -> Declared:
        matrix, name = self.training.matrix, self.training.schema.names[self.column]
        random = isinstance(result, dist.Distribution)
        shape = result.shape() if random else np.shape(result)
        if result is None or shape not in ((), (len(matrix),)):
            raise ValueError(
                f"The mechanism of {name!r} must return one value for each row, or a distribution "
                f"of one; it returned {type(result).__name__} of shape {shape}."
            )
        known = ~np.isnan(matrix[:, [self.column, *formula.reads]]).any(axis=1)
        if not random:
            if formula.shapes:
                raise ValueError(
                    f"The mechanism of {name!r} has the parameters {listing(dict(formula.shapes))} "
                    "but returns a value, so data cannot estimate them. Return a distribution."
                )
            return Declared(formula, False, {}, self._compare(formula, result))
        if not formula.shapes:
            return Declared(formula, True, {}, [])
        weights = self.training.weights * self.training.effective_size / len(matrix)
        sampler = numpyro.infer.MCMC(
            numpyro.infer.NUTS(partial(self._model, formula, matrix[known], weights[known])),
            num_warmup=_WARMUP,
            num_samples=_KEPT,
            num_chains=_CHAINS,
            chain_method="vectorized",
            progress_bar=False,
        )
        sampler.run(jax.random.key(self.seed))
        chains = sampler.get_samples(group_by_chain=True)
        samples = {site: np.asarray(chains[site]) for site, _ in formula.shapes}
        caution = judge_posterior(sampler).caution
        cautions = [f"In the mechanism of {name!r}: {caution}"] if caution else []
        return Declared(formula, True, samples, cautions)

    def _model(self, formula: Formula, matrix: np.ndarray, weights: np.ndarray) -> None:
        cells = {k: matrix[:, k] for k in formula.reads}
        result = with_own_arrays(self.function)(
            _Parents(formula.schema, self.column, cells, formula.parents)
        )
        observed = formula.decode(jnp.asarray(matrix[:, self.column]))
        observed = observed.astype(int) if result.support.is_discrete else observed
        numpyro.factor("training rows", weights @ result.log_prob(observed))

    def _compare(self, formula: Formula, result: Any) -> list[str]:
        cells, name = self.training.matrix[:, self.column], formula.schema.names[self.column]
        values = np.broadcast_to(formula.encode(jnp.asarray(result, float)), cells.shape)
        known = ~np.isnan(cells)
        if known.all() and not np.isfinite(values).all():
            raise ValueError(
                f"The mechanism of {name!r} gives NaN or infinity for some training rows in "
                "which the column has a value. Make it handle their parents."
            )
        miss = np.sqrt(np.nanmean(np.square(values - cells))) / np.nanstd(cells)
        if miss <= _TOLERATED_MISS:
            return []
        return [
            f"The formula for {name!r} misses its training values by {miss:.0%} of their standard "
            "deviation. Samples follow the formula; return a distribution to allow for noise."
        ]


def read_mechanisms(mechanisms: Any, training: Training, seed: int) -> dict[int, Declaration]:
    if not isinstance(mechanisms, Mapping):
        raise TypeError(f"`mechanisms` must map columns to functions, not {mechanisms!r}.")
    found = {}
    for name, function in mechanisms.items():
        j = training.schema.locate(name, "mechanisms")
        if not callable(function):
            raise TypeError(
                f"`mechanisms[{name!r}]` must be a function of the column's parents, such as "
                f"`lambda x: x['a'] + x['b']`, not {function!r}."
            )
        if j in training.constants:
            raise ValueError(f"`mechanisms` names {name!r}, which never varies; leave it out.")
        found[j] = Declaration(function, j, training, seed)
    return found
