"""Fitted mechanisms as a table, as arviz draws and as numpyro models."""

from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import expit, ndtr

from probshap.common.checks import require_choice
from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.column import Mechanism
from probshap.families.mechanisms.inputs import Input
from probshap.families.mechanisms.likelihoods import Likelihood, Location, LogScale, Ordinal
from probshap.families.mechanisms.posterior import Posterior, Randomness
from probshap.families.mechanisms.terms import Term
from probshap.tables import Schema

if TYPE_CHECKING:
    import xarray

    from probshap.families.mechanisms.family import Mechanisms

_CYCLES = {1.0: "time of day", 7.0: "day of week", 365.2425: "time of year"}
_FIGURES = ["form", "coefficients", "inclusion", "prior_sd", "dof", "chi_squared"]


def term_name(term: Term, schema: Schema) -> str:
    def name(regressor: Input) -> str:
        if regressor.column < 0:
            return "earlier choices"
        column = schema.names[regressor.column]
        return f"{_CYCLES[regressor.period]} of {column}" if regressor.period else str(column)

    return " * ".join(f"{basis.name}({name(basis.input)})" for basis in term)


def _parts(features: "Mechanisms") -> Iterator[tuple[Mechanism, str, Posterior]]:
    for component in features.components:
        for member in component.members:
            plain = member.variants[0]
            yield from ((plain, part, posterior) for part, posterior in plain.parts.items())


def summary(features: "Mechanisms") -> pd.DataFrame:
    rows = {}
    for mechanism, part, posterior in _parts(features):
        column, form = features.schema.names[mechanism.column], mechanism.form.name
        if mechanism.numeric is not None:
            form += f", {mechanism.numeric.transform.name} scale"
        count = posterior.intercepts
        rows[column, part, "intercept"] = form, count, 1.0, np.inf, float(count), np.nan
        for term, prior in posterior.priors.items():
            figures = (
                tm.width(term),
                prior.inclusion,
                prior.variance**0.5,
                prior.dof,
                prior.chi_squared,
            )
            rows[column, part, term_name(term, features.schema)] = form, *figures
    index = pd.MultiIndex.from_tuples(rows, names=["column", "part", "term"])
    table = pd.DataFrame(list(rows.values()), index, _FIGURES)
    return table.sort_index(level=["column", "part"], sort_remaining=False)


def to_arviz(features: "Mechanisms", count: int, seed: int) -> "xarray.DataTree":
    import arviz

    randomness = Randomness(features.fitter.sample.groups, count, seed)
    names, found = features.schema.names, {}
    for mechanism, part, posterior in _parts(features):
        drawn = posterior.draws(randomness, (mechanism.column, part))[None, 1:]
        intercepts, by_term = posterior.split(drawn)
        named = {term_name(term, features.schema): draws for term, draws in by_term.items()}
        for name, draws in ({"intercept": intercepts} | named).items():
            found[f"{names[mechanism.column]}: {part}: {name}"] = draws
    for component in features.components:
        for member in component.members:
            declared = member.declared
            if declared is not None:
                named = declared.formula.unflatten(declared.draws(count)[None, 1:])
                found |= {f"{names[member.column]}: {site}": draws for site, draws in named.items()}
    # A tree takes a slash in a name for a path.
    return arviz.from_dict({"posterior": {k.replace("/", " per "): v for k, v in found.items()}})


def numpyro_model(features: "Mechanisms", column: Hashable, part: str | None) -> Callable[[], None]:
    j = features.schema.locate(column, "column")
    parts = {} if j in features.constants else features.member(j)[1].variants[0].parts
    parts = {name: fit for name, fit in parts.items() if fit.likelihood is not None}
    if not parts:
        raise ValueError(f"Column {column!r} has no fitted regression.")
    part = part or ("mean" if "mean" in parts else list(parts)[-1])
    require_choice("part", part, parts)
    posterior = parts[part]
    likelihood, sample = posterior.likelihood, posterior.sample
    assert sample is not None
    designs = {
        term: tm.design([term], sample.rows, len(sample))
        for term, prior in posterior.priors.items()
        if prior.inclusion
    }

    def model() -> None:
        flat = dist.ImproperUniform(dist.constraints.ordered_vector, (), (posterior.intercepts,))
        intercepts, predictor = numpyro.sample("intercept", flat), 0.0
        for term in designs:
            normal = (
                dist.Normal(0, posterior.priors[term].variance ** 0.5)
                .expand([tm.width(term)])
                .to_event(1)
            )
            predictor += numpyro.sample(term_name(term, features.schema), normal) @ designs[term]
        numpyro.factor("training rows", _log_likelihood(likelihood, intercepts, predictor))

    return model


def _log_likelihood(likelihood: Likelihood | None, intercepts: Any, predictor: Any) -> Any:
    if isinstance(likelihood, Location):
        rows = dist.Normal(intercepts[0] + predictor, likelihood.dispersion**0.5)
        return likelihood.weights @ rows.log_prob(likelihood.target)
    if isinstance(likelihood, LogScale):
        shape = 1 / likelihood.dispersion
        rows = dist.Gamma(shape, shape * jnp.exp(-intercepts[0] - predictor))
        return likelihood.weights @ rows.log_prob(likelihood.target)
    assert isinstance(likelihood, Ordinal)
    edges, cdf = jnp.r_[-1e4, intercepts, 1e4], expit if likelihood.logistic else ndtr
    low, high = (cdf(edges[likelihood.outcome + k] - predictor) for k in (0, 1))
    return likelihood.weights @ jnp.log(jnp.maximum(high - low, 1e-30))
