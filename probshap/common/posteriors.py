"""Posterior draws, from any of the containers that users keep them in."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def read_posterior(posterior: Any) -> dict[str, np.ndarray]:
    """Each parameter's draws along one leading axis, chain after chain.

    `posterior` is a dict of arrays with draws on the first axis, a numpyro `MCMC` that has run,
    or an arviz tree (or its `posterior` group).
    """
    draws = {name: np.array(values) for name, values in _parameters(posterior).items()}
    if not draws:
        raise ValueError("`posterior` holds no parameters; pass the draws of at least one.")
    for name, values in draws.items():
        if values.ndim == 0 or not len(values) or values.dtype.kind not in "biuf":
            raise ValueError(
                f"`posterior` must hold an array of numbers for {name!r}, with the draws on its "
                f"first axis; it has shape {values.shape} and dtype {values.dtype}."
            )
    counts = {name: len(values) for name, values in draws.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(
            f"`posterior` has unequal numbers of draws: {counts}. Put the draws on the first "
            "axis of every array."
        )
    return draws


def _parameters(posterior: Any) -> Mapping[str, Any]:
    if hasattr(posterior, "get_samples"):
        if posterior.last_state is None:
            raise ValueError("`posterior` is an MCMC that has not run; call its `run` first.")
        return posterior.get_samples()
    if "posterior" in getattr(posterior, "children", ()):
        posterior = posterior["posterior"]
    if hasattr(posterior, "data_vars"):
        return {name: _flatten(name, values) for name, values in posterior.data_vars.items()}
    if isinstance(posterior, Mapping):
        return posterior
    raise TypeError(
        "`posterior` must be a dict of draws, a numpyro MCMC or an arviz tree, not "
        f"{type(posterior).__name__}."
    )


def _flatten(name: str, values: Any) -> np.ndarray:
    if "draw" not in values.dims:
        raise ValueError(f"`posterior` has no dimension 'draw' for {name!r}, only {values.dims}.")
    leading = [dim for dim in ("chain", "draw") if dim in values.dims]
    array = values.transpose(*leading, ...).to_numpy()
    return array.reshape(-1, *array.shape[len(leading) :])
