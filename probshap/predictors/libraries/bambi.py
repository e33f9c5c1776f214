"""bambi models, one posterior draw at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probshap.common.checks import listing, shown
from probshap.common.types import ModelFunction
from probshap.predictors.calls import Call, CallRequest, real_labels
from probshap.predictors.consistency import prefer
from probshap.predictors.inputs import Inputs
from probshap.tables import Schema

if TYPE_CHECKING:
    import bambi
    import xarray as xr

_PARENT_IS_MEAN = {"gaussian", "t", "laplace", "gamma", "beta", "wald", "exponential", "weibull"}
_PARENT_IS_MEAN |= {"poisson", "negativebinomial"}


def bambi_call(
    model: "bambi.Model", idata: Any, request: CallRequest
) -> tuple[Call, dict[str, np.ndarray]]:
    """The family's main parameter, as `Model.predict` gives it, and the numbers of the draws."""
    if "posterior" not in getattr(idata, "children", ()):
        raise TypeError(
            f"With a bambi model, `posterior` must be what its `fit` returned, not "
            f"{type(idata).__name__}."
        )
    posterior = idata["posterior"].to_dataset().drop_dims("__obs__", errors="ignore")
    parent, response = model.family.likelihood.parent, model.response_term
    name = model.parameters[parent].alias or parent
    factors = _grouping_factors(model)
    absent = _absent_factors(factors, request.schema)
    grouped = not absent
    function = partial(_predict, model, posterior, name, grouped)
    inputs = replace(Inputs.whole(request.schema), container="pandas")
    call = Call(f"bambi model of {response.name}", function, inputs)
    outcome = model.data[response.name].unique() if response.name in model.data else ()
    family = model.family.name
    if family == "bernoulli" and response.categorical:
        others = [level for level in response.levels or () if level != response.success]
        failure = others[0] if len(others) == 1 else f"not {response.success}"
        call = replace(call, classes=real_labels([failure, response.success], outcome))
    elif family in ("bernoulli", "binomial"):
        call = replace(call, classes=(0, 1))
    elif parent == "p" and response.levels is not None:
        call = replace(call, classes=real_labels(response.levels, outcome))
    else:
        what = "mean" if family in _PARENT_IS_MEAN else f"parameter {parent}"
        call = replace(call, quantity=f"{what} of {response.name}")
    if absent:
        call = replace(call, name=f"{call.name}, without the effects of {listing(absent)}")
    draws = np.arange(posterior.sizes["chain"] * posterior.sizes["draw"])
    direct = Linear(model.parameters[parent], model.family.link[parent], posterior, grouped)
    last = {"draw": draws[-1]}
    fast, reference = (replace(call, function=partial(each, last)) for each in (direct, function))
    if prefer(fast, reference, request) is fast:
        call = replace(call, function=direct, path="bambi's design matrices")
    if grouped:
        levels = {name: model.data[name].unique() for name in factors}
        call = replace(call, function=partial(_with_known_groups, call.function, levels))
    return call, {"draw": draws}


def _grouping_factors(model: "bambi.Model") -> list[str]:
    """The columns to the right of a bar in the model's formulas."""
    parts = (getattr(parameter, "design", None) for parameter in model.parameters.values())
    terms = (term for part in parts if part and part.group for term in part.group.terms.values())
    return sorted({name for term in terms for name in term.factor.var_names} & set(model.data))


def _absent_factors(factors: list[str], schema: Schema) -> list[str]:
    """bambi can leave out all group-specific effects or none, so the table must do the same."""
    absent = [name for name in factors if name not in schema.position]
    if absent and absent != factors:
        raise ValueError(
            f"`model` has effects for each of {listing(factors)}, but `data` lacks "
            f"{listing(absent)}. Pass all of these columns, or none to explain the prediction "
            "without group-specific effects."
        )
    return absent


def _with_known_groups(
    function: ModelFunction,
    levels: dict[str, ArrayLike],
    params: Mapping[str, np.integer],
    table: pd.DataFrame,
) -> ArrayLike:
    for name, known in levels.items():
        new = table[name][~table[name].isin(known)]
        if len(new):
            raise ValueError(
                f"`model` has no effect for the group {shown(new.iloc[0])} of {name!r}. If that "
                f"is a sample between two labels, make {name!r} a `category` column of `data`. To "
                "explain rows of new groups, leave the column out of `data` and the graph."
            )
    return function(params, table)


@dataclass(frozen=True)
class Linear:
    """The inverse link of a linear predictor, without the labelled arrays of `Model.predict`.

    Those take some 15 ms for each call, and each draw needs its own calls. Categorical and
    ordinal families and Gaussian processes do not have this form, which the comparison finds.
    """

    component: Any
    link: "bambi.Link"
    posterior: "xr.Dataset"
    grouped: bool

    def __call__(self, params: Mapping[str, np.integer], table: pd.DataFrame) -> np.ndarray:
        total = np.zeros(len(table))
        for part, coefficients in self._parts:
            total += part.evaluate_new_data(table).design_matrix @ coefficients[int(params["draw"])]
        return self.link.linkinv(total)

    @cached_property
    def _parts(self) -> list[tuple[Any, np.ndarray]]:
        """The common and the group-specific design, each with its coefficients' draws."""
        design = self.component.design
        parts = (design.common, design.group) if self.grouped else (design.common,)
        return [
            (part, np.hstack([self._coefficients(name) for name in part.terms]))
            for part in parts
            if part
        ]

    def _coefficients(self, name: str) -> np.ndarray:
        count = self.posterior.sizes["chain"] * self.posterior.sizes["draw"]
        if name in self.component.offset_terms:
            return np.ones((count, 1))
        draws = self.posterior[self.component.terms[name].alias or name]
        groups = [dim for dim in draws.dims if str(dim).endswith("__factor_dim")]
        return draws.transpose("chain", "draw", *groups, ...).to_numpy().reshape(count, -1)


def _predict(
    model: "bambi.Model",
    posterior: "xr.Dataset",
    name: str,
    grouped: bool,
    params: Mapping[str, np.integer],
    table: pd.DataFrame,
) -> np.ndarray:
    import xarray as xr

    chain, draw = divmod(int(params["draw"]), posterior.sizes["draw"])
    one = xr.DataTree.from_dict({"posterior": posterior.isel(chain=[chain], draw=[draw])})
    model.predict(one, data=table, include_group_specific=grouped)
    return one["posterior"][name].transpose("chain", "draw", "__obs__", ...).to_numpy()[0, 0]
