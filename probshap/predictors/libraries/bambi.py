"""bambi models, one posterior draw at a time."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probshap.predictors.calls import Call, Request, real_labels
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
    return call, {"draw": np.arange(posterior.sizes["chain"] * posterior.sizes["draw"])}


def _predict(model: Any, posterior: Any, name: str, params: Any, table: Any) -> np.ndarray:
    import xarray as xr

    chain, draw = divmod(int(params["draw"]), posterior.sizes["draw"])
    one = xr.DataTree.from_dict({"posterior": posterior.isel(chain=[chain], draw=[draw])})
    model.predict(one, data=table)
    return one["posterior"][name].transpose("chain", "draw", "__obs__", ...).to_numpy()[0, 0]
