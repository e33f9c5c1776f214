"""Read posterior draws, and check their convergence, from a dict, numpyro or arviz."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probshap.common.convergence import convergence_limits, r_hat_and_ess
from probshap.common.types import Posterior

if TYPE_CHECKING:
    import xarray as xr

_MAX_DIVERGENCE_RATE = 0.01
_MIN_DRAWS = 8  # Per chain; arviz needs four in each half.


class Convergence(NamedTuple):
    """The result of `judge_posterior`.

    Attributes
    ----------
    figures
        The worst `r_hat` and `ess_bulk`, the share of `divergences` if the container records
        them, and `converged`. It is empty if there is nothing to judge.
    caution
        A warning for the user, or None if the chains have converged.
    """

    figures: dict[str, float | bool]
    caution: str | None = None


def read_posterior(posterior: Posterior) -> dict[str, np.ndarray]:
    """Each parameter's draws, with the chains concatenated along the first axis.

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


def judge_posterior(
    posterior: Posterior, names: Collection[str] | None = None, subject: str = "the posterior"
) -> Convergence:
    """Check convergence with arviz's diagnostics, for the parameters `names` (by default all).

    A dict does not say where its chains end, so it is treated as one chain. A parameter whose draws
    are sorted cannot be a chain, and is skipped. `subject` names the posterior in the caution.
    """
    chains, diverging = _chains_and_divergences(posterior)
    values, parameters = _elements(read_posterior(posterior), names)
    if isinstance(posterior, Mapping) and not hasattr(posterior, "data_vars"):
        steps = np.diff(values, axis=0)
        unsorted = (steps > 0).any(axis=0) & (steps < 0).any(axis=0)
        values, parameters = values[:, unsorted], parameters[unsorted]
    if not len(parameters) or len(values) < _MIN_DRAWS * chains:
        return Convergence({})

    draws = len(values) // chains
    r_hat, ess = r_hat_and_ess(values.reshape(chains, draws, -1))
    stuck = diverging is not None and not np.ptp(values, axis=0).any()
    figures = {"r_hat": float(r_hat.max()), "ess_bulk": 1.0 if stuck else float(ess.min())}
    faults = ["no draw differs from the first"] if stuck else []
    max_r_hat, min_ess = convergence_limits(chains, draws, len(parameters))
    if r_hat.max() > max_r_hat:
        faults.append(f"R-hat is {r_hat.max():.3g} for {parameters[r_hat.argmax()]!r}")
    if ess.min() < min_ess:
        faults.append(
            f"the bulk effective sample size is {ess.min():.0f} of {len(values)} draws for "
            f"{parameters[ess.argmin()]!r}"
        )
    if diverging is not None:
        figures["divergences"] = float(np.mean(diverging))
        if figures["divergences"] > _MAX_DIVERGENCE_RATE:
            faults.append(f"{figures['divergences']:.0%} of the transitions diverged")
    caution = (
        f"The chains of {subject} have not converged: {'; '.join(faults)}. Values and intervals "
        "that rest on them are unreliable. Run the chains for longer, or reparameterise the model."
    )
    return Convergence({"converged": not faults, **figures}, caution if faults else None)


def _elements(
    draws: Mapping[str, np.ndarray], names: Collection[str] | None
) -> tuple[np.ndarray, np.ndarray]:
    """A matrix of draws by scalar elements, and each element's parameter. Only finite ones."""
    count = len(next(iter(draws.values())))
    flat = {n: a.reshape(count, -1) for n, a in draws.items() if names is None or n in names}
    values = np.hstack([np.zeros((count, 0)), *flat.values()])
    parameters = np.array(
        [name for name, a in flat.items() for _ in range(a.shape[1])], dtype=object
    )
    finite = np.isfinite(values).all(axis=0)
    return values[:, finite], parameters[finite]


def _chains_and_divergences(posterior: Any) -> tuple[int, np.ndarray | None]:
    """The number of chains, and which transitions diverged if that was recorded."""
    if hasattr(posterior, "get_samples") and posterior.last_state is not None:
        return posterior.num_chains, posterior.get_extra_fields().get("diverging")
    groups = getattr(posterior, "children", {})
    sizes = getattr(groups.get("posterior", posterior), "sizes", {})
    return sizes.get("chain", 1), groups.get("sample_stats", {}).get("diverging")


def _parameters(posterior: Any) -> Mapping[str, ArrayLike]:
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


def _flatten(name: str, values: "xr.DataArray") -> np.ndarray:
    if "draw" not in values.dims:
        raise ValueError(f"`posterior` has no dimension 'draw' for {name!r}, only {values.dims}.")
    leading = [dim for dim in ("chain", "draw") if dim in values.dims]
    array = values.transpose(*leading, ...).to_numpy()
    return array.reshape(-1, *array.shape[len(leading) :])
