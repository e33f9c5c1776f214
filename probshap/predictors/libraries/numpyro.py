"""numpyro outcome models: the mean of the outcome, given one posterior draw."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro import handlers

from probshap.common.checks import listing
from probshap.common.types import ModelFunction
from probshap.predictors.calls import Call, function_name
from probshap.predictors.inputs import Inputs
from probshap.tables import Column, Schema

type Draws = dict[str, np.ndarray]
type Draw = Mapping[str, np.ndarray | jax.Array]
type Site = dict[str, Any]
type Trace = dict[str, Site]

_WRAPPERS = (dist.ExpandedDistribution, dist.Independent, dist.MaskedDistribution)
_BERNOULLI = (dist.BernoulliProbs, dist.BernoulliLogits)
_CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)


@dataclass(frozen=True)
class OutcomeModel:
    """A model whose arguments are filled from a table.

    An argument with a column's name gets that column. The first other one gets the remaining
    columns, in the `form` "matrix", "mapping" or "frame". Any further one is the outcome, or
    keeps its default.
    """

    model: Callable[..., object]
    schema: Schema
    form: str

    @property
    def inputs(self) -> Inputs:
        container: Literal["pandas", "numbers"] = "pandas" if self.form == "frame" else "numbers"
        return replace(Inputs.whole(self.schema), container=container)

    def trace(
        self, params: Draw, table: Any, seed: int = 0, into: handlers.trace | None = None
    ) -> Trace:
        def fitted(site: Site) -> jax.Array | None:
            latent = site["type"] == "sample" and not site["is_observed"]
            known = (latent or site["type"] == "param") and site["name"] in params
            return jnp.asarray(params[site["name"]]) if known else None

        model = handlers.substitute(handlers.seed(self.model, seed), substitute_fn=fitted)
        with into or handlers.trace() as trace:
            model(**self._arguments(table))
        return trace

    def mean(self, site: str, params: Draw, table: Any, seed: int = 0) -> jax.Array:
        found = self.trace(params, table, seed)[site]
        if found["type"] == "deterministic":
            return found["value"]
        core = _core(found["fn"])
        if isinstance(core, _BERNOULLI):
            return jnp.stack([1 - core.probs, core.probs], axis=-1)
        return core.probs if isinstance(core, _CATEGORICAL) else found["fn"].mean

    def _arguments(self, table: Any) -> dict[str, object]:
        columns = [self.schema.columns[j] for j in self.schema.table_order]
        if self.form == "frame":
            cells = {column.name: table[column.name].to_numpy() for column in columns}
        else:
            cells = {c.name: _typed(c, table[:, i]) for i, c in enumerate(columns)}
        parameters = [
            each
            for each in inspect.signature(self.model).parameters.values()
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        ]
        arguments: dict[str, object] = {
            p.name: cells[p.name] for p in parameters if p.name in cells
        }
        rest = [i for i, column in enumerate(columns) if column.name not in arguments]
        if parameters and parameters[0].name not in arguments and rest:
            whole = table if self.form == "frame" else cells
            arguments[parameters[0].name] = table[:, rest] if self.form == "matrix" else whole
        unknown = [p.name for p in parameters if p.name not in arguments and p.default is p.empty]
        if len(unknown) > 1:
            raise TypeError(
                f"The numpyro model needs the arguments {listing(unknown)}, which are not columns "
                "of `data`. Only the outcome may be left: add the others as columns, or fix them "
                "with `functools.partial`."
            )
        return arguments | dict.fromkeys(unknown)


def numpyro_call(
    model: Callable[..., object], draws: Draws, schema: Schema, probe: np.ndarray, output: Hashable
) -> tuple[Call, Draws, Hashable] | None:
    """The call, the draws that it needs, and `output` unless that named the site.

    None if `model` is no numpyro model, but a function `fn(params, X)`.
    """
    first = {name: values[0] for name, values in draws.items()}
    with suppress(Exception):
        params = {name: values.copy() for name, values in first.items()}
        if model(params, schema.decode(probe.T)) is not None:
            return None
    if (found := _first_trace(model, first, schema, probe)) is None:
        return None
    outcome, trace = found
    _require_codes(outcome)
    site = _outcome_site(trace, draws, output)
    draws = {n: d for n, d in draws.items() if trace.get(n, {}).get("type") in ("sample", "param")}
    table = outcome.inputs.table(schema, probe.T)
    _require_fixed(partial(outcome.mean, site, first, table), site, _lacking(trace, draws))
    function: ModelFunction = partial(outcome.mean, site)
    if outcome.form != "frame":
        with suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # It uses NumPy.
            jax.eval_shape(function, first, table)
            function = jax.jit(function)
    call = Call(f"numpyro model {function_name(model)}", function, outcome.inputs, quantity=site)
    if trace[site]["type"] == "sample":
        classifies = isinstance(_core(trace[site]["fn"]), _BERNOULLI + _CATEGORICAL)
        call = replace(call, quantity=f"mean of {site}")
        call = replace(call, quantity=None, classes=()) if classifies else call
    return call, draws, None if output == site else output


def _first_trace(
    model: Callable[..., object], params: Draw, schema: Schema, probe: np.ndarray
) -> tuple[OutcomeModel, Trace] | None:
    """The first form of table that the model runs on. None if it has no site in any."""
    errors, has_sites = [], False
    for form in ("matrix", "mapping", "frame"):
        outcome, recorder = OutcomeModel(model, schema, form), handlers.trace()
        try:
            trace = outcome.trace(params, outcome.inputs.table(schema, probe.T), into=recorder)
        except Exception as error:
            errors.append(error)
            has_sites |= bool(recorder.trace)
        else:
            return (outcome, trace) if trace else None
    if not has_sites and len(inspect.signature(model).parameters) == 2:
        return None
    errors[0].add_note(
        "This came from running it as a numpyro model. An argument named like a column of `data` "
        "gets that column, and the first argument otherwise gets the remaining columns."
    )
    raise errors[0]


def _outcome_site(trace: Trace, draws: Draws, output: Hashable) -> str:
    if lacking := [n for n, s in trace.items() if s["type"] == "param" and n not in draws]:
        raise ValueError(
            f"`posterior` lacks the fitted value of {listing(lacking)}. Add it, repeated for each "
            "draw, so that the initial value is not used."
        )
    if isinstance(output, str) and trace.get(output, {}).get("type") in ("sample", "deterministic"):
        return output
    sites = [
        name
        for name, site in trace.items()
        if site["type"] == "sample"
        and (site["is_observed"] or name not in draws)
        and not isinstance(_core(site["fn"]), dist.Unit)
    ]
    if len(sites) != 1:
        raise ValueError(
            f"The outcome of the numpyro model must be the one site that `posterior` lacks, but it "
            f"lacks {listing(sites) or 'none'}. Add the draws of any parameter among these, or "
            "name the outcome's site with `output`."
        )
    return sites[0]


def _lacking(trace: Trace, draws: Draws) -> list[str]:
    latent = (
        n for n, site in trace.items() if site["type"] == "sample" and not site["is_observed"]
    )
    return [name for name in latent if name not in draws]


def _require_fixed(mean: Callable[[int], jax.Array], site: str, lacking: list[str]) -> None:
    """Refuse an outcome that has no mean, or whose mean depends on a site drawn from its prior."""
    try:
        first = mean(0)
    except NotImplementedError:
        raise ValueError(
            f"The distribution of {site!r} has no mean in numpyro. Record what to explain with "
            "`numpyro.deterministic`, and name that site with `output`."
        ) from None
    others = [name for name in lacking if name != site]
    if others and not np.array_equal(first, mean(1), equal_nan=True):
        raise ValueError(
            f"`posterior` lacks draws of {listing(others)}, so {site!r} would rest on the prior. "
            "Add them."
        )


def _require_codes(outcome: OutcomeModel) -> None:
    for column in outcome.schema.columns:
        text = column.has_levels and column.level_numbers is None
        coded = isinstance(column.dtype, pd.CategoricalDtype)
        if outcome.form != "frame" and (column.kind == "date" or (text and not coded)):
            raise TypeError(
                f"Column {column.name!r} holds no numbers, so it is not known how the numpyro "
                "model was given it. Pass the numbers that it was fitted on, or a `category` "
                "column with the same codes."
            )


def _typed(column: Column, values: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    """Whole numbers and codes as integers, which a model may index with."""
    numbers = column.level_numbers
    if column.kind == "continuous" or (numbers is not None and (numbers % 1).any()):
        return values
    return values.astype(bool if pd.api.types.is_bool_dtype(column.dtype) else int)


def _core(distribution: dist.Distribution) -> dist.Distribution:
    while isinstance(distribution, _WRAPPERS):
        distribution = distribution.base_dist
    return distribution
