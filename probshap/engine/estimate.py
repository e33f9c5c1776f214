"""Apply the weights to coalition values, and to their noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from probshap.engine.plan import Plan
from probshap.games import Values

type Link = Callable[[np.ndarray], np.ndarray]

_STEP = 1e-4


@dataclass(frozen=True)
class Estimate:
    """Raw draws of every quantity for some rows, and the variances of their errors.

    The quantities are the players' values, the base value and, with a decomposition, the direct
    and then the indirect parts.

    Attributes
    ----------
    draws
        (rows, outputs, draws, quantities).
    noise
        The Monte Carlo variance within one draw: (rows, outputs, quantities).
    background, coalitions
        Variances of errors that all draws share, from sampling background rows and coalitions.
    coalition_values
        Means over the draws: (rows, outputs, coalitions).
    """

    draws: np.ndarray
    noise: np.ndarray
    background: np.ndarray
    coalitions: np.ndarray
    coalition_values: np.ndarray
    diagnostics: dict[str, np.ndarray]


def apply_link(link: Link | None, values: np.ndarray) -> np.ndarray:
    if link is None:
        return values
    with np.errstate(all="ignore"):
        linked = np.asarray(link(values.ravel()), dtype=np.float64).reshape(values.shape)
    if (bad := ~np.isfinite(linked)).any():
        raise ValueError(
            f"`link` gives {linked[bad][0]} for a mean prediction of {values[bad][0]:g}. Explain "
            "without a link, or keep the predictions inside its domain (for a logit, strictly "
            "between 0 and 1)."
        )
    return linked


def linked(link: Link | None, values: Values, common_noise: bool) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the noise of `values` on the link's scale."""
    mean, noise = values.mean, values.noise
    if link is not None:
        at = (mean.mean(axis=2, keepdims=True) if common_noise else mean)[:, :, :, None]
        noise = (apply_link(link, at + _STEP * noise) - apply_link(link, at)) / _STEP
    return apply_link(link, mean), noise


def weigh(
    plan: Plan,
    values: Values,
    predictions: np.ndarray,
    link: Link | None,
    common_noise: bool,
    decompose: bool,
) -> Estimate:
    """`predictions` is (rows, outputs, draws), and stands for the full coalition."""
    design, (mean, noise) = plan.design, linked(link, values, common_noise)
    last = len(design.coalitions) - 1
    full = apply_link(link, predictions)[..., None]
    own, own_noise = mean[..., :last], noise[..., :last]
    weights = np.vstack([design.weights, np.eye(1, last + 1)])
    draws = _times(own, weights[:, :-1]) + full * weights[:, -1]
    coalition_values = np.concatenate([own.mean(axis=2), full.mean(axis=2)], axis=-1)

    zero = np.zeros_like(draws[:, :, 0])
    if common_noise:
        within, shared = zero, _mean_square(_times(own_noise, weights[:, :-1]))
    else:
        within, shared = _mean_square(own_noise) @ np.square(weights[:, :-1]).T, zero
    sampling = zero.copy()
    if design.sampled:
        # Noise in the values also shows in the residuals, and has been counted already.
        left = np.pad(own_noise.mean(axis=2), [(0, 0)] * 3 + [(0, 1)])
        excess = design.variance(coalition_values) - design.variance(left).sum(axis=2)
        sampling[..., :-1] = np.maximum(excess, 0)

    parts = [(draws, within, shared, sampling)]
    if decompose and plan.joins is None:
        total = tuple(array[..., :-1] for array in parts[0])
        parts += [total, tuple(map(np.zeros_like, total))]  # type: ignore[list-item]
    elif decompose:
        parts += _direct_and_indirect(plan, mean, noise, draws, within, sampling)
    diagnostics = {name: worst.max(axis=1) for name, worst in values.diagnostics.items()}
    joined = [np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)]
    return Estimate(joined[0], joined[1], joined[2], joined[3], coalition_values, diagnostics)


def mix(estimates: Sequence[Estimate], shares: Sequence[float], draws: Sequence) -> Estimate:
    """Join the cases' estimates. `draws` holds each one's draw numbers, or None for plug-ins."""
    if len(estimates) == 1:
        return estimates[0]

    def mean(arrays: list[np.ndarray]) -> np.ndarray:
        return np.average(arrays, axis=0, weights=shares)

    def correlated(variances: list[np.ndarray]) -> np.ndarray:
        return np.square(mean([np.sqrt(variance) for variance in variances]))

    each = [estimate.draws for estimate in estimates]
    plug_in = draws[0] is None
    joined = mean(each) if plug_in else np.dstack(each)[:, :, np.argsort(np.concatenate(draws))]
    values = [estimate.coalition_values for estimate in estimates]
    names = {name for estimate in estimates for name in estimate.diagnostics}
    return Estimate(
        joined,
        (correlated if plug_in else mean)([estimate.noise for estimate in estimates]),
        correlated([estimate.background for estimate in estimates]),
        correlated([estimate.coalitions for estimate in estimates]),
        mean(values) if len({v.shape for v in values}) == 1 else values[0][..., :0],
        {n: np.max([e.diagnostics[n] for e in estimates if n in e.diagnostics], 0) for n in names},
    )


def _direct_and_indirect(
    plan: Plan,
    mean: np.ndarray,
    noise: np.ndarray,
    total: np.ndarray,
    total_noise: np.ndarray,
    total_sampling: np.ndarray,
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """A direct part averages what showing a player adds to a coalition's own samples."""
    assert plan.joins is not None
    design, (players, coalitions), last = plan.design, plan.joins, len(plan.design.coalitions) - 1
    by_player = sparse.csr_array(
        (np.ones(len(players)), (np.arange(len(players)), players)),
        shape=(len(players), len(design.weights)),
    )

    def summed(terms: np.ndarray) -> np.ndarray:
        return (terms.reshape(-1, len(players)) @ by_player).reshape(*terms.shape[:-1], -1)

    chance = design.joining[plan.joins]
    shown = np.s_[..., last : last + len(players)]
    gain = mean[shown] - mean[..., plan.unshown]
    gain_noise = (noise[shown] - noise[..., plan.unshown]) * chance
    direct = summed(gain * chance)
    direct_noise = summed(_mean_square(gain_noise))
    together = (gain_noise * noise[..., coalitions]).sum(axis=3).mean(axis=2)
    covariance = summed(together * design.weights[plan.joins])
    indirect_noise = np.maximum(total_noise[..., :-1] + direct_noise - 2 * covariance, 0)
    deviation = gain.mean(axis=2) - direct.mean(axis=2)[..., players]
    sampling = summed(np.square(deviation) * design.joining_variance[plan.joins])
    zero, split = np.zeros_like(sampling), np.isin(np.arange(sampling.shape[-1]), players)
    total, total_noise, total_sampling = (a[..., :-1] for a in (total, total_noise, total_sampling))
    direct = np.where(split, direct, total)
    return [
        (
            direct,
            np.where(split, direct_noise, total_noise),
            zero,
            np.where(split, sampling, total_sampling),
        ),
        (total - direct, indirect_noise * split, zero, (sampling + total_sampling) * split),
    ]


def _times(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`values @ weights.T` as one matrix product."""
    flat = values.reshape(int(np.prod(values.shape[:-1])), values.shape[-1])
    return (flat @ weights.T).reshape(*values.shape[:-1], len(weights))


def _mean_square(noise: np.ndarray) -> np.ndarray:
    """Sum squares over replicates, and average over draws."""
    return np.einsum("nkdrc,nkdrc->nkc", noise, noise) / noise.shape[2]
