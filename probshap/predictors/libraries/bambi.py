"""bambi models, one posterior draw at a time."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from probshap.predictors.calls import Call, Request, real_labels
from probshap.predictors.consistency import prefer
from probshap.predictors.inputs import Inputs

_PARENT_IS_MEAN = {"gaussian", "t", "laplace", "gamma", "beta", "wald", "exponential", "weibull"}
_PARENT_IS_MEAN |= {"poisson", "negativebinomial"}


def bambi_call(model: Any, idata: Any, request: Request) -> tuple[Call, dict[str, np.ndarray]]:
    """The family's main parameter, as `Model.predict` gives it, and the numbers of the draws."""
    if "posterior" not in getattr(idata, "children", ()):
        raise TypeError(
            f"With a bambi model, `posterior` must be what its `fit` returned, not "
            f"{type(idata).__name__}."
        )
    posterior = idata["posterior"].to_dataset().drop_dims("__obs__", errors="ignore")
    parent, response = model.family.likelihood.parent, model.response_term
    name = model.parameters[parent].alias or parent
    function = partial(_predict, model, posterior, name)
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
    draws = np.arange(posterior.sizes["chain"] * posterior.sizes["draw"])
    direct = Linear(model.parameters[parent], model.family.link[parent], posterior)
    last = {"draw": draws[-1]}
    fast, own = (replace(call, function=partial(each, last)) for each in (direct, function))
    if prefer(fast, own, request) is fast:
        call = replace(call, function=direct, path="bambi's design matrices")
    return call, {"draw": draws}


@dataclass(frozen=True)
class Linear:
    """The inverse link of a linear predictor, without the labelled arrays of `Model.predict`.

    Those take some 15 ms for each call, and each draw needs its own calls. Categorical and
    ordinal families and Gaussian processes do not have this form, which the comparison finds.
    """

    component: Any
    link: Any
    posterior: Any

    def __call__(self, params: Any, table: Any) -> np.ndarray:
        design, total = self.component.design, np.zeros(len(table))
        for part, coefficients in zip((design.common, design.group), self._parts, strict=True):
            if part:
                matrix = part.evaluate_new_data(table).design_matrix
                total += matrix @ coefficients[int(params["draw"])]
        return self.link.linkinv(total)

    @cached_property
    def _parts(self) -> list[Any]:
        """The common and the group-specific coefficients, as draws by columns of the design."""
        design = self.component.design
        return [
            np.hstack([self._coefficients(name) for name in part.terms]) if part else None
            for part in (design.common, design.group)
        ]

    def _coefficients(self, name: str) -> np.ndarray:
        count = self.posterior.sizes["chain"] * self.posterior.sizes["draw"]
        if name in self.component.offset_terms:
            return np.ones((count, 1))
        draws = self.posterior[self.component.terms[name].alias or name]
        groups = [dim for dim in draws.dims if dim.endswith("__factor_dim")]
        return draws.transpose("chain", "draw", *groups, ...).to_numpy().reshape(count, -1)


def _predict(model: Any, posterior: Any, name: str, params: Any, table: Any) -> np.ndarray:
    import xarray as xr

    chain, draw = divmod(int(params["draw"]), posterior.sizes["draw"])
    one = xr.DataTree.from_dict({"posterior": posterior.isel(chain=[chain], draw=[draw])})
    model.predict(one, data=table)
    return one["posterior"][name].transpose("chain", "draw", "__obs__", ...).to_numpy()[0, 0]
